import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { foldConstants } from "../../passes/fold/constants.ts";
import { optimize } from "../../passes/optimize.ts";
import { FUSE_RULES, SIBLING_RULES, SIMPLIFY_RULES, WEIGHT_RULES } from "../../passes/value-rules.ts";
import { Fact } from "../../src/graph/fact.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { assertClose } from "../support/close.js";
import { roundingOf } from "../support/programs.js";
import { feedsFor, opCounts, VALUE_RULES } from "../support/rules.js";
import {
  batchNorm,
  branch,
  byRms,
  chainOf,
  conv,
  extremes,
  gelu,
  groupedAttention,
  IMAGE,
  linear,
  llamaNorm,
  MOTIFS,
  packedAttention,
  pointwise,
  rotated,
  standardised,
  valueModel,
} from "../support/value-graphs.js";

const PASSES = [SIMPLIFY_RULES, FUSE_RULES, WEIGHT_RULES, SIBLING_RULES, [foldConstants()]].map((rules, index) => ({
  name: `pass ${index}`,
  rules,
}));

const HALVES = { input: Fact.tensor("float16", IMAGE) };
const half = { dtype: "float16" };

const opsOf = (model) =>
  Object.entries(opCounts(model))
    .flatMap(([type, count]) => Array(count).fill(type))
    .sort()
    .join(" ");

/** Optimises, and compares the results at sizes that include 0 and 1. */
function checked(source, passes, tolerance = roundingOf) {
  const { model, report } = optimize(source, { passes });
  expect(report.refusals).toEqual([]);
  for (const n of [0, 1, 2]) {
    const feeds = feedsFor(source, { n });
    const results = interpret(model, feeds);
    for (const [index, wanted] of interpret(source, feeds).entries())
      assertClose(results[index], wanted, tolerance(wanted));
  }
  return model;
}

describe("what is left of", () => {
  test.each(Object.keys(MOTIFS))("%s", (name) => {
    const [left, build] = MOTIFS[name];
    for (const seed of [1, 2000, 30000]) expect(opsOf(checked(valueModel(build, { seed }), PASSES))).toBe(left);
  });

  test("HardSwish before opset 14", () => {
    expect(opsOf(checked(valueModel(MOTIFS.HardSwish[1], { opset: 11 }), PASSES))).toBe("HardSigmoid Mul");
  });

  test.each([11, 13, 17])("ReduceL2 at opset %i", (opset) => {
    expect(opsOf(checked(valueModel(MOTIFS.ReduceL2[1], { opset }), PASSES))).toBe("Add ReduceL2");
  });

  test("Llama's RMS norm", () => {
    const model = checked(valueModel(llamaNorm, HALVES), PASSES, () => ({ rtol: 2e-3, atol: 1e-4 }));
    expect(opsOf(model)).toBe("RMSNormalization");
  });

  test("a float16 Conv and its scale", () => {
    const source = valueModel((g, x) => g.Mul(g.Conv(x, g.w([4, 4, 1, 1], half)), g.w([4, 1, 1], half)), HALVES);
    expect(opsOf(checked(source, PASSES, () => ({ rtol: 2e-3, atol: 2e-3 })))).toBe("Conv");
  });
});

const second = (value, reader) => [reader(value), value];
const halfConv = (g, x, size) => g.Conv(x, g.w([4, 4, 1, 1], { ...half, low: size / 2, high: size }));
const zero = Tensor.scalar(0, "uint8");

