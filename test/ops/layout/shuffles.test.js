import { expect, test } from "vitest";
import { runOp } from "../../support/graphs.js";
import { counting, ints, listOf, runAsText } from "../literals.js";

test.each([
  ["DepthToSpace", [counting(1, 8, 1, 1)], { blocksize: 2 }, "[[[[0,2],[4,6]],[[1,3],[5,7]]]]"],
  ["DepthToSpace", [counting(1, 8, 1, 1)], { blocksize: 2, mode: "CRD" }, "[[[[0,1],[2,3]],[[4,5],[6,7]]]]"],
  ["SpaceToDepth", [counting(1, 1, 2, 4)], { blocksize: 2 }, "[[[[0,2]],[[1,3]],[[4,6]],[[5,7]]]]"],
  ["ReverseSequence", [counting(3, 2), ints([2, 3])], {}, "[[2,5],[0,3],[4,1]]"],
  ["ReverseSequence", [counting(2, 3), ints([0, 2])], { batch_axis: 0, time_axis: 1 }, "[[0,1,2],[4,3,5]]"],
])("%s case %#", (type, inputs, parameters, expected) => {
  expect(runAsText(type, inputs, parameters)).toBe(expected);
});

test("DepthToSpace undoes SpaceToDepth", () => {
  const x = counting(2, 2, 3, 6);
  const deep = runOp("SpaceToDepth", [x], { blocksize: 3 });
  expect(listOf(runOp("DepthToSpace", deep, { blocksize: 3 }, { opset: 7 })[0])).toEqual(listOf(x));
});

test.each([
  ["DepthToSpace", [counting(1, 6, 1, 1)], { blocksize: 2 }, "channels, 6, is not a multiple of 4"],
  ["SpaceToDepth", [counting(1, 1, 2, 2)], { blocksize: 0 }, "must be positive"],
  ["ReverseSequence", [counting(2, 1), ints([3])], {}, "sequence_lens has 3, but the input is 2 long"],
  ["ReverseSequence", [counting(2, 1), ints([1])], { time_axis: 1 }, "must be 0 and 1"],
])("%s refuses case %#", (type, inputs, parameters, message) => {
  expect(() => runOp(type, inputs, parameters)).toThrow(message);
});
