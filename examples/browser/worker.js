/** Does the work, so that the page stays responsive. With a bundler, import from "tgc". */
import { Fact, lint, load, onProgress, optimize, toOnnx, toSvg } from "../../dist/browser/index.js";

let optimised;

let current;
onProgress((activity) => {
  if (activity !== current) postMessage({ status: `${activity}…` });
  current = activity;
});

const count = (ops) => [...ops.values()].reduce((a, b) => a + b, 0);
const bytesOf = async (file) => new Uint8Array(await file.arrayBuffer());

function factsOf(model) {
  const row = (role, name, fact) => [role, name, Fact.format(fact)];
  const ports = (role, list) => list.map(({ name, outlet }) => row(role, name, model.fact(outlet)));
  const computing = model.order().filter(({ inputs }) => inputs.length > 0);
  return {
    ports: [...ports("input", model.inputs), ...ports("output", model.outputs)],
    tensors: computing.flatMap(({ op, outputs }) =>
      outputs.flatMap(({ name, fact }) => (name === undefined ? [] : [row(op.type, name, fact)])),
    ),
  };
}

async function open(files) {
  const file = files.find(({ name }) => /\.onnx$/i.test(name)) ?? files[0];
  const bytes = await bytesOf(file);
  const externalData = new Map();
  for (const other of files) if (other !== file) externalData.set(other.name, await bytesOf(other));

  postMessage({ findings: await lint(bytes, { externalData }) });
  const source = await load(bytes, { externalData });
  postMessage({ facts: factsOf(source.analyse()) });
  const { model, report } = optimize(source);
  const result = new File([toOnnx(model)], `${file.name.replace(/\.\w+$/, "")}.opt.onnx`);
  postMessage({ result: { file: result, before: count(report.before), after: count(report.after) } });
  optimised = model;
}

self.onmessage = async ({ data: { files, around } }) => {
  try {
    if (files) await open(files);
    const graph = await toSvg(optimised, { around }).then(
      (svg) => ({ svg }),
      ({ message }) => ({ message }),
    );
    postMessage({ graph, status: "" });
  } catch (error) {
    postMessage({ failure: error.message });
  }
  current = undefined;
};
