import { describe, expect, test } from "vitest";
import { foldConstants } from "../../passes/fold/constants.ts";
import { optimize } from "../../passes/optimize.ts";
import { Fact } from "../../src/graph/fact.ts";
import { DTYPES } from "../../src/tensor/dtype.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { buildModel } from "../support/graphs.js";
import { CONDITION, put, putIf, rawModel } from "../support/nesting.js";
import { opCounts, rewritten } from "../support/rules.js";
import { seededTensor } from "../support/tensors.js";

const large = (dtype) => seededTensor([72, 72], { dtype });
const left = (build, policy) =>
  opCounts(rewritten(buildModel({ x: ["n", 72] }, build), [foldConstants(policy)], [{ n: 2 }]));
/** For models that cannot be run, or only slowly. */
const leftUnrun = (build) => opCounts(optimize(buildModel({}, build)).model);

const dequantised = (weight) => (g) => g.op("Transpose", [g.op("DequantizeLinear", [weight, Tensor.scalar(0.5)])]);
const cast = (from, to) => (g) => g.op("Cast", [large(from)], { to: DTYPES[to].code });
const widened = (g) => g.op("Relu", [g.op("MatMul", [seededTensor([72, 2]), seededTensor([2, 72])])]);
const withWeight = (build) => (g, inputs) => build(g, g.constant(large()), inputs);

test.each([
  ["a size that is fixed", (g, { x }) => g.op("Gather", [g.op("Shape", [x]), 1])],
  ["a chain on a large weight", (g) => g.op("Neg", [g.op("Transpose", [large()])])],
  ["a product", (g) => g.op("MatMul", [large(), large()])],
  ["a large step towards a small result", (g) => g.op("MatMul", [widened(g), seededTensor([72, 3])])],
  ["a narrowing Cast", cast("float32", "float16")],
  ["a small fill", (g) => g.op("ConstantOfShape", [[4, 4]])],
  [
    "a size that data decides",
    (g) => g.op("NonMaxSuppression", [seededTensor([1, 5, 4]), seededTensor([1, 1, 5]), [3]]),
  ],
  ["each output of a Split", (g) => g.ops("Split", [large()], { num_outputs: 2 }, 2)],
  [
    "the Slices that share out a weight",
    withWeight((g, w) => [0, 24, 48].map((i) => g.op("Slice", [w, [i], [i + 24]]))),
  ],
])("folds %s", (_, build) => {
  expect(left(build)).toEqual({});
});

describe("the file does not grow by", () => {
  test.each([
    ["a large fill", (g) => g.op("ConstantOfShape", [[72, 72]]), { ConstantOfShape: 1 }],
    ["a broadcast", (g) => g.op("Add", [seededTensor([72, 1]), seededTensor([72])]), { Add: 1 }],
    ["a large step that an input meets", (g, { x }) => g.op("MatMul", [x, widened(g)]), { MatMul: 2, Relu: 1 }],
    [
      "a large step that is also an output",
      (g) => [widened(g)].flatMap((y) => [y, g.op("ReduceSum", [y])]),
      { MatMul: 1, Relu: 1, ReduceSum: 1 },
    ],
    ["a widening Cast", cast("float16", "float32"), { Cast: 1 }],
    ["dequantised weights", dequantised(large("int8")), { DequantizeLinear: 1, Transpose: 1 }],
    ["even tiny ones", dequantised(seededTensor([2, 2], { dtype: "int8" })), { DequantizeLinear: 1, Transpose: 1 }],
    ["a second copy", withWeight((g, w, { x }) => [g.op("Neg", [w]), g.op("MatMul", [x, w])]), { Neg: 1, MatMul: 1 }],
    ["two versions", withWeight((g, w) => [g.op("Neg", [w]), g.op("Abs", [w])]), { Neg: 1, Abs: 1 }],
  ])("%s", (_, build, counts) => {
    expect(left(build)).toEqual(counts);
  });

  test("a copy in each branch", () => {
    const neg = (body, w) => put(body, "neg", "Neg", w);
    const source = rawModel({ c: CONDITION }, (m, c) => putIf(m, c, [m.addConstant("w", large())], neg, neg));
    expect(opCounts(optimize(source, { passes: [foldConstants()] }).model)).toEqual({ If: 1, Neg: 2 });
  });
});

test("a policy lets some ops grow, and keeps views", () => {
  const policy = { mayGrow: ["DequantizeLinear", "Cast"], keepViews: true };
  expect(left(dequantised(large("int8")), policy)).toEqual({ Transpose: 1 });
  expect(left(cast("float16", "float32"), policy)).toEqual({});
});

test("a large weight is not read until its fold is", () => {
  let reads = 0;
  const weight = Weight.ofRecipe("float32", [72, 72], () => ++reads && large());
  const source = buildModel({}, (g) => g.op("Neg", [g.op("Transpose", [weight])]));
  const { model } = optimize(source, { passes: [foldConstants()] });
  expect(reads).toBe(0);
  expect(model.fact(model.outputs[0].outlet).constant.tensor().get(0, 1)).toBe(-large().get(1, 0));
});

test("a long chain neither recurses nor computes a value again for each reader", () => {
  const row = seededTensor([4100]);
  expect(left((g) => range(200).reduce((y) => g.op("Max", [y, y]), g.constant(row)))).toEqual({});
  expect(left((g) => range(3000).reduce((y) => g.op("Transpose", [y]), g.constant(row)))).toEqual({});
});

test("what would fail, take long or be random stays", () => {
  const withZeros = () => seededTensor([72, 72], { dtype: "int64" });
  expect(leftUnrun((g) => g.op("Div", [withZeros(), withZeros()]))).toEqual({ Div: 1 });
  const square = () => Tensor.zeros([512, 512]);
  expect(leftUnrun((g) => g.op("MatMul", [square(), square()]))).toEqual({ MatMul: 1 });
  expect(leftUnrun((g) => g.op("RandomUniformLike", [Tensor.zeros([2])]))).toEqual({ RandomUniformLike: 1 });
});

test("a Constant becomes an initializer, unless it is sparse", () => {
  const sparse = { values: { weight: Weight.of(Tensor.from([7])) }, indices: { weight: Weight.of(Tensor.from([1n])) } };
  const value = { weight: Weight.of(Tensor.from([0, 7])), sparse };
  const source = buildModel({}, (g) => {
    const dense = g.op("Constant", [], { value_ints: [1, 2] });
    const attributes = new Map([["sparse_value", { kind: "sparse_tensor", value }]]);
    return [dense, ...g.add({ ...g.node(dense.node).op, attributes }, [])];
  });
  const model = rewritten(source);
  expect(model.outputs.map(({ outlet }) => model.node(outlet.node).op.type)).toEqual(["Initializer", "Constant"]);
  expect(Fact.valuesOf(model.fact(model.outputs[0].outlet))).toEqual([1, 2]);
});

test("a known fill that is too large to store becomes a scalar", () => {
  const source = buildModel({ x: [24, 24] }, (g, { x }) => g.op("Max", [x, g.op("ConstantOfShape", [[24, 24]])]));
  expect(opCounts(rewritten(source))).toEqual({ Max: 1 });
});
