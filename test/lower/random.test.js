/** Random ops without a seed run on kernels. Each bound on a statistic is over six standard deviations wide. */
import { expect, test } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";
import { watchedSession } from "../support/steps.js";

const COUNT = 40_003;
const x = Tensor.scalar(0.3, "float32").broadcastTo([COUNT]).copy();
const meanOf = (values, term) => values.reduce((sum, value, i) => sum + term(value, i), 0) / values.length;

/** The outputs of two runs. */
async function draws(build, engine = "wasm") {
  const { run, steps } = watchedSession(buildModel({ x: Fact.tensor("float32", ["n"]) }, build), engine);
  const results = [await run({ x }), await run({ x })].map(({ y0 }) => [...y0.numbers()]);
  expect(steps).not.toContain("interpret");
  return results;
}

test.each(["wasm", "native"])("normal numbers on %s have the right moments, and are independent", async (engine) => {
  const runs = await draws((g, inputs) => g.op("RandomNormalLike", [inputs.x], { mean: 3, scale: 2 }), engine);
  const [first, second] = runs.map((values) => values.map((value) => (value - 3) / 2));
  expect(Math.abs(meanOf(first, (z) => z))).toBeLessThan(0.035);
  expect(Math.abs(meanOf(first, (z) => z ** 2) - 1)).toBeLessThan(0.05);
  expect(Math.abs(meanOf(first, (z) => z ** 4) - 3)).toBeLessThan(0.35);
  for (const lag of [1, 16, 8192]) expect(Math.abs(meanOf(first, (z, i) => z * first.at(i - lag)))).toBeLessThan(0.035);
  expect(Math.abs(meanOf(first, (z, i) => z * second[i]))).toBeLessThan(0.035);
});

test("uniform numbers never reach the upper end, even where they are rounded", async () => {
  const [values, again] = await draws((g) => g.op("RandomUniform", [], { shape: [COUNT], low: 1, high: 2, dtype: 10 }));
  expect(values.every((value) => value >= 1 && value < 2)).toBe(true);
  expect(Math.abs(meanOf(values, (value) => value) - 1.5)).toBeLessThan(0.01);
  expect(meanOf(values, (value, i) => Number(value === again[i]))).toBeLessThan(0.01);
});

test("Bernoulli gives 1 with the chance that it is given", async () => {
  const [values] = await draws((g, inputs) => g.op("Bernoulli", [inputs.x]));
  expect(new Set(values)).toEqual(new Set([0, 1]));
  expect(Math.abs(meanOf(values, (value) => value) - 0.3)).toBeLessThan(0.015);
});