const NEAR_MISSES = {
  "0 - x": [(g, x) => g.Sub(0, x)],
  "1 / x and 1^x": [(g, x) => g.Pow(1, g.Div(1, x))],
  x·0: [(g, x) => g.Mul(x, 0)],
  "ones that add an axis": [(g, x) => g.Mul(x, Tensor.from([1], [1, 1, 1, 1, 1]))],
  "a range that starts below the bound": [(g, x) => g.Where(g.GreaterOrEqual(g.Range(0, g.Size(x), 1), 1), 1.5, 2.5)],
  "Dropout in training": [(g, x) => g.Dropout(x, 0.5, Tensor.scalar(true))],
  "a Cast that rounds": [(g, x) => g.Cast(g.Cast(x, { to: 10 }), { to: 1 })],
  "a Cast that drops the sign": [(g, x) => g.Cast(g.Cast(g.Cast(x, { to: 3 }), { to: 12 }), { to: 7 })],
  "quantising at another scale": [
    (g, x) => g.QuantizeLinear(g.DequantizeLinear(g.Cast(x, { to: 2 }), 0.5, zero), 1, zero),
  ],
  "integer division": [(g, x) => g.Mul(g.Div(g.Cast(x, { to: 6 }), 2), 2)],
  "clamps that do not overlap": [(g, x) => g.Relu(g.Min(x, -1))],
  "the rounding trick": [(g, x) => g.Sub(g.Add(x, 12582912), 12582912)],
  "Gelu with a rough √2": [(g, x) => gelu(g, x, Math.SQRT2 + 1e-6)],
  "Gelu before opset 20, and its half": [
    (g, x) => linear(g, g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, Math.SQRT2)), 1)), 0.5)),
    { opset: 19 },
  ],
  "an inner value that is an output": [(g, x) => second(g.Sigmoid(x), (gate) => g.Mul(x, gate))],
  "Softmax without the maximum": [(g, x) => second(g.Exp(x), (e) => g.Div(e, g.ReduceSum(e, { axes: [1] })))[0]],
  "a norm over inner axes": [(g, x) => g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), { axes: [1] }), 0.1)))],
  "a layer with a second reader": [(g, x) => second(conv(g, x), (y) => batchNorm(g, y))],
  "a shift before padding": [(g, x) => conv(g, g.Add(x, 1))],
  "a scale along another axis": [(g, x) => g.Mul(pointwise(g, g.Mul(x, g.w([4]))), g.w([4]))],
  "a negative scale after Relu": [(g, x) => g.Mul(g.Relu(conv(g, x)), -2)],
  "a shift after Relu": [(g, x) => g.Add(g.Relu(conv(g, x)), 2)],
  "a large weight with two readers": [
    (g, x) => {
      const weight = g.graph.constant(g.w([4, 100]));
      return [g.Mul(g.MatMul(x, weight), 2), g.MatMul(g.Abs(x), weight)];
    },
  ],
  "a quantised weight": [(g, x) => g.Mul(g.MatMul(x, g.DequantizeLinear(g.w([4, 4], { dtype: "int8" }), 0.1)), 2)],
  "float16 weights that would overflow": [(g, x) => g.Mul(halfConv(g, x, 1000), 200), HALVES],
  "float16 weights that would vanish": [(g, x) => g.Mul(halfConv(g, x, 0.001), 0.001), HALVES],
  "padding with ones": [(g, x) => pointwise(g, g.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1], 1))],
  "a Pad that crops": [(g, x) => pointwise(g, g.Pad(x, [0, 0, -1, 0, 0, 0, 0, 0]))],
  "an addend with more rows": [(g, x) => g.Add(g.MatMul(x, g.w([4, 4])), g.w([3, 4])), { input: [1, 4] }],
  "a Tile of a longer axis": [(g, x) => g.Add(x, g.Abs(g.Tile(g.Slice(x, [0], [2], [1]), [1, 2, 1, 1])))],
  "an Expand that a reduction counts": [
    (g, x) =>
      second(g.Abs(g.Expand(g.ReduceMax(x, { axes: [1] }), [4, 1, 1])), (y) => g.Add(x, y)).map((y) => g.ReduceSum(y)),
  ],
  "other steps on each of two numbers": [(g, x) => extremes(g, x, g.Floor, g.Ceil)],
  "one op with other attributes on each": [(g, x) => extremes(g, x, g.Elu, (y) => g.Elu(y, { alpha: 2 }))],
  "a Gather that reorders": [(g, x) => g.Add(x, g.Gather(x, [1, 0, 3, 2], { axis: 1 }))],
  "repeats that a product sums": [(g, x) => g.MatMul(g.Tile(g.ReduceMax(x, { axes: [3] }), [1, 1, 1, 4]), g.w([4, 4]))],
  "a GatherND for each of a batch": [
    (g, x) =>
      g.GatherND(x, g.Unsqueeze(g.ArgMax(g.Flatten(g.Slice(x, [0, 0], [1, 1], [2, 3])), { axis: 1 }), [-1]), {
        batch_dims: 1,
      }),
  ],
  "a rotation alone": [(g, x) => g.Mul(rotated(g, x), x)],
  "rotations with other signs": [(g, x) => [g.Mul(rotated(g, x), x), g.Mul(rotated(g, x, [1, 3]), x)]],
  "a scale for each row that is looked up": [
    (g, x) => g.Mul(g.Gather(g.w([5, 4]), g.ArgMax(x, { axis: 3, keepdims: 0 })), g.w([3, 1])),
  ],
  "a scale for each channel after a pixel shuffle": [
    (g, x) => g.Mul(g.DepthToSpace(g.Conv(x, g.w([8, 4, 1, 1])), { blocksize: 2 }), g.w([2, 1, 1])),
  ],
  "Convs whose windows cross": [
    (g, x) => g.Add(branch(g, x, [1, 3], { pads: [0, 1, 0, 1] }), branch(g, x, [3, 1], { pads: [1, 0, 1, 0] })),
  ],
  "a skip between a Conv's taps": [(g, x) => g.Add(x, branch(g, x, [1, 2], { pads: [0, 1, 0, 1], dilations: [1, 2] }))],
  "a skip around a Conv with a stride": [
    (g, x) => g.Add(x, branch(g, x, [1, 1], { pads: [0, 0, 0, 3], strides: [1, 2] })),
  ],
  "Convs in other groups": [(g, x) => g.Add(conv(g, x), g.Conv(x, g.w([4, 4, 1, 1])))],
  "a branch that broadcasts": [(g, x) => g.Add(branch(g, x, [3, 4]), x)],
  "heads that take turns": [(g, x) => groupedAttention(g, x, [0, 1, 0, 1])],
  "values from other heads than the keys": [(g, x) => groupedAttention(g, x, [0, 0, 1, 1], [1, 1, 0, 0])],
  "heads that are packed another way": [(g, x) => packedAttention(g, x, [0, 2, 3, 1])],
  "two siblings without biases": [(g, x) => [g.MatMul(x, g.w([4, 4])), g.MatMul(x, g.w([4, 4]))]],
};

