import { expect, test } from "vitest";
import { runOp } from "../../support/graphs.js";
import { counting, ints, parsed, runAsText, tensor } from "../literals.js";

const floats = (text) => parsed(text, "float32");

test.each([
  ["Scatter", "[[1,0]]", "[[7,8]]", {}, 9, "[[0,8,2],[7,4,5]]"],
  ["ScatterElements", "[[-1,2]]", "[[7,8]]", { axis: -1 }, 13, "[[0,1,8],[3,4,5]]"],
  ["ScatterND", "[[-1]]", "[[7,8,9]]", {}, 11, "[[0,1,2],[7,8,9]]"],
  ["ScatterND", "[[1,1],[1,1]]", "[2,3]", { reduction: "mul" }, 16, "[[0,1,2],[3,24,5]]"],
])("%s at %s", (type, indices, updates, parameters, opset, expected) => {
  const data = counting(2, 3);
  expect(runAsText(type, [data, parsed(indices), floats(updates)], parameters, { opset })).toBe(expected);
  expect(data.data).toEqual(counting(2, 3).data);
});

test.each([
  ["add", "float32", 6],
  ["add", "int64", 6],
  ["mul", "int32", -30],
  ["max", "int64", 5],
  ["min", "int8", -2],
  ["min", "float16", -2],
])("ScatterElements reduces by %s in %s", (reduction, dtype, expected) => {
  const inputs = [tensor([3], dtype), [0, 0], tensor([5, -2], dtype)];
  expect(runAsText("ScatterElements", inputs, { reduction })).toBe(`[${expected}]`);
});

test.each([
  [undefined, "linear", "[[7,8,2],[9,6,5]]"],
  [[1, 0], "linear", "[[0,7,8],[9,6,5]]"],
  [[2, 4], "circular", "[[8,1,7],[3,9,6]]"],
])("TensorScatter at %j in %s mode", (starts, mode, expected) => {
  const inputs = [counting(2, 3), floats("[[7,8],[9,6]]"), starts];
  expect(runAsText("TensorScatter", inputs, { axis: 1, mode }, { opset: 24 })).toBe(expected);
});

test.each([
  ["ScatterElements", [ints([[2]]), counting(1, 1)], {}, 18, "index 2 is out of range"],
  ["ScatterElements", [ints([[0]]), counting(1, 2)], {}, 18, "updates must have the shape [1, 1], not [1, 2]"],
  ["ScatterElements", [ints([[0]]), counting(1, 1)], { reduction: "mean" }, 16, "it can be none, add, mul"],
  ["ScatterND", [ints([[0]]), counting(1, 2)], {}, 18, "updates must have the shape [1, 3]"],
  ["TensorScatter", [counting(2, 2), [2, 0]], { axis: 1 }, 24, "2 entries from index 2 do not fit a cache of 3"],
  ["TensorScatter", [counting(2, 3)], {}, 24, "batch axis"],
])("%s refuses case %#", (type, rest, parameters, opset, message) => {
  expect(() => runOp(type, [counting(2, 3), ...rest], parameters, { opset })).toThrow(message);
});
