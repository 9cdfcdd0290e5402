/** The webgpu engine on Chromium's software adapter. */
import { expect } from "vitest";
import { compile, Fact, load, Tensor, toOnnx } from "../../src/index.ts";
import { assertClose } from "../support/close.js";
import { buildModel } from "../support/graphs.js";
import { seededBytes, seededTensor } from "../support/tensors.js";
import { browserTest, visit } from "./chromium.js";

const blocks = { K: 32, N: 8, bits: 4, block_size: 32 };

/** A convolution, a normalisation, products of bytes and of 4-bit weights, and attention. */
const MODEL = toOnnx(
  buildModel(
    { x: Fact.tensor("float32", [1, 4, 9]) },
    (g, { x }) => {
      const rows = g.op("Transpose", [g.op("Conv", [x, seededTensor([32, 4, 3])])], { perm: [0, 2, 1] });
      const unit = g.op("LayerNormalization", [g.op("Erf", [rows]), seededTensor([32])]);
      const q = g.op(
        "com.microsoft.MatMulNBits",
        [unit, seededBytes([8, 1, 16], "uint8"), seededTensor([8, 1], { low: 0, high: 0.05 })],
        blocks,
      );
      const scores = g.op("MatMul", [q, g.op("Transpose", [q], { perm: [0, 2, 1] })]);
      const [bytes, , zero] = g.ops("DynamicQuantizeLinear", [x], {}, 3);
      const sums = g.op("MatMulInteger", [bytes, seededBytes([9, 5], "int8"), zero]);
      return [g.op("MatMul", [g.op("Softmax", [scores], { axis: -1 }), q]), sums];
    },
    { opsets: [["com.microsoft", 1]] },
  ),
);

const x = seededTensor([1, 4, 9]);
const expected = await (await compile(await load(MODEL), { engine: "reference" })).run({ x });
const files = { "/model.onnx": MODEL };

function check({ engine, outputs }, wantedEngine) {
  expect(engine).toBe(wantedEngine);
  for (const [name, wanted] of Object.entries(expected)) {
    assertClose(Tensor.from(outputs[name], wanted.shape, wanted.dtype), wanted, { rtol: 1e-4, atol: 1e-4 });
  }
}

async function runOnProviders({ InferenceSession, Tensor }, { values, ...options }) {
  const session = await InferenceSession.create("/model.onnx", { ...options, logSeverityLevel: 3 });
  const { y0, y1 } = await session.run({ x: new Tensor("float32", values, [1, 4, 9]) });
  return {
    engine: session.engine,
    location: y0.location,
    outputs: { y0: [...(await y0.getData())], y1: [...(await y1.getData())] },
  };
}

const task = (executionProviders, more) => ({ values: [...x.data], executionProviders, ...more });

browserTest("a page runs a model on the GPU, and only then loads the engine", async () => {
  const { page, inPage } = await visit(undefined, { files });
  const scripts = [];
  page.on("response", (response) => response.url().endsWith(".js") && scripts.push(response.text()));
  const hasEngine = async () => (await Promise.all(scripts)).some((text) => text.includes("@compute"));
  check(await inPage(runOnProviders, task(["wasm"]), "ort"), "wasm");
  expect(await hasEngine()).toBe(false);
  const result = await inPage(runOnProviders, task(["webgpu"], { preferredOutputLocation: "gpu-buffer" }), "ort");
  check(result, "webgpu");
  expect([result.location, await hasEngine()]).toEqual(["gpu-buffer", true]);
});

browserTest("a session in a worker runs on the GPU", async () => {
  const { inPage } = await visit(undefined, { files });
  check(await inPage(runOnProviders, task(["webgpu"], { worker: true }), "ort"), "webgpu");
});

browserTest("with no adapter, a list of providers falls back, and webgpu alone is an error", async () => {
  const { page, inPage } = await visit(undefined, { files });
  await page.evaluate("navigator.gpu.requestAdapter = async () => null; 0");
  const result = await inPage(
    runOnProviders,
    task(["webgpu", "wasm"], { preferredOutputLocation: "gpu-buffer" }),
    "ort",
  );
  check(result, "wasm");
  expect(result.location).toBe("cpu");
  await expect(inPage(runOnProviders, task(["webgpu"]), "ort")).rejects.toThrow("WebGPU has no adapter");
});
