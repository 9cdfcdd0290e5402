/** MatMulNBits with accuracy_level 4 lets an engine round its input to 8 bits, which the reference never does. */
import { expect, test } from "vitest";
import { optimize, verify, verifyEngine } from "../../src/index.ts";
import { buildModel } from "../support/graphs.js";
import { stepsOfRun } from "../support/steps.js";
import { seededBytes, seededTensor } from "../support/tensors.js";

const [K, N] = [100, 100];

function product(g, x, { level = 4, factor = 1, zeros } = {}) {
  const scales = seededTensor([4 * N], { low: 0.01 * factor, high: 0.02 * factor });
  const settings = { K, N, bits: 4, block_size: 32, accuracy_level: level };
  return g.op("com.microsoft.MatMulNBits", [x, seededBytes([N, 4, 16], "uint8"), scales, zeros], settings);
}

const modelOf = (build) => buildModel({ x: [12, K] }, build, { opsets: [["com.microsoft", 1]] });
const twoLayers = (settings) => modelOf((g, { x }) => product(g, g.op("Tanh", [product(g, x, settings)]), settings));
const feeds = { x: seededTensor([12, K]) };

test("an engine rounds at level 4, and not at another level or with zero points that are floats", async () => {
  expect(await stepsOfRun(twoLayers(), feeds, { atol: 0.05 })).toContain("round-rows");
  for (const settings of [{ level: 0 }, { level: 3 }, { zeros: seededTensor([4 * N], { low: 6, high: 9 }) }])
    expect(await stepsOfRun(twoLayers(settings), feeds)).not.toContain("round-rows");
});

test("verifying an engine allows for that rounding", async () => {
  const verification = await verifyEngine(twoLayers(), "wasm");
  expect(verification.same).toBe(true);
  expect(verification.outputs[0].maxError).toBeGreaterThan(1e-3);
});

test("verifying two models allows for none, and rounds in neither", async () => {
  expect((await verify(twoLayers(), twoLayers({ factor: 1.003 }))).same).toBe(false);
  const verification = await verify(twoLayers(), twoLayers({ level: 0 }));
  expect(verification.outputs[0].maxError).toBeLessThan(1e-5);
});

test("a product of constants is folded only if no runtime may round it", async () => {
  const row = seededTensor([1, K]);
  const withLevel = (level) => modelOf((g, { x }) => g.op("Add", [x, product(g, row, { level })]));
  const keepsProduct = (model) => optimize(model).model.nodes.some(({ op }) => op.type === "MatMulNBits");
  expect([0, 4].map(withLevel).map(keepsProduct)).toEqual([false, true]);
  expect(await stepsOfRun(withLevel(4), feeds, { atol: 0.05 })).toEqual(["pointwise"]);
});
