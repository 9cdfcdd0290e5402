/** Libraries that use onnxruntime-common itself, in its CommonJS and its ES build. */
import { expect, test } from "vitest";
import { DIGITS, node, ROOT } from "../bin/process.js";

/** Runs the body of a module beside tgc, and returns what it puts in `seen`. */
function observe(body) {
  const program = `
    import { createRequire } from "node:module";
    const require = createRequire(import.meta.url);
    const model = ${JSON.stringify(DIGITS)};
    const seen = {};
    ${body}
    console.log(JSON.stringify(seen));`;
  const { status, stdout, stderr } = node(["--input-type=module", "--eval", program], { cwd: ROOT });
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout);
}

test("both builds run models on tgc, and have its Tensor", () => {
  const seen = observe(`
    const early = require("onnxruntime-common");
    const EarlyTensor = early.Tensor;
    early.env.wasm.numThreads = 1;
    const ort = require("tgc/ort");
    const builds = { required: early, imported: await import("onnxruntime-common") };
    const image = new EarlyTensor("float32", new Float32Array(64).fill(0.5), [1, 8, 8]);
    const wasm = { executionProviders: ["wasm"] };
    seen.expected = [...(await (await ort.InferenceSession.create(model, wasm)).run({ image })).probabilities.data];
    seen.isOneModule = ort.InferenceSession === (await import("tgc/ort")).InferenceSession;
    console.warn = () => {};
    process.env.TGC_ENGINE = "wasm";
    for (const [name, { InferenceSession, Tensor, env }] of Object.entries(builds)) {
      const bytes = require("node:fs").readFileSync(model);
      const sessions = [
        await InferenceSession.create(model),
        await InferenceSession.create(bytes, { executionProviders: ["cuda", { name: "cpu" }] }),
        await InferenceSession.create(bytes.buffer, bytes.byteOffset, bytes.length, wasm),
      ];
      const results = await Promise.all(sessions.map(async (session) => (await session.run({ image })).probabilities));
      const fetch = new EarlyTensor("float32", new Float32Array(10), [1, 10]);
      await sessions[0].run({ image }, { probabilities: fetch });
      await sessions[0].release();
      seen[name] = {
        values: [...results, fetch].map(({ data }) => [...data]),
        classes: [Tensor === ort.Tensor, image instanceof Tensor, results[0] instanceof EarlyTensor],
        strangers: [{} instanceof EarlyTensor, image instanceof class extends EarlyTensor {}],
        threads: env.wasm.numThreads,
        shape: sessions[1].inputMetadata[0].shape,
        released: await sessions[0].run({ image }).catch(String),
        cuda: await InferenceSession.create(model, { executionProviders: ["cuda"] }).catch(String),
      };
    }`);
  const expected = {
    values: Array(4).fill(seen.expected),
    classes: [true, true, true],
    strangers: [false, false],
    threads: 1,
    shape: ["batch", 8, 8],
    released: expect.stringContaining("has been released"),
    cuda: expect.stringContaining("no available backend"),
  };
  expect(seen).toMatchObject({ isOneModule: true, required: expected, imported: expected });
});

test("the CommonJS build is loaded only when it is required, and then has the backend too", () => {
  const seen = observe(`
    const { Tensor } = await import("tgc/ort");
    const isLoaded = () => Object.keys(require.cache).some((path) => path.endsWith("tensor-impl.js"));
    seen.loaded = [isLoaded()];
    const common = require("onnxruntime-common");
    seen.loaded.push(isLoaded());
    seen.same = [common.Tensor === Tensor, common === require("onnxruntime-common")];
    seen.names = (await common.InferenceSession.create(model, { executionProviders: ["wasm"] })).inputNames;`);
  expect(seen).toEqual({ loaded: [false, true], same: [true, true], names: ["image"] });
});

test.each(["before", "after"])("an onnxruntime that is loaded %s tgc keeps its own sessions", (order) => {
  const steps = [
    // This is what onnxruntime-node does when it is loaded.
    `common.registerBackend("cpu", { init() {}, createInferenceSessionHandler: () => ({ inputNames: ["real"] }) }, 100);
     Object.defineProperty(common.env.versions, "node", { value: "1.0.0", enumerable: true });`,
    'await import("tgc/ort");',
  ];
  const seen = observe(`
    const common = require("onnxruntime-common");
    ${(order === "before" ? steps : steps.toReversed()).join("\n")}
    seen.plain = (await common.InferenceSession.create(model)).inputNames;
    seen.cpu = (await common.InferenceSession.create(model, { executionProviders: ["cpu"] })).inputNames;`);
  expect(seen).toEqual({ plain: ["real"], cpu: ["real"] });
});
