/** What a rounding rule may do, case by case. `accuracy.test.js` hunts for more. */
import { describe, expect, test } from "vitest";
import { optimize } from "../../passes/optimize.ts";
import { Analysis } from "../../src/analysis/index.ts";
import { Sensitivities } from "../../src/analysis/sensitivity.ts";
import { Fact } from "../../src/graph/fact.ts";
import { Patch } from "../../src/graph/patch.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { compile } from "../../src/runtime/compile.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { hasCompiler } from "../support/native.js";
import { opCounts } from "../support/rules.js";
import { gelu, standardised, valueModel } from "../support/value-graphs.js";

const [HALF, INT] = [10, 6];
const filled = (value, shape, dtype) => Tensor.scalar(value, dtype).broadcastTo(shape).copy();
const rulesFired = (model, options) => optimize(model, options).report.patches.map((patch) => patch.rule);

/** For each: the graph, its input, the right result, and its type. */
const CASES = {
  "an epsilon after 1 - p": [(g, p) => g.Log(g.Add(g.Sub(1, p), 1e-8)), 1, Math.log(1e-8)],
  "an epsilon after a saturated Sigmoid": [(g, x) => g.Add(g.Sub(1, g.Sigmoid(x)), 1e-8), 100, 1e-8],
  "a shift that is undone": [(g, x) => g.Mul(g.Sub(g.Add(x, 128), 128), 2 ** 16), 1.25 * 2 ** -16, 1],
  "a count of frames": [(g, n) => g.Floor(g.Add(g.Div(g.Sub(n, 800), 441), 1)), 7415, 16],
  "a quotient of an exact sum": [(g, x) => g.Floor(g.Div(g.MatMul(x, filled(1, [8, 1])), 41)), 41 / 8, 1],
  "a standardised input of a Gemm": [
    (g, x) => g.Gemm(g.Div(g.Sub(x, 1000), 1e-4), filled(0.3, [8, 1])),
    1000 + 2 ** -13,
    (2.4 * 2 ** -13) / 1e-4,
  ],
  "a BatchNormalization with a large mean": [
    (g, x) =>
      g.Gemm(
        g.BatchNormalization(x, ...[1, 0, 300, 1e-4].map((c) => filled(c, [8])), { epsilon: 0 }),
        filled(0.3, [8, 1]),
      ),
    300 + 2 ** -10,
    240 * 2 ** -10,
  ],
  "a factor that keeps a product in range": [(g, x) => g.MatMul(g.Mul(x, 1e-20), filled(1e-25, [8, 1])), 1e30, 8e-15],
  "a factor that the weights cannot hold": [(g, x) => g.MatMul(g.Mul(x, 1e4), filled(1e36, [8, 1])), 1e-20, 8e20],
  "a float16 quotient that rounds up to a whole number": [
    (g, x) => g.Floor(g.Mul(g.Div(x, 3), 3)),
    1025,
    1025,
    "float16",
  ],
  "a float16 sum that rounds to a whole number": [(g, x) => g.Floor(g.Add(x, 1000)), 0.875, 1001, "float16"],
  "a float16 scale after a mean": [
    (g, x) => g.Mul(g.GlobalAveragePool(g.Unsqueeze(g.Mul(x, Tensor.scalar(3, "float16")), [0])), 128),
    [400, -400, 1, 1, 1, 1, 2, 2],
    384,
    "float16",
  ],
};

describe.each(Object.keys(CASES))("%s", (name) => {
  const [build, given, expected, dtype = "float32"] = CASES[name];
  const source = valueModel(build, { input: Fact.tensor(dtype, [1, 8]) });
  const x = Tensor.from(
    range(8).map((i) => given[i] ?? given),
    [1, 8],
    dtype,
  );
  const assertRight = (y) => expect(Math.abs(y.numbers()[0] / expected - 1)).toBeLessThan(1e-6);

  test("is right before and after optimising", () => {
    for (const model of [source, optimize(source).model]) assertRight(interpret(model, [x])[0]);
  });

  test.each(["wasm", ...(hasCompiler && /frames|sum that/.test(name) ? ["native"] : [])])(
    "is right on %s",
    async (engine) => {
      const session = await compile(source, { engine, threads: 1 });
      assertRight((await session.run({ x })).y0);
      await session.release();
    },
  );
});

