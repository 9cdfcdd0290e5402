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

  test("takes a corner by constant indices, but no other entries", () => {
    const left = (indices) => {
      const source = buildModel({ x: [2, 3] }, (g, { x }) =>
        g.op("Gather", [g.op("Flatten", [x], { axis: 2 }), Tensor.from(indices, [2, 3], "int64")]),
      );
      return opCounts(rewritten(source));
    };
    expect(left([0, 1, 2, 3, 4, 5])).not.toHaveProperty("Gather");
    expect(left([0, 1, 2, 3, 5, 4])).toHaveProperty("Gather");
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

describe("assign-block", () => {
  const vector = (...values) => Tensor.from(values, undefined, "int64");
  const rows = (g, x) => count(g, size(g, x, 0));

  /** x[lines…] = y, as PyTorch writes it. */
  function hasScatter(lines, block, attributes, batch = "a") {
    const source = buildModel({ x: [batch, 4, 5], y: [batch, ...block] }, (g, { x, y }) => {
      const given = [rows(g, x), ...lines(g, x)];
      const parts = given.map((line, axis) => g.op("Reshape", [line, given.map((_, at) => (at === axis ? -1 : 1))]));
      const shape = g.op("Shape", [parts.reduce((a, b) => g.op("Add", [a, b]))]);
      const full = parts.map((part) => g.op("Unsqueeze", [g.op("Expand", [part, shape]), [-1]]));
      return g.op("ScatterND", [x, g.op("Concat", full, { axis: -1 }), y], attributes);
    });
    return "ScatterND" in opCounts(rewritten(source, undefined, [{ a: 0 }, { a: 1 }, { a: 3 }]));
  }

  const columns = (g, x, ...bounds) => g.op("Slice", [count(g, size(g, x, 2)), ...bounds.map((bound) => [bound])]);

  test.each([
    ["the first entries of an axis", () => [vector(0, 1)], [2, 5]],
    ["the last entry, counted from the end", () => [vector(-1)], [1, 5]],
    ["a block inside two axes", (g, x) => [vector(1, 2), columns(g, x, 1, -1)], [2, 3]],
    ["all of the tensor", (g, x) => [vector(0, 1, 2, 3), columns(g, x, 0, 9)], [4, 5]],
  ])("joins %s", (_, lines, block) => {
    expect(hasScatter(lines, block)).toBe(false);
  });

  test("joins a block whose indices are known, but too large to store", () => {
    expect(hasScatter((g, x) => [vector(1, 2), columns(g, x, 0, 9)], [2, 5], {}, 40)).toBe(false);
  });

  test.each([
    ["entries with gaps", (g, x) => [vector(1), columns(g, x, 0, 5, 0, 2)], [1, 3]],
    ["entries in reverse", () => [vector(2, 1)], [2, 5]],
    ["entries that wrap around the end", () => [vector(-1, 0)], [2, 5]],
    ["entries that are added to", () => [vector(0, 1)], [2, 5], { reduction: "add" }],
  ])("leaves %s", (_, lines, block, attributes) => {
    expect(hasScatter(lines, block, attributes)).toBe(true);
  });
});