test.each(Object.keys(NEAR_MISSES))("no rule changes %s", (name) => {
  const { report } = optimize(valueModel(...NEAR_MISSES[name]), { passes: VALUE_RULES });
  expect(report.patches).toEqual([]);
});

test("a norm that the opset lacks keeps the scale and bias by which runtimes know it", () => {
  const norms = [
    (g, x) => g.Add(g.Mul(standardised(g, x, [-1]), g.w([4])), g.w([4])),
    (g, x) => g.Mul(byRms(g, x, [-1]), g.w([4])),
  ];
  for (const norm of norms) {
    const source = valueModel((g, x) => linear(g, norm(g, x)), { opset: 13 });
    expect(optimize(source, { passes: WEIGHT_RULES }).report.patches).toEqual([]);
  }
});

test("every rule has a motif", () => {
  const models = [...Object.values(MOTIFS).map(([, build]) => valueModel(build)), valueModel(llamaNorm, HALVES)];
  const fired = new Set(
    models.flatMap((model) => optimize(model, { passes: PASSES }).report.patches.map((p) => p.rule)),
  );
  expect(VALUE_RULES.map(({ name }) => name).filter((name) => !fired.has(name))).toEqual([]);
});

describe("on random chains of motifs", () => {
  const chains = fc.tuple(
    fc.array(fc.constantFrom(...Object.keys(MOTIFS)), { minLength: 1, maxLength: 3 }),
    fc.subarray([1, 2]),
    fc.nat(),
  );
  const modelOf = ([names, shown, seed]) => chainOf(names, shown, { seed });

  test("the exact rules keep every value", () => {
    const exact = VALUE_RULES.filter((rule) => rule.exact);
    fc.assert(fc.property(chains, (chain) => void checked(modelOf(chain), exact, () => ({ rtol: 0, atol: 0 }))));
  });

  test("the whole pipeline keeps the results, and a second run changes nothing", () => {
    fc.assert(
      fc.property(chains, (chain) => void expect(optimize(checked(modelOf(chain))).report.patches).toEqual([])),
    );
  });
});
