import { expect, test } from "vitest";
import { Fact } from "../../../src/graph/fact.ts";
import { runOp } from "../../support/graphs.js";
import { counting, inferred, ints, listOf, runAsText, tensor } from "../literals.js";

test.each([
  ["constant", [1, 2], [0, 1, 2, 3, 0, 0]],
  ["constant", [-1, 1], [2, 3, 0]],
  ["constant", [-4, 3], [0, 0]],
  ["constant", [3, -4], [0, 0]],
  ["edge", [2, -1], [1, 1, 1, 2]],
  ["reflect", [2, 5], [3, 2, 1, 2, 3, 2, 1, 2, 3, 2]],
  ["reflect", [-1, 1], [2, 3, 2]],
  ["reflect", [-2, 2], [3, 3, 3]],
  ["wrap", [4, 1], [3, 1, 2, 3, 1, 2, 3, 1]],
  ["wrap", [-1, 1], [2, 3, 2]],
])("Pad in %s mode by %j", (mode, pads, expected) => {
  expect(listOf(runOp("Pad", [tensor([1, 2, 3]), pads], { mode })[0])).toEqual(expected);
});

test.each([
  [[counting(1, 2)], { pads: [1, 0, 0, 1], value: 7 }, 7, "[[7,7,7],[0,1,7]]"],
  [[counting(2, 2), ints([1, 0]), tensor(9), ints([-1])], {}, 18, "[[9,0,1],[9,2,3]]"],
  [[counting(0), [1, 1], 5], {}, 11, "[5,5]"],
  [[tensor(["a"]), [0, 1]], {}, 13, '["a",""]'],
])("Pad's fill and axes, case %#", (inputs, parameters, opset, expected) => {
  expect(runAsText("Pad", inputs, parameters, { opset })).toBe(expected);
});

test("pads from data leave the other axes alone", () => {
  const inputs = { x: ["n", "m"], pads: Fact.tensor("int64", [2]) };
  const build = (g, { x, pads }) => [g.op("Pad", [x, pads], { axes: [1] }), g.op("Pad", [x, [1, 0, 2, -1]])];
  expect(inferred(inputs, build)).toEqual(["float32[n, #]", "float32[n + 3, m - 1]"]);
});

test.each([
  [[1, 1, 1], {}, 21, "pads has 3 entries"],
  [[-2, -1], {}, 21, "size -1"],
  [[-2, 1], { mode: "edge" }, 21, "no entries to pad with"],
  [[1, 1], { mode: "mirror" }, 18, "it can be constant, reflect, edge"],
])("Pad refuses %j with %j", (pads, parameters, opset, message) => {
  expect(() => runOp("Pad", [counting(2), pads], parameters, { opset })).toThrow(message);
});

test.each([
  [[2], "[1,2]"],
  [[8], "[0,0,1,2,3,4,0,0]"],
  [[0], "[]"],
])("CenterCropPad to %j", (shape, expected) => {
  expect(runAsText("CenterCropPad", [counting(5), shape])).toBe(expected);
});

test("CenterCropPad works on the axes that it names", () => {
  expect(runAsText("CenterCropPad", [counting(2, 3), ints([1, 3])], { axes: [-1, 0] })).toBe("[[1],[4],[0]]");
});
