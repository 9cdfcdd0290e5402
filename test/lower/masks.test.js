/** Attention with a mask that is computed from positions needs memory only in proportion to the length. */
import { describe, expect, test } from "vitest";
import * as D from "../../src/dims/index.ts";
import { Fact } from "../../src/graph/fact.ts";
import { kernelAccesses } from "../../src/plan/accesses.ts";
import { callsOf, isHostCall } from "../../src/plan/plan.ts";
import { compileParts } from "../../src/runtime/compile.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";
import { stepsOfRun } from "../support/steps.js";
import { seededTensor } from "../support/tensors.js";

const LOWEST = -3.4028234663852886e38;
const INPUTS = { q: [2, "n", 16], k: [2, "n", 16], v: [2, "n", 16], keeps: Fact.tensor("int64", [2, "n"]) };
const float = (value) => Tensor.scalar(value, "float32");

const heads = (g, x) => g.op("Transpose", [g.op("Reshape", [x, [0, 0, 2, 8]])], { perm: [0, 2, 1, 3] });
const lengthOf = (g, { q }) => g.op("Shape", [q], { start: 1, end: 2 });
const positions = (g, x) => g.op("Range", [0, g.op("Squeeze", [lengthOf(g, x)]), 1]);
const isKept = (g, { keeps }) => g.op("Unsqueeze", [g.op("Cast", [keeps], { to: 9 }), [1, 2]]);

function attend(g, { q, k, v }, mask) {
  const products = g.op("MatMul", [heads(g, q), g.op("Transpose", [heads(g, k)], { perm: [0, 1, 3, 2] })]);
  return g.op("MatMul", [g.op("Softmax", [g.op("Add", [g.op("Mul", [products, 0.3]), mask])]), heads(g, v)]);
}

function groupQuery(g, x, settings) {
  const lengths = g.op("Cast", [g.op("Sub", [g.op("ReduceSum", [x.keeps, [1]], { keepdims: 0 }), 1])], { to: 6 });
  const total = g.op("Cast", [g.op("Squeeze", [lengthOf(g, x)])], { to: 6 });
  const operands = [x.q, x.k, x.v, undefined, undefined, lengths, total];
  return g.op("com.microsoft.GroupQueryAttention", operands, { num_heads: 2, kv_num_heads: 2, ...settings });
}

const SPELLINGS = {
  "a comparison of positions, and padding"(g, x) {
    const isEarlier = g.op("LessOrEqual", [positions(g, x), g.op("Unsqueeze", [positions(g, x), [1]])]);
    return attend(g, x, g.op("Where", [g.op("And", [isEarlier, isKept(g, x)]), float(0), LOWEST]));
  },
  "a triangle, and padding that is expanded"(g, x) {
    const square = g.op("Concat", [lengthOf(g, x), lengthOf(g, x)], { axis: 0 });
    const later = g.op("Trilu", [g.op("Expand", [float(-10000), square]), Tensor.scalar(1n, "int64")]);
    const kept = g.op("Cast", [g.op("Expand", [g.op("Unsqueeze", [x.keeps, [1, 2]]), square])], { to: 1 });
    return attend(g, x, g.op("Add", [later, g.op("Mul", [g.op("Sub", [1, kept]), -10000])]));
  },
  Attention: (g, x) =>
    g.op("Attention", [x.q, x.k, x.v, isKept(g, x)], { is_causal: 1, q_num_heads: 2, kv_num_heads: 2, softcap: 20 }),
  MultiHeadAttention(g, x) {
    const operands = [x.q, x.k, x.v, undefined, g.op("Cast", [x.keeps], { to: 6 })];
    return g.op("com.microsoft.MultiHeadAttention", operands, { num_heads: 2, unidirectional: 1 });
  },
  GroupQueryAttention: groupQuery,
  "GroupQueryAttention in a window": (g, x) => groupQuery(g, x, { local_window_size: 20 }),
};

/** The second sequence is padded on the left. */
function feedsFor(n, padding) {
  const [q, k, v] = [1, 2, 3].map((seed) => seededTensor([2, n, 16], { seed }));
  const keeps = range(2 * n).map((i) => BigInt(i < n || i >= n + padding));
  return { q, k, v, keeps: Tensor.from(keeps, [2, n]) };
}

function largestBuffer(model, n) {
  const { variants, runnable } = compileParts(model, { threads: 1 });
  const calls = callsOf(variants.planFor(Object.values(feedsFor(3, 0)))).filter((call) => !isHostCall(call));
  runnable.release();
  const sizeOf = ({ bytes }) => D.evaluate(bytes, new Map(D.symbolsOf(bytes).map(({ key }) => [key, n])));
  return Math.max(...calls.flatMap((call) => kernelAccesses(call).writes).map(sizeOf));
}

describe.each(Object.entries(SPELLINGS))("a causal mask that is spelt as %s", (_, spelling) => {
  const model = buildModel(INPUTS, (g, x) => spelling(g, x), { opset: 23, opsets: [["com.microsoft", 1]] });

  test("is never stored", () => {
    expect(largestBuffer(model, 20_000)).toBeLessThan(2.1 * largestBuffer(model, 10_000));
  });

  test("gives the reference's results", async () => {
    for (const feeds of [feedsFor(2, 1), feedsFor(75, 20)]) {
      // A query that sees only padding has all its scores near -10,000, where floats are coarse.
      expect(await stepsOfRun(model, feeds, { atol: 2e-3 })).not.toContain("interpret");
    }
  });
});

test("a mask that is also an output is still written", async () => {
  const model = buildModel(INPUTS, (g, x) => {
    const isEarlier = g.op("Less", [positions(g, x), g.op("Unsqueeze", [positions(g, x), [1]])]);
    const mask = g.op("Where", [isEarlier, float(0), -3]);
    return [attend(g, x, mask), mask];
  });
  expect(await stepsOfRun(model, feedsFor(11, 0))).toContain("attention");
});
