/** Rewrites that are right in real numbers and wrong in floats. Each must be caught with no samples. */
import { describe, expect, test } from "vitest";
import { Fact, optimizeAndVerify, rule, Tensor, verify } from "../../src/index.ts";
import { buildModel } from "../support/graphs.js";
import { seededTensor } from "../support/tensors.js";

const FLOAT = 1;
const INT64 = 7;
const SEEDS = [0, 1, 2];

/** `build` makes the sound model, or with its last argument true the unsound one. */
const pair = (inputs, build, options) =>
  [false, true].map((isWrong) => {
    const model = buildModel(inputs, (g, values) => build(g, values, isWrong), options);
    // As in a file, the names of axes are only declared. A fact that is set would tie them.
    for (const { outlet } of model.inputs) model.outlet(outlet).given = undefined;
    return model;
  });

async function expectCaught(inputs, build) {
  const [sound, wrong] = pair(inputs, build);
  for (const seed of SEEDS) expect((await verify(sound, wrong, { seed })).status, `seed ${seed}`).toBe("different");
  expect((await verify(sound, sound)).status).toBe("same");
}

const cast = (g, x, to) => g.op("Cast", [x], { to });

describe("an absorbed epsilon", () => {
  const rest = (g, p, isWrong) => (isWrong ? g.op("Sub", [1, p]) : g.op("Add", [g.op("Sub", [1, p]), 1e-8]));
  const weights = seededTensor([8, 4], { low: 0.001, high: 0.002 });

  test.each([
    ["of an input", "Log", (_, x) => x],
    ["of a sigmoid", "Log", (g, x) => g.op("Sigmoid", [x])],
    ["of a scaled tanh", "Reciprocal", (g, x) => g.op("Tanh", [g.op("Mul", [x, 0.001])])],
    ["behind a layer", "Log", (g, x) => g.op("Sigmoid", [g.op("MatMul", [x, weights])])],
  ])("%s", (_, singular, probability) =>
    expectCaught({ x: ["n", 8] }, (g, { x }, isWrong) => g.op(singular, [rest(g, probability(g, x), isWrong)])),
  );
});

describe("a step that has moved", () => {
  const frames = (g, n, isWrong) =>
    isWrong
      ? g.op("Add", [g.op("Mul", [n, 1 / 441]), 1 - 800 / 441])
      : g.op("Add", [g.op("Div", [g.op("Sub", [n, 800]), 441]), 1]);

  test.each([
    ["Floor", ["n"], (g, x) => g.op("Floor", [x])],
    ["Ceil of one number", [], (g, x) => g.op("Ceil", [x])],
    ["a Cast", [1], (g, x) => cast(g, x, INT64)],
  ])("%s", (_, shape, step) =>
    expectCaught({ n: Fact.tensor("int64", shape) }, (g, { n }, isWrong) =>
      step(g, frames(g, cast(g, n, FLOAT), isWrong)),
    ),
  );

  test("a count of frames that comes from a size", () =>
    expectCaught({ x: ["n"] }, (g, { x }, isWrong) =>
      cast(g, g.op("Floor", [frames(g, cast(g, g.op("Shape", [x]), FLOAT), isWrong)]), INT64),
    ));
});

describe("a mean that was folded into a layer", () => {
  const weights = seededTensor([3, 4]);
  const of = (value) => Tensor.from([value, value, value]);
  const folded = (g, x) => {
    const scaled = Tensor.from(
      weights.data.map((w) => w / 1e-4),
      [3, 4],
    );
    const bias = [0, 1, 2, 3].map((j) => -1000 * (scaled.get(0, j) + scaled.get(1, j) + scaled.get(2, j)));
    return g.op("Gemm", [x, scaled, Tensor.from(bias)]);
  };
  const plain = (g, x) => g.op("Div", [g.op("Sub", [x, 1000]), 1e-4]);
  const normalised = (g, x) => g.op("BatchNormalization", [x, of(1), of(0), of(1000), of(1e-8)], { epsilon: 0 });
  const layer = (g, x, standardise, isWrong) => (isWrong ? folded(g, x) : g.op("Gemm", [standardise(g, x), weights]));

  test.each([
    ["by Sub and Div", plain],
    ["by BatchNormalization", normalised],
  ])("%s", (_, standardise) => expectCaught({ x: ["n", 3] }, (g, { x }, isWrong) => layer(g, x, standardise, isWrong)));

  test("behind a Transpose, and beside another input that has a mean", () =>
    expectCaught({ x: [3, "n"], z: ["n", 3] }, (g, { x, z }, isWrong) =>
      g.op("Add", [layer(g, g.op("Transpose", [x]), plain, isWrong), layer(g, z, plain, false)]),
    ));
});

