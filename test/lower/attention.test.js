import { describe, expect, test } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";
import { stepsOfRun as launchesOfRun } from "../support/steps.js";
import { seededTensor } from "../support/tensors.js";

/** The three launches for a few queries count as one attention. */
async function stepsOfRun(model, feeds) {
  const names = await launchesOfRun(model, feeds);
  return names.flatMap(
    (name) => ({ "attention-scores": [], "attention-mixes": [], "attention-results": "attention" })[name] ?? name,
  );
}

const inputsWith = (sharedHeads) => ({
  q: ["b", 4, "m", 8],
  k: ["b", sharedHeads, "n", 8],
  v: ["b", sharedHeads, "n", 6],
  mask: Fact.tensor("bool", ["m", "n"]),
});

const turned = (g, k) => g.op("Transpose", [k], { perm: [0, 1, 3, 2] });
const products = (g, { q, k }) => g.op("MatMul", [q, turned(g, k)]);
const mixed = (g, scores, v, axis = -1) => g.op("MatMul", [g.op("Softmax", [scores], { axis }), v]);

function guarded(g, { q, k, v, mask }) {
  const scores = g.op("MatMul", [g.op("Mul", [q, 0.6]), g.op("Div", [turned(g, k), 1.7])]);
  const weights = g.op("Softmax", [g.op("Where", [mask, scores, -Infinity])], { axis: -1 });
  return g.op("MatMul", [g.op("Where", [g.op("IsNaN", [weights]), 0, weights]), v]);
}

const standard = (g, { q, k, v, mask }) => g.op("Attention", [q, k, v, mask], { softcap: 3 });

/** Repeats the heads as a whole, so that neighbours do not share. */
function tiledHeads(g, { q, k, v }) {
  const tiled = (x, size) =>
    g.op("Reshape", [g.op("Expand", [g.op("Unsqueeze", [x, [1]]), [1, 2, 1, 1, 1]]), [0, 4, -1, size]]);
  return mixed(g, products(g, { q, k: tiled(k, 8) }), tiled(v, 6));
}

describe.each([1, 19])("with %i queries", (m) => {
  const turnedMask = m > 1 ? ["copy"] : [];
  function stepsOf(build, sharedHeads = 4) {
    const mask = Tensor.from(
      Array.from({ length: 5 * m }, (_, i) => Number(i % 3 > 0 && i < 5 * 18)),
      [m, 5],
      "bool",
    );
    const [q, k, v] = [
      [2, 4, m, 8],
      [2, sharedHeads, 5, 8],
      [2, sharedHeads, 5, 6],
    ].map((shape, seed) => seededTensor(shape, { seed }));
    return stepsOfRun(buildModel(inputsWith(sharedHeads), build, { opset: 23 }), { q, k, v, mask });
  }

  test("scales, a mask and a guard against masked rows take no pass of their own", async () => {
    expect(await stepsOf(guarded)).toEqual([...turnedMask, "attention"]);
  });

  test.each([1, 2, 4])("%i heads of keys are read where they lie", async (sharedHeads) => {
    // The steps before the attention work on the mask alone, and find the queries that see no key.
    expect(await stepsOf(standard, sharedHeads)).toEqual([
      "pointwise",
      "reduce",
      "pointwise",
      ...turnedMask,
      "attention",
    ]);
  });

  test("heads that are repeated in another order are still right", async () => {
    expect(await stepsOf(tiledHeads, 2)).toContain("attention");
  });

  test("a Softmax over another axis, or whose result is read elsewhere, stays apart", async () => {
    const shown = (g, x) => {
      const weights = g.op("Softmax", [products(g, x)], { axis: -1 });
      return [g.op("MatMul", [weights, x.v]), weights];
    };
    for (const build of [shown, (g, x) => mixed(g, products(g, x), x.v, 2)])
      expect(await stepsOf(build)).toContain("softmax");
  });
});

