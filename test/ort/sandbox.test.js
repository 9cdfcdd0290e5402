/** `require("tgc/ort")` in a sandbox like Jest's: another realm with few globals, and a loader of CommonJS alone. */
import { readFileSync } from "node:fs";
import { createRequire, isBuiltin } from "node:module";
import { join } from "node:path";
import vm from "node:vm";
import { expect, test } from "vitest";
import { DIGITS, ROOT, saved } from "../bin/process.js";
import { gpu } from "../support/gpu.js";
import { buildModel } from "../support/graphs.js";

/** Runs an async function, which names nothing outside itself, in a new sandbox. It is given `require` and a model. */
function inSandbox(program, model = DIGITS) {
  const context = vm.createContext({ URL });
  const modules = new Map();
  const requireFrom = (parent) => (id) => {
    const real = createRequire(parent);
    if (isBuiltin(id)) return real(id);
    const filename = real.resolve(id);
    if (!modules.has(filename)) {
      const module = vm.runInContext("({ exports: {} })", context);
      modules.set(filename, module);
      const parameters = ["module", "exports", "require", "__filename"];
      const load = vm.compileFunction(readFileSync(filename, "utf8"), parameters, { parsingContext: context });
      load(module, module.exports, requireFrom(filename), filename);
    }
    return modules.get(filename).exports;
  };
  return vm.runInContext(`(${program})`, context)(requireFrom(join(ROOT, "app.cjs")), model);
}

test("results, names and errors have the sandbox's classes", async () => {
  const seen = await inSandbox(async (require, model) => {
    const { InferenceSession, Tensor, default: ort } = require("tgc/ort");
    const common = require("onnxruntime-common");
    const options = { executionProviders: ["wasm"] };
    const session = await InferenceSession.create(model, options);
    const image = new Tensor("float32", new Float32Array(64).fill(0.5), [1, 8, 8]);
    const { probabilities } = await session.run({ image });
    const fetch = new Tensor("float32", new Float32Array(10), [1, 10]);
    const fetched = await session.run({ image }, { probabilities: fetch });
    const bytes = new Uint8Array(require("node:fs").readFileSync(model));
    const viaCommon = await (await common.InferenceSession.create(bytes, options)).run({ image });
    const errors = [
      await session.run({}).catch((e) => e),
      await InferenceSession.create("absent.onnx").catch((e) => e),
    ];
    return {
      values: [probabilities, fetch, viaCommon.probabilities].map(({ data }) => data.join()),
      messages: errors.map(String),
      checks: {
        session: session instanceof ort.InferenceSession,
        tensor: probabilities instanceof common.Tensor,
        data: probabilities.data instanceof Float32Array && probabilities.data.buffer instanceof ArrayBuffer,
        lists: [probabilities.dims, session.inputNames, session.inputMetadata].every((list) => list instanceof Object),
        fetch: fetched.probabilities === fetch,
        errors: errors.every((error) => error instanceof Error),
      },
    };
  });
  const { InferenceSession, Tensor } = createRequire(import.meta.url)("tgc/ort");
  const session = await InferenceSession.create(DIGITS, { executionProviders: ["wasm"] });
  const { probabilities } = await session.run({ image: new Tensor(new Float32Array(64).fill(0.5), [1, 8, 8]) });
  expect(seen.values).toEqual(Array(3).fill(probabilities.data.join()));
  expect(seen.messages).toEqual([expect.stringMatching(/^InputError: .*"image"/), expect.stringMatching(/absent/)]);
  expect(Object.keys(seen.checks).filter((name) => !seen.checks[name])).toEqual([]);
});

test.skipIf(!gpu)("results may stay on the GPU, whose device is in env.webgpu", async () => {
  const negating = await saved(buildModel({ x: [2] }, (g, { x }) => g.op("Neg", [x])));
  const seen = await inSandbox(async (require, model) => {
    const { InferenceSession, Tensor, env } = require("tgc/ort");
    const options = { executionProviders: ["webgpu"], preferredOutputLocation: "gpu-buffer" };
    const session = await InferenceSession.create(model, options);
    const { y0: first } = await session.run({ x: new Tensor("float32", [1, 2], [2]) });
    const { y0: second } = await session.run({ x: first });
    const location = second.location;
    const data = await second.getData(true);
    await session.release();
    return {
      location,
      values: data.join(),
      hasDevice: typeof env.webgpu.device.createBuffer === "function",
      hasClasses: second instanceof Tensor && second.dims instanceof Object && data instanceof Float32Array,
    };
  }, negating);
  expect({ ...seen }).toEqual({ location: "gpu-buffer", values: "1,2", hasDevice: true, hasClasses: true });
});