describe("axes that only share a name", () => {
  const inputs = { texts: ["batch", 4], images: ["batch", 4] };
  const mean = (g, { texts, images }, isWrong) => {
    const count = cast(g, g.op("Shape", [isWrong ? texts : images], { end: 1 }), FLOAT);
    return [g.op("Div", [g.op("ReduceSum", [images, [0]]), count]), g.op("Neg", [texts])];
  };

  test("get unequal sizes", () => expectCaught(inputs, mean));

  test("keep one size if the user ties them, or a node does", async () => {
    const [sound, wrong] = pair(inputs, mean);
    expect((await verify(sound, wrong)).runs.at(-1)).toMatchObject({ status: "different", unequalAxes: "batch" });
    expect((await verify(sound, wrong, { tieAxes: true })).status).toBe("same");
    const joined = (g, values, isWrong) => [
      ...mean(g, values, isWrong),
      g.op("Concat", Object.values(values), { axis: 1 }),
    ];
    expect((await verify(...pair(inputs, joined))).status).toBe("same");
  });
});

describe("a resampler's length", () => {
  const length = (g, x) => cast(g, g.op("Shape", [x], { start: 1 }), FLOAT);
  const ratio = (g, n, isWrong) => (isWrong ? g.op("Mul", [n, 160 / 441]) : g.op("Div", [g.op("Mul", [n, 160]), 441]));
  const resampled = (g, x, isWrong) =>
    g.op("Slice", [x, [0], cast(g, g.op("Ceil", [ratio(g, length(g, x), isWrong)]), INT64), [1]]);

  test("with two factors merged", () =>
    expectCaught({ x: ["c", "n"] }, (g, { x }, isWrong) => resampled(g, x, isWrong)));

  test("where no output has that length", () =>
    expectCaught({ x: ["c", "n"] }, (g, { x }, isWrong) => {
      const y = resampled(g, x, isWrong);
      g.outlet(y).name = "resampled";
      return g.op("ReduceSum", [y, [1]]);
    }));

  test("in integers, which float32 leaves behind past 2^24", () =>
    expectCaught({ x: ["c", "n"] }, (g, { x }, isWrong) =>
      isWrong
        ? g.op("Div", [g.op("Add", [g.op("Mul", [g.op("Shape", [x], { start: 1 }), 3]), 1]), 2])
        : cast(g, g.op("Ceil", [g.op("Div", [g.op("Mul", [length(g, x), 3]), 2])]), INT64),
    ));

  test("and the rule that did it is named", async () => {
    const [model] = pair({ x: ["c", "n"] }, (g, { x }) => resampled(g, x, false));
    const mergeFactors = rule({
      name: "merge-factors",
      exact: true,
      on: ["Div"],
      rewrite: (node, patch) => patch.replace(node, ratio(patch, patch.producer(node, 0, "Mul").input(), true)),
    });
    const { verification } = await optimizeAndVerify(model, { passes: [{ name: "wrong", rules: [mergeFactors] }] });
    expect(verification).toMatchObject({ status: "different", culprit: { rule: "merge-factors" } });
    expect(verification.runs.at(-1).sizesOnly).toBe(true);
  });
});

test("a large run does not apply the rules that it checks", async () => {
  // An engine fuses these into a Softmax, which does not overflow. Fused in both models, they would agree.
  const [spelt, fused] = pair({ x: [512, 512] }, (g, { x }, isFused) => {
    if (isFused) return g.op("Softmax", [x]);
    const exp = g.op("Exp", [x]);
    return g.op("Div", [exp, g.op("ReduceSum", [exp, [-1]])]);
  });
  const run = async (high) =>
    (await verify(spelt, fused, { samples: [{ x: seededTensor([512, 512], { low: 0, high }) }] })).runs;
  expect(await run(1)).toMatchObject([{ status: "same", engine: "wasm" }]);
  expect(await run(100)).toMatchObject([{ status: "different" }]);
});

test("made-up inputs suit GroupQueryAttention, with a cache that is read", async () => {
  const inputs = {
    q: ["batch", "new", 8],
    past: ["batch", 1, "old", 8],
    attention_mask: Fact.tensor("int64", ["batch", "all"]),
  };
  const attend = (g, { q, past, attention_mask: mask }, isWrong) => {
    const last = cast(g, g.op("Sub", [g.op("ReduceSum", [mask, [1]], { keepdims: 0 }), 1]), 6);
    const total = cast(g, g.op("Gather", [g.op("Shape", [mask]), Tensor.scalar(1n)]), 6);
    const operands = [q, q, q, past, isWrong ? g.op("Neg", [past]) : past, last, total];
    return g.ops("com.microsoft.GroupQueryAttention", operands, { num_heads: 1, kv_num_heads: 1 }, 3)[0];
  };
  const [sound, wrong] = pair(inputs, attend, { opsets: [["com.microsoft", 1]] });
  expect(new Set((await verify(sound, sound)).runs.map(({ reason }) => reason))).toEqual(new Set([undefined]));
  const withText = await verify(sound, sound, { samples: [{ q: seededTensor([1, 5, 8]) }], minCosine: 0.99 });
  expect(withText.same).toBe(true);
  expect((await verify(sound, wrong)).status).toBe("different");
});
