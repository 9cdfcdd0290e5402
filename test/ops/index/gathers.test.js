import { expect, test } from "vitest";
import { buildModel, runOp } from "../../support/graphs.js";
import { counting, ints, parsed, runAsText } from "../literals.js";

test.each([
  ["Gather", [3, 2], "[2,-3]", {}, "[[4,5],[0,1]]"],
  ["Gather", [2, 3], "[[2],[1]]", { axis: -1 }, "[[[2],[1]],[[5],[4]]]"],
  ["Gather", [2, 3], "-1", { axis: 1 }, "[2,5]"],
  ["Gather", [2, 0], "[]", { axis: 1 }, "[[],[]]"],
  ["GatherND", [2, 3], "[[1,-1],[0,1]]", {}, "[5,1]"],
  ["GatherND", [2, 2], "[1]", {}, "[2,3]"],
  ["GatherND", [2, 3], "[[[2],[0]],[[1],[1]]]", { batch_dims: 1 }, "[[2,0],[4,4]]"],
  ["GatherElements", [3, 3], "[[-1,0],[1,1]]", { axis: 1 }, "[[2,0],[4,4]]"],
  ["GatherElements", [2, 3], "[[1],[0],[1]]", {}, "[[3],[0],[3]]"],
])("%s of %j at %s with %j", (type, shape, indices, parameters, expected) => {
  expect(runAsText(type, [counting(...shape), parsed(indices)], parameters)).toBe(expected);
});

test.each([
  ["Gather", "[0,2]", {}, "index 2 is out of range for an axis of size 2"],
  ["Gather", "[1,-3]", {}, "index -3 is out of range"],
  ["GatherND", "[[0,3]]", {}, "index 3 is out of range for an axis of size 3"],
  ["GatherND", "[[0,0,0]]", {}, "too long for 2 axes"],
  ["GatherND", "[[0]]", { batch_dims: 1 }, "the batch is [2] in data, but [1] in indices"],
  ["GatherElements", "[[0,0,0,0]]", {}, "axis 1 is 4 in indices, but only 3 in data"],
  ["GatherElements", "[[2]]", {}, "index 2 is out of range"],
])("%s refuses %s with %j", (type, indices, parameters, message) => {
  expect(() => runOp(type, [counting(2, 3), parsed(indices)], parameters)).toThrow(message);
});

test("an index that would wrap in 32 bits is refused", () => {
  expect(() => runOp("Gather", [counting(2), ints([2 ** 32])])).toThrow("out of range");
});

test("constant indices are checked by analysis", () => {
  const gather = (shape) => buildModel({ x: shape }, (g, { x }) => g.op("Gather", [x, [0, 4]]));
  expect(() => gather([4])).toThrow("index 4 is out of range");
  const requirements = gather(["n"]).nodes.flatMap((node) => node.requirements);
  expect(requirements.map(({ left, right }) => `${left} <= ${right}`)).toContain("5 <= n");
});

test("analysis holds each part of a constant tuple against its own axis", () => {
  const gather = (tuples) => buildModel({ x: [2, 6] }, (g, { x }) => g.op("GatherND", [x, ints(tuples)])).analyse();
  expect(() =>
    gather([
      [1, 5],
      [-2, -6],
    ]),
  ).not.toThrow();
  expect(() =>
    gather([
      [0, 0],
      [2, 1],
    ]),
  ).toThrow("index 2 is out of range for an axis of size 2");
  expect(() => gather([[0, -7]])).toThrow("index -7 is out of range for an axis of size 6");
});
