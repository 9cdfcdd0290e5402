import { expect, test } from "vitest";
import { buildModel, runOp } from "../../support/graphs.js";
import { describeOutputs, listOf, outputFacts, tensor } from "../literals.js";

const runRange = (dtype, bounds) =>
  runOp(
    "Range",
    bounds.map((bound) => tensor(bound, dtype)),
  )[0];

test.each([
  ["int64", [3, 10, 3], [3, 6, 9]],
  ["int32", [10, 4, -2], [10, 8, 6]],
  ["int16", [4, 1, 1], []],
  ["float32", [1, 2, 0.375], [1, 1.375, 1.75]],
])("Range of %s %j", (dtype, bounds, expected) => {
  expect(listOf(runRange(dtype, bounds))).toEqual(expected);
});

test("Range is exact beyond 2^53", () => {
  const big = 2n ** 60n;
  expect([...runRange("int64", [big, big + 2n, 1n]).data]).toEqual([big, big + 1n]);
});

test("Range has a symbolic length, and a short one has values", () => {
  const model = buildModel({ x: ["n"] }, (g, { x }) => {
    const n = g.op("Size", [x]);
    return [g.op("Range", [n, 0, -1]), g.op("Range", [n, g.op("Add", [n, 2]), 1])];
  });
  expect(describeOutputs(model)).toEqual(["int64[n]", "int64[2]"]);
  expect(outputFacts(model)[1].values.map(String)).toEqual(["n", "n + 1"]);
});

test.each([[[0, 1, 0]], [[0, Infinity, 1]], [[0, Number.NaN, 1]]])("Range refuses %j", (bounds) => {
  expect(() => runRange("float32", bounds)).toThrow("has no end");
});
