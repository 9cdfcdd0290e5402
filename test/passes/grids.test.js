import { describe, expect, test } from "vitest";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";
import { opCounts, rewritten } from "../support/rules.js";

const int = (value) => Tensor.scalar(BigInt(value));
const size = (g, x, axis) => g.op("Gather", [g.op("Shape", [x]), axis]);
const count = (g, limit, start = 0) => g.op("Range", [int(start), limit, int(1)]);

/** Row and column numbers for each element of `like`, as [rows, 1, 1] and [columns]. */
const coordinates = (g, like, start) => [
  g.op("Unsqueeze", [count(g, size(g, like, 0)), [1, 2]]),
  count(g, size(g, like, 1), start),
];

function flat(g, x, like, { start, stride = size(g, x, 1) } = {}) {
  const [i, j] = coordinates(g, like, start);
  return g.op("Gather", [g.op("Flatten", [x], { axis: 2 }), g.op("Add", [g.op("Mul", [i, stride]), j])]);
}

function stacked(g, x, like, order = [0, 1]) {
  const parts = coordinates(g, like);
  const shape = g.op("Shape", [g.op("Add", parts)]);
  const full = order.map((slot) => g.op("Unsqueeze", [g.op("Expand", [parts[slot], shape]), [-1]]));
  return g.op("GatherND", [x, g.op("Concat", full, { axis: -1 })]);
}

const SIZES = [
  { a: 3, b: 4, m: 2, n: 3 },
  { a: 1, b: 1, m: 1, n: 1 },
  { a: 2, b: 3, m: 2, n: 0 },
  { a: 0, b: 1, m: 0, n: 2 },
];

function hasRange(like, build, sizes) {
  const source = buildModel({ x: ["a", "b"], like }, (g, inputs) => build(g, inputs.x, inputs.like));
  return "Range" in opCounts(rewritten(source, undefined, sizes));
}

describe("slice-grid", () => {
  test.each([
    ["all of a flattened tensor", ["a", "b"], flat],
    ["the first columns of a flattened tensor", ["a", "n"], flat],
    ["all of a tensor by stacked indices", ["a", "b"], stacked],
    ["a corner by stacked indices", ["m", "n"], stacked],
  ])("takes %s", (_, like, build) => {
    expect(hasRange(like, build, SIZES)).toBe(false);
  });

  test.each([
    ["rows that may run on into the next", ["m", "n"], flat, { a: 3, b: 2, m: 2, n: 3 }],
    ["another stride", ["a", "b"], (g, x, like) => flat(g, x, like, { stride: int(1) })],
    ["columns that start later", ["a", "b"], (g, x, like) => flat(g, x, like, { start: 1 })],
    ["swapped coordinates", ["m", "n"], (g, x, like) => stacked(g, x, like, [1, 0])],
  ])("leaves %s", (_, like, build, sizes = SIZES[0]) => {
    expect(hasRange(like, build, [sizes])).toBe(true);
  });
});
