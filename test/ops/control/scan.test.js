import { expect, test } from "vitest";
import { runOp } from "../../support/graphs.js";
import { counting, inferred, ints, runAsText, tensor } from "../literals.js";
import { body } from "./bodies.js";

const runningSum = (parameters, opset) => ({
  body: body(2, (g, [sum, x]) => new Array(2).fill(g.op("Add", [sum, x])), { opset }),
  num_scan_inputs: 1,
  ...parameters,
});

test.each([
  [{}, "[2,4] [[0,1],[2,4]]"],
  [{ scan_input_directions: [1] }, "[2,4] [[2,3],[2,4]]"],
  [{ scan_output_directions: [1] }, "[2,4] [[2,4],[0,1]]"],
  [{ scan_input_axes: [-1], scan_output_axes: [-1] }, "[1,5] [[0,1],[2,5]]"],
])("a running sum with %j", (parameters, expected) => {
  expect(runAsText("Scan", [tensor([0, 0]), counting(2, 2)], runningSum(parameters), { outputs: 2 })).toBe(expected);
});

test.each([
  [undefined, {}, "[3,13] [[0,1,3],[4,8,13]]"],
  [ints([2, 0]), { directions: [1] }, "[1,1] [[1,1,0],[0,0,0]]"],
])("opset 8 scans each row of a batch, case %#", (lengths, parameters, expected) => {
  const inputs = [lengths, counting(2), counting(2, 3)];
  expect(runAsText("Scan", inputs, runningSum(parameters, 8), { opset: 8, outputs: 2 })).toBe(expected);
});

test("empty inputs keep their other sizes", () => {
  const plain = runOp("Scan", [counting(3), counting(0, 3)], runningSum({ scan_output_axes: [1] }), { outputs: 2 });
  expect(plain.map(String)).toEqual(["float32[3]", "float32[3, 0]"]);
  const batch = runOp("Scan", [undefined, counting(0), counting(0, 3)], runningSum({}, 8), { opset: 8, outputs: 2 });
  expect(batch.map(String)).toEqual(["float32[0]", "float32[0, 3]"]);
});

test("sizes are symbolic", () => {
  const build = (g, { sum, x }) => g.ops("Scan", [sum, x], runningSum(), 2);
  expect(inferred({ sum: ["c"], x: ["t", "c"] }, build)).toEqual(["float32[c]", "float32[t, c]"]);
});

test.each([
  [{ num_scan_inputs: 2 }, "differ in length: 2 meets 3"],
  [{ num_scan_inputs: 3 }, "num_scan_inputs is 3"],
  [{ scan_input_axes: [0, 0] }, "has 2 entries, but needs 1"],
  [{ scan_output_directions: [2] }, "must be 0 or 1"],
])("it refuses %j", (parameters, message) => {
  expect(() => runOp("Scan", [counting(2), counting(3, 2)], runningSum(parameters), { outputs: 2 })).toThrow(message);
});
