import { expect, test } from "vitest";
import { Fact } from "../../../src/graph/fact.ts";
import { runOp } from "../../support/graphs.js";
import { counting, inferred, ints, listOf, runAsText, sizeOfAxis, tensor } from "../literals.js";

test.each([
  ["Concat", [counting(2, 2), counting(2, 0), counting(2, 1)], { axis: -1 }, "[[0,1,0],[2,3,1]]"],
  ["Concat", [tensor(["a"]), tensor(["b", "c"])], { axis: 0 }, '["a","b","c"]'],
  ["Tile", [counting(2, 2), ints([1, 2])], {}, "[[0,1,0,1],[2,3,2,3]]"],
  ["Tile", [counting(1, 2), [2, 0]], {}, "[[],[]]"],
])("%s case %#", (type, inputs, parameters, expected) => {
  expect(runAsText(type, inputs, parameters)).toBe(expected);
});

test("Concat copies long rows", () => {
  const [a, b] = [counting(2, 40), counting(2, 33)];
  expect(listOf(runOp("Concat", [a, b], { axis: 1 })[0])).toEqual(listOf(a).map((row, i) => [...row, ...listOf(b)[i]]));
});

test("Concat adds sizes, and takes its rank from any input", () => {
  const inputs = { a: ["n", "p"], b: [2, 3], c: Fact.tensor("float32") };
  const build = (g, { a, b, c }) => [g.op("Concat", [a, b], { axis: 0 }), g.op("Concat", [c, b], { axis: 0 })];
  expect(inferred(inputs, build)).toEqual(["float32[n + 2, 3]", "float32[?, 3]"]);
});

test("sizes are followed through Shape, Gather and Concat", () => {
  const build = (g, { x }) => g.op("Tile", [x, g.op("Concat", [[2], sizeOfAxis(g, x, 0)], { axis: 0 })]);
  expect(inferred({ x: ["n", 3] }, build)).toEqual(["float32[2*n, 3*n]"]);
});

test.each([
  ["Concat", [counting(2, 2), counting(1, 3)], { axis: 0 }, "along axis 1, 2 meets 3"],
  ["Concat", [counting(2, 2), counting(2)], { axis: 0 }, "part 1 has 1 axes"],
  ["Tile", [counting(2, 2), [2]], {}, "must have 1 axes, not 2"],
  ["Tile", [counting(0), [-1]], {}, "size -1"],
])("%s refuses case %#", (type, inputs, parameters, message) => {
  expect(() => runOp(type, inputs, parameters)).toThrow(message);
});
