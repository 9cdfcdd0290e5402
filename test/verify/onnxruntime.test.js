/** `verify` against a stand-in for onnxruntime-node, which has some planted faults. */
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { Fact, Tensor, verify, verifyEngine } from "../../src/index.ts";
import { BIN, node, ROOT, saved, scratch } from "../bin/process.js";
import { loadGraph } from "../formats/files.js";
import { buildModel } from "../support/graphs.js";

/** It runs Tanh as Sigmoid and the unknown Negate as Neg, refuses Softplus, and dies of Cos. */
const MOCK = `
const dist = (name) => import(${JSON.stringify(pathToFileURL(join(ROOT, "dist")))} + "/" + name);
exports.Tensor = class { constructor(type, data, dims) { Object.assign(this, { type, data, dims }); } };
exports.InferenceSession = {
  async create(path) {
    const { compile, load, Tensor } = await dist("index.js");
    const model = await load(path);
    const has = (type) => model.nodes.some(({ op }) => op.type === type);
    if (has("Softplus")) throw new Error("Load model from " + path + " failed:no kernel for Softplus");
    for (const node of model.nodes) {
      const type = { Tanh: "Sigmoid", Negate: "Neg" }[node.op.type];
      if (type) node.op = { ...node.op, type };
    }
    const session = await compile(model, { engine: "reference" });
    return {
      async run(feeds) {
        if (has("Cos")) process.exit(139);
        // As the real one does, it passes over the inputs that have a default.
        const fed = session.inputs.filter(({ optional }) => !optional).map(({ name }) => [name, feeds[name]]);
        const results = await session.run(new Map(fed.map(([name, x]) => [name, Tensor.from(x.data, x.dims, x.type)])));
        return Object.fromEntries(Object.entries(results).map(([name, y]) => [name, new exports.Tensor(y.dtype, y.data, y.shape)]));
      },
    };
  },
};`;

function project(code = MOCK, name = "onnxruntime-node") {
  const folder = scratch();
  const root = join(folder, "node_modules/onnxruntime-node");
  mkdirSync(root, { recursive: true });
  writeFileSync(join(root, "package.json"), JSON.stringify({ name }));
  writeFileSync(join(root, "index.js"), code);
  return folder;
}

function enter(folder) {
  const earlier = process.cwd();
  process.chdir(folder);
  onTestFinished(() => process.chdir(earlier));
}

const chain = (...types) => buildModel({ x: ["n", 3] }, (g, { x }) => types.reduce((y, type) => g.op(type, [y]), x));
const samples = [{ x: Tensor.from([1, 2, 3], [1, 3]) }];

test("the command names the tensor that onnxruntime gets wrong", async () => {
  const args = [BIN, "verify", await saved(chain("Abs", "Tanh", "Neg")), "--engine", "onnxruntime", "--json"];
  const { status, stdout } = node(args, { cwd: project() });
  expect([status, JSON.parse(stdout)]).toMatchObject([
    1,
    { runs: [{ engine: "onnxruntime" }], culprit: { op: "Tanh", tensor: expect.stringContaining("Tanh") } },
  ]);
});

test.each([
  ["Softplus", "onnxruntime cannot load the model: no kernel for Softplus"],
  ["Cos", "onnxruntime cannot run the model: it crashed with status 139"],
])("a failure on %s is a difference, with its reason and its node", async (op, reason) => {
  enter(project());
  expect(await verifyEngine(chain("Abs", op), "onnxruntime", { samples })).toMatchObject({
    status: "different",
    runs: [{ reason }],
    culprit: { op },
  });
});

test("the second of two models may have operators that only onnxruntime knows, and a default can be overridden", async () => {
  enter(project());
  const build = (op) =>
    loadGraph({
      inputs: ["x", "w"].map((name) => ({ name, type: "float32[2]" })),
      initializers: [{ name: "w", type: "float32[2]", data: [1, 2] }],
      nodes: [
        { op: "Mul", inputs: ["x", "w"], outputs: ["p"] },
        { op, inputs: ["p"], outputs: ["y"] },
      ],
      outputs: [{ name: "y", type: "float32[2]" }],
    });
  const x = Tensor.from([3, 4]);
  const options = { engine: "onnxruntime", samples: [{ x }, { x, w: x }] };
  expect(await verify(await build("Neg"), await build("Negate"), options)).toMatchObject({
    same: true,
    runs: { length: 2 },
  });
});

test.each([
  ["missing", () => scratch(), "npm install onnxruntime-node"],
  ["broken", () => project('throw new Error("no binary")'), "does not load, so install it again: no binary"],
  ["tgc's own shim", () => project(MOCK, "onnxruntime-shim"), "stand-in that runs on tgc"],
])("a package that is %s is an error, and no verdict", async (_, folder, message) => {
  enter(folder());
  await expect(verifyEngine(chain("Abs"), "onnxruntime")).rejects.toThrow(message);
});

test("so is an output that the package cannot give", async () => {
  enter(project());
  const model = buildModel({ x: Fact.tensor("float32", [2]) }, (g, { x }) => g.op("SequenceConstruct", [x]));
  await expect(verifyEngine(model, "onnxruntime")).rejects.toThrow('cannot take or give "y0", which is sequence');
});