describe("two factors", () => {
  const merges = (reader) =>
    rulesFired(valueModel((g, x) => reader(g, g.Mul(g.Mul(x, 0.1), 7), x), { input: [2, 8] })).includes(
      "fold-affine-up",
    );
  const learned = (g, y) => g.MatMul(y, g.w([8, 8]));

  test.each(
    Object.entries({
      "a cast to an integer": (g, y) => g.Cast(y, { to: INT }),
      "a comparison": (g, y, x) => g.Less(x, y),
      ArgMax: (g, y) => g.ArgMax(g.Softmax(g.Transpose(y))),
      TopK: (g, y) => g.graph.ops("TopK", [y, [1]], {}, 2),
      "a quantiser": (g, y) => g.QuantizeLinear(y, 0.5),
      "a divisor": (g, y, x) => g.Div(x, g.Sub(1, y)),
      "a fractional power": (g, y) => g.Pow(y, 2.2),
      ThresholdedRelu: (g, y) => g.ThresholdedRelu(y),
      "the end of a Range": (g, y) => g.Range(0, g.ReduceMax(y, { keepdims: 0 }), 1),
      "the scales of a Resize": (g, y, x) => g.Resize(x, undefined, g.ReduceMax(y, { axes: [1], keepdims: 0 })),
      "a Log within a composed op": (g, y) => g.ReduceLogSum(y),
      "a Floor behind a filter of round numbers": (g, y) => g.Floor(g.MatMul(g.Tanh(y), filled(0.25, [8, 8]))),
      "a Floor on one of two paths": (g, y) => [g.Floor(learned(g, y)), g.Floor(g.Abs(y))],
    }),
  )("stay apart before %s", (_, reader) => expect(merges(reader)).toBe(false));

  test.each(
    Object.entries({
      "a dividend": (g, y, x) => g.Div(y, x),
      "a square": (g, y) => g.Pow(y, 2),
      "a cast to float16": (g, y) => g.Cast(y, { to: HALF }),
      "a test for NaN": (g, y) => g.Where(g.IsNaN(y), 0, y),
      "a Shape that is rounded down": (g, y) => [y, g.Floor(g.Cast(g.Shape(y), { to: 1 }))],
      "the root of a variance": (g, y) => standardised(g, y, [0]),
      "the Log of a Sigmoid": (g, y) => g.Log(g.Sigmoid(y)),
      "a learned layer and its ArgMax": (g, y) => g.ArgMax(learned(g, g.Tanh(y))),
    }),
  )("merge before %s", (_, reader) => expect(merges(reader)).toBe(true));
});

test("a learned layer takes in its scale and bias before an ArgMax", () => {
  const source = valueModel((g, x) => g.ArgMax(g.Add(g.Mul(g.MatMul(x, g.w([8, 8])), 0.3), g.w([8]))), {
    input: [2, 8],
  });
  expect(opCounts(optimize(source).model)).toEqual({ Gemm: 1, ArgMax: 1 });
});

test("a Gelu is fused before a quantiser, and not before a Floor", () => {
  const fuses = (reader) => rulesFired(valueModel((g, x) => reader(g, gelu(g, x)))).includes("fuse-gelu");
  expect([fuses((g, y) => g.QuantizeLinear(y, 0.5)), fuses((g, y) => g.Floor(y))]).toEqual([true, false]);
});

describe("a user's rounding rule", () => {
  const reciprocal = (patch, div) => patch.op("Mul", [div.input(), patch.op("Reciprocal", [div.input(1)])]);
  const userRule = (on, rewrite) => ({ passes: [rule({ name: "mine", exact: false, on: [on], rewrite })] });
  const quotient = (reader) => valueModel((g, x) => g[reader](g.Div(x, 41)));

  test("is held back where its result reaches a Floor", () => {
    const options = userRule("Div", (node, patch) => patch.replace(node, reciprocal(patch, node)));
    expect([rulesFired(quotient("Tanh"), options), rulesFired(quotient("Floor"), options)]).toEqual([["mine"], []]);
  });

  test("is held back where it rebuilds the Floor too", () => {
    const rebuilding = (type) =>
      userRule(type, (node, patch) => {
        const div = patch.producer(node, 0, "Div");
        return div && patch.replace(node, patch.op(type, [reciprocal(patch, div)]));
      });
    expect(["Tanh", "Floor"].map((type) => rulesFired(quotient(type), rebuilding(type)))).toEqual([["mine"], []]);
  });
});

test("a value becomes sensitive when a patch gives it a sensitive reader", () => {
  const model = valueModel((g, x) => [g.Tanh(g.Abs(x)), g.Floor(g.Neg(x))]);
  const [abs, tanh, neg] = ["Abs", "Tanh", "Neg"].map((type) => model.nodes.find(({ op }) => op.type === type));
  const sensitivities = new Sensitivities(model, new Analysis());
  expect(sensitivities.after(abs.output())).toBe("smooth");
  sensitivities.forget(new Patch(model).replace(neg, tanh.output()).apply().sources);
  expect(sensitivities.after(abs.output())).toBe("discontinuous");
});

test("a chain too deep for recursion is followed to its end", () => {
  const chain = (g, x) => range(10_000).reduce((y) => g.Tanh(y), g.Mul(g.Mul(x, 0.1), 7));
  const source = valueModel((g, x) => g.Floor(chain(g, x)), { input: [2] });
  expect(rulesFired(source, { only: ["fold-affine-up"] })).toEqual([]);
});