test.each([0, 1, 7])("a cache of %i entries is uploaded into its place", async (length) => {
  const model = buildModel({ past: ["b", 3, "p", 16], fresh: ["b", "m", 3, 16] }, (g, { past, fresh }) => {
    const heads = g.op("Tanh", [g.op("Transpose", [fresh], { perm: [0, 2, 1, 3] })]);
    return g.op("Concat", [past, heads], { axis: 2 });
  });
  const feeds = { past: seededTensor([2, 3, length, 16]), fresh: seededTensor([2, 2, 3, 16], { seed: 2 }) };
  expect(await stepsOfRun(model, feeds)).toEqual(["pointwise"]);
});

test.each([
  [5, 5],
  [1, 5],
  [5, 1],
])("%i keys meet a mask for %i, under other names", async (keys, masked) => {
  const inputs = { q: ["b", 2, "m", 8], k: ["c", 2, "n", 8], v: ["d", 2, "o", 6], bias: ["e", 1, "p", "r"] };
  const model = buildModel(inputs, (g, x) => mixed(g, g.op("Add", [g.op("Mul", [products(g, x), 0.3]), x.bias]), x.v));
  for (const [queries, rows] of [
    [1, 1],
    [1, 9],
    [9, 1],
    [9, 9],
  ]) {
    const shapes = [
      [1, 2, queries, 8],
      [3, 2, keys, 8],
      [3, 2, 5, 6],
      [3, 1, rows, masked],
    ];
    const [q, k, v, bias] = shapes.map((shape, seed) => seededTensor(shape, { seed }));
    expect(await stepsOfRun(model, { q, k, v, bias })).toContain("attention");
  }
});

describe("heads that are merged with the batch", () => {
  const inputs = { q: ["b", 3, "m", 8], k: ["b", 3, "n", 8], v: ["b", 3, "n", 6], bias: ["b", 1, "m", "n"] };
  const sizes = (g, x, start, end) => g.op("Shape", [x], { start, end });
  const reshaped = (g, x, batch) => g.op("Reshape", [x, g.op("Concat", [batch, sizes(g, x, -2)], { axis: 0 })]);

  /** The products see one batch axis, and the bias sees it as `split`. */
  function merging(split, isSoftmaxMerged) {
    return buildModel(inputs, (g, x) => {
      const merged = (value) => reshaped(g, value, g.op("Mul", [sizes(g, x.q, 0, 1), [3]]));
      const scores = g.op("Mul", [g.op("MatMul", [merged(x.q), merged(turned(g, x.k))]), 0.3]);
      const biased = g.op("Add", split(g, scores, x));
      const softmax = (value) => g.op("Softmax", [value], { axis: -1 });
      const weights = isSoftmaxMerged ? softmax(merged(biased)) : merged(softmax(biased));
      return g.op("Tanh", [g.op("MatMul", [weights, merged(x.v)])]);
    });
  }
  const feedsFor = (b, m) => {
    const shapeOf = (dims) => dims.map((dim) => ({ b, m, n: 5 })[dim] ?? dim);
    return Object.fromEntries(
      Object.entries(inputs).map(([name, dims], seed) => [name, seededTensor(shapeOf(dims), { seed })]),
    );
  };

  test.each([true, false])("are split again in one kernel (Softmax on merged heads: %s)", async (isSoftmaxMerged) => {
    const model = merging((g, scores, x) => [reshaped(g, scores, sizes(g, x.q, 0, 2)), x.bias], isSoftmaxMerged);
    for (const [b, m] of [
      [1, 1],
      [2, 1],
      [3, 19],
    ]) {
      const steps = await stepsOfRun(model, feedsFor(b, m));
      expect(steps.filter((step) => step !== "copy")).toEqual(["attention"]);
    }
  });

  test("are right when split with the heads first", async () => {
    const headsFirst = (g, scores, x) => [
      reshaped(g, scores, g.op("Concat", [[3], sizes(g, x.q, 0, 1)], { axis: 0 })),
      g.op("Transpose", [x.bias], { perm: [1, 0, 2, 3] }),
    ];
    expect(await stepsOfRun(merging(headsFirst, true), feedsFor(2, 19))).toContain("attention");
  });
});
