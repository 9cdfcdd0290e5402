import { expect, test } from "vitest";
import { optimize } from "../../passes/optimize.ts";
import { inputOp } from "../../src/graph/op.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { localOp, put, rawModel } from "../support/nesting.js";
import { opCounts } from "../support/rules.js";

const typeOf = (dtype, dims) => ({ kind: "tensor", dtype, shape: dims.map((value) => ({ value })) });

test.each([
  ["keeps names and -1", "float32", ["rows", -1], ["rows", -1]],
  ["corrects a size, and no more", "float32", ["rows", 4], ["rows", 3]],
  ["corrects a size that the caller chooses", "float32", [1, 3], ["n", 3]],
  ["corrects the rank and the type", "int64", [], ["n", 3]],
])("an output's declaration: %s", (_, dtype, before, after) => {
  const source = rawModel({ x: ["n", 3] }, (m, x) => put(m, "neg", "Neg", x));
  source.outputs = [{ ...source.outputs[0], type: typeOf(dtype, before) }];
  expect(optimize(source).model.outputs[0].type).toEqual(typeOf("float32", after));
});

test("stored shapes are put right, except behind an opaque op", () => {
  const source = rawModel({ x: ["n"] }, (m, x) => put(m, "odd", localOp("Mystery"), put(m, "neg", "Neg", x)));
  for (const name of ["neg", "odd"]) source.outlet(source.findOutlet(name)).declared = { type: typeOf("float32", [1]) };
  const declaring = optimize(source).model.nodes.filter(({ outputs }) => outputs[0].declared);
  expect(declaring.map(({ name, outputs }) => [name, outputs[0].declared.type])).toEqual([
    ["neg", typeOf("float32", ["n"])],
    ["odd", typeOf("float32", [1])],
  ]);
});

test.each([
  ["n", { "local.Mystery": 1, Shape: 1 }],
  [1, {}],
])("a size stored behind an opaque op is folded only if the op's input is fixed: %s", (size, left) => {
  const source = rawModel({ x: [size] }, (m, x) => put(m, "shape", "Shape", put(m, "odd", localOp("Mystery"), x)));
  source.outlet(source.findOutlet("odd")).declared = { type: typeOf("float32", [1]) };
  expect(opCounts(optimize(source).model)).toEqual(left);
});

test("a default is folded only when frozen, and a note says so", () => {
  const source = rawModel({ x: [1], w: [1] }, (m, x, w) => put(m, "sum", "Add", x, put(m, "neg", "Neg", w)));
  source.findNode("w").op = inputOp({ weight: Weight.of(Tensor.from([2])) });
  const [kept, frozen] = [false, true].map((freezeInitializers) => optimize(source, { freezeInitializers }));
  expect(opCounts(kept.model)).toEqual({ Sub: 1 });
  expect(kept.report.notes).toEqual([expect.stringMatching(/"w".*--freeze-initializers/)]);
  expect([opCounts(frozen.model), frozen.report.notes]).toEqual([{ Add: 1 }, []]);
  expect([frozen.model.inputs.length, source.inputs.length]).toEqual([1, 2]);
});
