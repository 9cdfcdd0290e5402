import { describe, expect, test } from "vitest";
import { dimsTensor } from "../../../passes/shapes/emit.ts";
import { SHAPE_RULES, shareSizes } from "../../../passes/shapes/index.ts";
import * as D from "../../../src/dims/index.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { buildModel } from "../../support/graphs.js";
import { opCounts, rewritten } from "../../support/rules.js";
import { filled, int, size, sizes } from "../../support/size-graphs.js";
import { seededTensor } from "../../support/tensors.js";

const POSITIVE = [
  { a: 1, b: 1 },
  { a: 2, b: 3 },
];
const ANY = [...POSITIVE, { a: 0, b: 2 }, { a: 2, b: 0 }];

const left = (build, at = ANY, options = {}) =>
  opCounts(
    rewritten(
      buildModel({ x: ["a", "b", 6] }, (g, { x }) => build(g, x, size(g, x, 0), size(g, x, 1)), options).compact(),
      [...SHAPE_RULES, shareSizes],
      at,
    ),
  );

describe("a Reshape's target", () => {
  test("copies the sizes that stay in place", () => {
    expect(left((g, x, a, b) => g.op("Reshape", [x, sizes(g, a, b, 2, 3)]))).toEqual({ Reshape: 1 });
  });

  test("has no -1 beside a size that may be 0", () => {
    const counts = left((g, x, a, b) =>
      g.op("Reshape", [x, sizes(g, a, 3, g.op("Mul", [b, int(2)]))], { allowzero: 1 }),
    );
    expect(counts).toEqual({ Shape: 2, Mul: 1, Concat: 1, Reshape: 1 });
  });

  test("has a -1 where another node needs the other sizes to be positive", () => {
    const build = (g, x, a, b) => [
      g.op("Reshape", [x, sizes(g, a, 3, g.op("Mul", [b, int(2)]))]),
      g.op("Reshape", [x, [0, -1]]),
    ];
    expect(left(build, POSITIVE)).toEqual({ Reshape: 2 });
  });

  test("is one Gather where sizes trade places", () => {
    const counts = left((g, x, a, b) => g.op("Reshape", [x, sizes(g, b, a, 6)], { allowzero: 1 }));
    expect(counts).toEqual({ Shape: 1, Gather: 1, Reshape: 1 });
  });
});

describe("sizes", () => {
  test("are read from the input, so that a tensor that is only measured goes", () => {
    expect(left((g, x) => g.op("Shape", [g.op("Relu", [x])]))).toEqual({ Shape: 1 });
  });

  test("are scaled as a whole vector", () => {
    const build = (g, _, a, b) => sizes(g, g.op("Mul", [a, int(2)]), g.op("Mul", [b, int(3)]), 0);
    expect(left(build, ANY, { opset: 13 })).toEqual({ Shape: 1, Mul: 1 });
  });

  test("keep a Div that may round upwards", () => {
    const build = (g, _, a) => g.op("Div", [g.op("Sub", [a, int(3)]), int(2)]);
    expect(left(build)).toEqual({ Shape: 1, Gather: 1, Sub: 1, Div: 1 });
  });

  test("that data decides are read from the tensor that has them", () => {
    const build = (g, x) => sizes(g, size(g, g.op("NonZero", [x]), 1));
    expect(left(build)).toEqual({ NonZero: 1, Shape: 1 });
  });

  test("are staged for other rules only within the budget", () => {
    const product = [D.mul(D.symbol("a"), D.symbol("b"))];
    const emitting = (budget) => ({
      name: "emit",
      exact: true,
      on: ["ReduceSum"],
      rewrite(node, patch) {
        const result = dimsTensor(patch, product, [], { budget });
        return result && patch.replace(node, result);
      },
    });
    const ones = (g, x) => g.op("ConstantOfShape", [g.op("Shape", [x])], { value: Tensor.from([1], [1], "int64") });
    const source = buildModel({ x: ["a", "b"] }, (g, { x }) => g.op("ReduceSum", [ones(g, x)], { keepdims: 0 }));
    expect(opCounts(rewritten(source, [emitting(2)], ANY))).toHaveProperty("ReduceSum");
    expect(opCounts(rewritten(source, [emitting(3)], ANY))).toEqual({ Shape: 1, Gather: 2, Mul: 1 });
  });
});

test("an Expand's target has 1 for the sizes that the input has", () => {
  expect(left((g, x, a, b) => g.op("Expand", [x, sizes(g, 2, a, b, 6)]))).toEqual({ Expand: 1 });
});

test("a Slice counts from the end, unless its start could wrap around", () => {
  const last = (count) => (g, x, _, b) => g.op("Slice", [x, sizes(g, g.op("Sub", [b, int(count)])), sizes(g, b), [1]]);
  expect(left(last(2))).toEqual({ Slice: 1 });
  expect(left(last(4))).toEqual({ Shape: 1, Add: 1, Slice: 1 });
});

describe("a fill", () => {
  test("becomes a scalar where the other operand has the shape", () => {
    expect(left((g, x, _, b) => g.op("Add", [x, filled(g, sizes(g, b, 1), 2)]))).toEqual({ Add: 1 });
  });

  test("stays where it widens the result", () => {
    expect(left((g, x, a) => g.op("Add", [x, filled(g, sizes(g, a, 1, 1, 1), 2)]))).toHaveProperty("ConstantOfShape");
  });

  test.each([
    [0, false],
    [1, true],
  ])("of %d as an initial state stays: %s", (value, stays) => {
    const weights = [seededTensor([1, 2, 6]), seededTensor([1, 2, 2]), undefined, undefined];
    const build = (g, x, _, b) => g.op("RNN", [x, ...weights, filled(g, sizes(g, 1, b, 2), value)], { hidden_size: 2 });
    expect("ConstantOfShape" in left(build, POSITIVE)).toBe(stays);
  });
});

test.each([
  [[0, 1, 2, 3], false],
  [[0, 2, 1, 3], true],
])("a Gather by a slice of %j stays: %s", (ids, stays) => {
  const build = (g, _, __, b) =>
    g.op("Gather", [seededTensor([4, 2]), g.op("Slice", [Tensor.from(ids, [1, 4], "int64"), [0], sizes(g, b), [1]])]);
  expect("Gather" in left(build)).toBe(stays);
});
