import { expect, test } from "vitest";
import { runOp } from "../../support/graphs.js";
import { counting, ints, runAsText, tensor } from "../literals.js";

test.each([
  ["OneHot", [ints([-1, 0, 3]), ints(3), tensor([5, 7])], {}, "[[5,5,7],[7,5,5],[5,5,5]]"],
  ["OneHot", [tensor([1.9, 0, -3]), tensor([2.5]), ints([0, 1])], { axis: 0 }, "[[0,1,0],[1,0,0]]"],
  ["EyeLike", [counting(2, 3)], { k: 1 }, "[[0,1,0],[0,0,1]]"],
  ["EyeLike", [counting(3, 1)], { k: -1, dtype: 7 }, "[[0],[1],[0]]"],
  ["Trilu", [counting(2, 2, 2)], {}, "[[[0,1],[0,3]],[[4,5],[0,7]]]"],
  ["Trilu", [counting(3, 2), ints(-1)], { upper: 0 }, "[[0,0],[2,0],[4,5]]"],
  ["Trilu", [counting(2, 2), ints(9)], {}, "[[0,0],[0,0]]"],
  ["Trilu", [counting(2, 0)], {}, "[[],[]]"],
])("%s case %#", (type, inputs, parameters, expected) => {
  expect(runAsText(type, inputs, parameters)).toBe(expected);
});

test.each([
  ["OneHot", [ints([0]), ints(2), tensor([1])], "values has 1 elements, but must have 2"],
  ["OneHot", [ints([0]), ints(-2), tensor([0, 1])], "size -2"],
  ["EyeLike", [counting(2)], "must have 2 axes"],
  ["Trilu", [counting(2)], "at least 2 axes"],
])("%s refuses case %#", (type, inputs, message) => {
  expect(() => runOp(type, inputs)).toThrow(message);
});
