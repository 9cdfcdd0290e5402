import { expect, test, vi } from "vitest";
import { Fact } from "../../../src/graph/fact.ts";
import { Weight } from "../../../src/tensor/weight.ts";
import { buildModel, runOp } from "../../support/graphs.js";
import { counting, inferred, ints, listOf, outputFacts, tensor } from "../literals.js";

test.each([
  ["Constant", [], { value: ints([[4]]) }, "int64[1, 1]", [[4]]],
  ["Constant", [], { sparse_value: tensor([0, 2]) }, "float32[2]", [0, 2]],
  ["Constant", [], { value_int: 3 }, "int64[]", 3],
  ["Constant", [], { value_ints: [] }, "int64[0]", []],
  ["Constant", [], { value_float: 0.5 }, "float32[]", 0.5],
  ["Constant", [], { value_floats: [1] }, "float32[1]", [1]],
  ["Constant", [], { value_string: "a" }, "string[]", "a"],
  ["Constant", [], { value_strings: ["a", "b"] }, "string[2]", ["a", "b"]],
  ["ConstantOfShape", [ints([1, 2])], { value: ints([7]) }, "int64[1, 2]", [[7, 7]]],
  ["ConstantOfShape", [[]], {}, "float32[]", 0],
  ["Shape", [counting(2, 0, 4)], {}, "int64[3]", [2, 0, 4]],
  ["Shape", [counting(2, 3, 4)], { start: -9, end: -1 }, "int64[2]", [2, 3]],
  ["Shape", [counting(2, 3, 4)], { start: 2, end: 1 }, "int64[0]", []],
  ["Size", [counting(2, 3)], {}, "int64[]", 6],
])("%s case %#", (type, inputs, parameters, described, expected) => {
  const [y] = runOp(type, inputs, parameters);
  expect([String(y), listOf(y)]).toEqual([described, expected]);
});

test("analysis reads no weight for Constant, Shape or Size", () => {
  const read = vi.fn();
  const model = buildModel({}, (g) => {
    const weight = g.op("Constant", [], { value: Weight.ofBytes("float32", [2, 5], read) });
    return [g.op("Shape", [weight]), g.op("Size", [weight])];
  });
  expect(outputFacts(model).map(Fact.valuesOf)).toEqual([[2, 5], [10]]);
  expect(read).not.toHaveBeenCalled();
});

test("ConstantOfShape follows sizes, and Shape has a rank where its input has none", () => {
  const build = (g, { x, y }) => [g.op("ConstantOfShape", [g.op("Shape", [x])]), g.op("Shape", [y])];
  expect(inferred({ x: ["n", 2], y: Fact.tensor("float32") }, build)).toEqual(["float32[n, 2]", "int64[?]"]);
});

test.each([
  ["Constant", [], {}, "exactly one value attribute, not 0"],
  ["ConstantOfShape", [[2]], { value: tensor([1, 2]) }, "one element, not 2"],
  ["ConstantOfShape", [ints([-2])], {}, "size -2"],
])("%s refuses case %#", (type, inputs, parameters, message) => {
  expect(() => runOp(type, inputs, parameters)).toThrow(message);
});
