/** Hunts for rewrites that change more than rounding. SEED and RUNS explore further. */
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { optimize } from "../../passes/optimize.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { compile } from "../../src/runtime/compile.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { hostileGraphs, hostileInputs, hostileModel } from "../support/hostile-graphs.js";

const { numRuns } = fc.readConfigureGlobal();

const FORMATS = {
  float32: { roundoff: 2 ** -24, leastNormal: 2 ** -126, largest: 3e38 },
  float16: { roundoff: 2 ** -11, leastNormal: 2 ** -14, largest: 6e4 },
};

const run = (model, x) => Array.from(interpret(model, [x])[0].numbers());

/**
 * Throws unless `compute` is about as near to the float64 result as the original is, wherever both of those are finite.
 * The reference sums in float64, so the original is also allowed the error of rounding a layer's products.
 */
async function assertAsAccurate(graph, compute) {
  const { roundoff, leastNormal, largest } = FORMATS[graph.dtype];
  const source = hostileModel(graph);
  const wide = [0, roundoff].map((jitter) => hostileModel(graph, "float64", jitter));
  for (const x of hostileInputs(graph)) {
    const original = run(source, x);
    const [truth, jittered] = wide.map((model) => run(model, x.cast("float64")));
    const finite = [...truth.keys()].filter((i) => Math.abs(truth[i]) < largest && Number.isFinite(original[i]));
    const errorOf = (values) => Math.max(0, ...finite.map((i) => Math.abs(values[i] - truth[i])));
    const size = Math.max(leastNormal, ...finite.map((i) => Math.abs(truth[i])));
    expect(errorOf(await compute(x))).toBeLessThanOrEqual(
      16 * (errorOf(original) + errorOf(jittered) + roundoff * size),
    );
  }
}

describe.each(["float32", "float16"])("on hostile graphs of %s", (dtype) => {
  test("the optimised error against float64 stays near the original's", async () => {
    let rewritten = 0;
    const check = async (graph) => {
      const { model, report } = optimize(hostileModel(graph));
      if (report.patches.every(({ rule }) => report.rules.find(({ name }) => name === rule).exact)) return;
      rewritten++;
      await assertAsAccurate(graph, (x) => run(model, x));
    };
    await fc.assert(fc.asyncProperty(hostileGraphs(dtype), check), { numRuns: 2 * numRuns });
    expect(rewritten).toBeGreaterThan(numRuns / 4);
  }, 120_000);

  test("the exact rules keep every bit, of NaN, infinities and -0 too", () => {
    const special = [Number.NaN, Infinity, -Infinity, 0, -0, 1e-45, 6e-8, 3e38];
    const check = (graph) => {
      const source = hostileModel(graph);
      const { model } = optimize(source, { exact: true });
      const [first] = hostileInputs(graph);
      const odd = Tensor.from(
        Array.from(first.data, (_, i) => special[i >> 4]),
        first.shape,
        dtype,
      );
      for (const x of [first, odd]) expect(run(model, x)).toEqual(run(source, x));
    };
    fc.assert(fc.property(hostileGraphs(dtype), check));
  }, 120_000);

  test("the wasm engine's error stays near the reference's", async () => {
    const check = async (graph) => {
      const session = await compile(hostileModel(graph), { engine: "wasm", threads: 1 });
      await assertAsAccurate(graph, async (x) => Array.from((await session.run({ x })).y0.numbers()));
      await session.release();
    };
    // The reference sums a layer's terms in float64, which no kernel does.
    await fc.assert(fc.asyncProperty(hostileGraphs(dtype, { layers: false }), check), { numRuns: numRuns / 2 });
  }, 120_000);
});
