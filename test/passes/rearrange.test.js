import { describe, expect, test } from "vitest";
import { LAYOUT_RULES, REARRANGING_RULES } from "../../passes/layout/index.ts";
import { Fact } from "../../src/graph/fact.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";
import { opCounts, rewritten } from "../support/rules.js";
import { seededTensor } from "../support/tensors.js";

const PASSES = [
  { name: "layout", rules: LAYOUT_RULES },
  { name: "rearrange", rules: REARRANGING_RULES },
];
const END = 2 ** 40;
const [NHWC, NCHW] = [
  [0, 2, 3, 1],
  [0, 3, 1, 2],
];

/** A step is a function of the graph and a value, and `chain` applies several in turn. */
const chain =
  (...steps) =>
  (g, x) =>
    steps.reduce((y, step) => step(g, y), x);
const op =
  (type, parameters, ...inputs) =>
  (g, x) =>
    g.op(type, [x, ...inputs], parameters);
const join =
  (type, parameters, ...steps) =>
  (g, x) =>
    g.op(
      type,
      steps.map((step) => step(g, x)),
      parameters,
    );
const same = (_, x) => x;
const reshape = (...shape) => op("Reshape", {}, shape);
const transpose = (...perm) => op("Transpose", { perm });
const slice = (axis, start, end, step = 1) =>
  op("Slice", { starts: [start], ends: [end], axes: [axis], steps: [step] });
const concat = (axis, ...steps) => join("Concat", { axis }, ...steps);
const split =
  (axis, sizes, step = same) =>
  (g, x) =>
    g.ops("Split", [x], { axis, split: sizes }, sizes.length).map((part) => step(g, part));
const fork =
  (...steps) =>
  (g, x) =>
    steps.map((step) => step(g, x));
const weight = (...shape) => seededTensor(shape, { seed: 7 });

/** A case is a name, the input, the steps, the ops that are left (by default, all), and the opset. */
function check(cases) {
  test.each(cases.map(([name, ...rest]) => [name, rest]))("%s", (_, [input, steps, left, opset]) => {
    const source = buildModel({ x: input }, (g, { x }) => chain(...steps)(g, x), { opset });
    const mayBeEmpty = !source.nodes.some(({ requirements }) => requirements.length > 0);
    const model = rewritten(source, PASSES, [{ n: 1 }, { n: 3 }, ...(mayBeEmpty ? [{ n: 0 }] : [])]);
    expect(opCounts(model)).toEqual(left ?? opCounts(source));
  });
}

describe("chains of views", () => {
  const pixels = (...perm) => [reshape(0, 2, 2, 2, 3, 3), transpose(...perm), reshape(0, 2, 6, 6)];
  const channels = (width) => [reshape(0, 2, 3, width), transpose(0, 2, 1, 3), reshape(0, 6, width)];
  check([
    ["a Transpose of 1s is a reshape", ["n", 1, 4], [transpose(0, 2, 1), reshape(0, 2, 2)], { Reshape: 1 }],
    ["a symbol is not taken for 1", ["n", 4], [transpose(1, 0)]],
    [
      "a Transpose between reshapes",
      ["n", 2, 3, 4],
      [reshape(-1, 3, 4), transpose(0, 2, 1), reshape(-1, 2, 4, 3)],
      { Transpose: 1 },
    ],
    [
      "two shuffles cancel",
      ["n", 6, 2],
      [...channels(2), reshape(0, 3, 2, 2), transpose(0, 2, 1, 3), reshape(0, 6, 2)],
      { Identity: 1 },
    ],
    ["factors that cut across each other stay", [2, 3], [transpose(1, 0), reshape(2, 3), transpose(1, 0)]],
    ["DepthToSpace by depth first", ["n", 8, 3, 3], pixels(0, 3, 4, 1, 5, 2), { DepthToSpace: 1 }],
    ["DepthToSpace by columns first", ["n", 8, 3, 3], pixels(0, 1, 4, 2, 5, 3), { DepthToSpace: 1 }],
    ["blocks in another order stay", ["n", 8, 3, 3], pixels(0, 1, 4, 3, 5, 2)],
    [
      "SpaceToDepth",
      ["n", 3, 4, 4],
      [reshape(0, 3, 2, 2, 2, 2), transpose(0, 3, 5, 1, 2, 4), reshape(0, 12, 2, 2)],
      { SpaceToDepth: 1 },
    ],
    ["a channel shuffle is a Gather", ["n", 6, 16], channels(16), { Gather: 1 }],
    [
      "repeated heads are a Gather",
      ["n", 2, 16],
      [op("Unsqueeze", { axes: [2] }), op("Expand", {}, [3, 1]), reshape(0, 6, 16)],
      { Gather: 1 },
    ],
    [
      "repeats of another axis are not",
      ["n", 2, 16],
      [op("Unsqueeze", { axes: [3] }), op("Expand", {}, [3]), reshape(0, 6, 16)],
    ],
    ["no Gather takes short runs", ["n", 6, 2], channels(2)],
  ]);
});

describe("regions", () => {
  const image = ["n", 2, 3, 4];
  const between = (...steps) => [transpose(...NHWC), ...steps, transpose(...NCHW)];
  const residual = join("Add", {}, same, chain(...between(op("Neg"))));
  const pool = chain(transpose(...NCHW), op("MaxPool", { kernel_shape: [1, 1] }), transpose(...NHWC));
  const [scale, zero] = [Tensor.from([0.1, 0.2]), Tensor.from([0, 1], [2], "uint8")];
  const quantised = ["QuantizeLinear", "DequantizeLinear"].map((type) => op(type, { axis: 3 }, scale, zero));
  const rows = (...steps) => [reshape(-1, 4), ...steps, reshape(-1, 2, 3, 4)];
  check([
    ["a bias and a fork", image, between(op("Add", {}, weight(2)), residual), { Add: 2, Neg: 1 }],
    [
      "a join around an op with a fixed layout",
      image,
      between(op("Relu"), join("Add", {}, same, pool)),
      { Relu: 1, MaxPool: 1, Add: 1 },
    ],
    [
      "ops with axes",
      image,
      between(op("Pad", {}, [0, 1, 0, 0, 0, 0, 2, 0]), slice(1, 1, 3), op("Softmax"), concat(3, same, same)),
      { Pad: 1, Slice: 1, Softmax: 1, Concat: 1 },
    ],
    ["a Resize", image, between(op("Resize", {}, undefined, Tensor.from([1, 2, 3, 1]))), { Resize: 1 }],
    ["but not of the channels", image, between(op("Resize", {}, undefined, Tensor.from([1, 1, 2, 2])))],
    [
      "a reduction swallows a Transpose",
      image,
      [transpose(...NHWC), op("ReduceMax", { axes: [1, 2], keepdims: 0 })],
      { ReduceMax: 1 },
    ],
    ["quantisation by channel", image, between(...quantised), { QuantizeLinear: 1, DequantizeLinear: 1 }],
    ["an old Softmax spans the later axes", image, between(op("Softmax", { axis: 2 })), undefined, 11],
    ["a normalisation needs its axis last", image, between(op("LayerNormalization", {}, weight(2)))],
    ["a MatMul needs no matrix", image, rows(op("MatMul", {}, weight(4, 4)), op("Relu")), { MatMul: 1, Relu: 1 }],
    ["nor does a Gemm", image, rows(op("Gemm", { transB: 1 }, weight(4, 4))), { MatMul: 1 }],
    ["a Softmax along regrouped axes does", image, rows(op("Softmax", { axis: 0 }))],
  ]);
});

describe("ops that absorb a view", () => {
  const [swap, neg] = [transpose(0, 2, 1), op("Neg")];
  const most = (keepdims) => op("ReduceMax", { axes: [1], keepdims });
  const widen = op("Expand", {}, [1, 3]);
  check([
    ["keepdims", ["n", 3, 2], [most(1), op("Squeeze", { axes: [1] })], { ReduceMax: 1 }],
    ["but not at another axis", ["n", 3, 2], [most(0), op("Unsqueeze", { axes: [2] })]],
    ["a global pool", ["n", 3, 2, 2], [op("GlobalAveragePool"), op("Flatten")], { ReduceMean: 1 }],
    ["a Gemm flag", ["n", 3], [join("MatMul", {}, transpose(1, 0), same)], { Gemm: 1 }],
    ["but not of integers", Fact.tensor("int32", ["n", 3]), [join("MatMul", {}, transpose(1, 0), same)]],
    ["swapped operands", ["n", 3, 3], [join("MatMul", {}, swap, chain(neg, swap)), swap], { MatMul: 1, Neg: 1 }],
    [
      "an equation",
      ["n", 3, 3],
      [join("Einsum", { equation: "bij,bjk->bik" }, swap, same), transpose(1, 2, 0)],
      { Einsum: 1 },
    ],
    ["a broadcast", ["n", 3], [join("Sub", {}, same, chain(most(1), widen))], { Sub: 1, ReduceMax: 1 }],
    ["but not one that only the Expand makes", ["n", 1], [join("Sub", {}, same, widen)]],
    ["a leading 1", [3], [op("Unsqueeze", { axes: [0] }), op("Add", {}, weight(2, 3))], { Add: 1 }],
  ]);
});

describe("parts", () => {
  const pick = (index) => op("Gather", { axis: 1 }, index);
  const squeeze = op("Squeeze", { axes: [0] });
  const doubled = concat(1, same, op("Neg"));
  check([
    [
      "copies",
      ["n", 2],
      [slice(0, 0, END), op("Pad", {}, [0, 0, 0, 0]), op("Tile", {}, [1, 1]), pick([0, 1])],
      { Identity: 1 },
    ],
    ["a reversal is none", ["n", 2], [slice(0, -1, -END, -1), pick([1, 0])]],
    ["nor is a shift", ["n", 2], [op("Pad", {}, [0, 1, 0, -1])]],
    [
      "Slices of Slices",
      ["n", 9],
      [slice(1, 1, -1, 2), slice(0, 1, END), slice(-1, 1, 3), slice(0, 1, 5)],
      { Slice: 1 },
    ],
    ["but not from both ends of a symbol", ["n", 2], [slice(0, 0, -1), slice(0, -2, END)]],
    ["nested Concats", ["n", 2], [concat(1, doubled, same, slice(1, 0, 0))], { Concat: 1, Neg: 1 }],
    ["but not along two axes", [2, 2], [concat(0, doubled, concat(1, same, same))]],
    ["adjacent Slices", ["n", 6], [concat(1, slice(1, 1, 3), slice(1, 3, 5))], { Slice: 1 }],
    ["a Split of a Concat", ["n", 2], [doubled, split(1, [2, 2])], { Neg: 1, Identity: 1 }],
    ["a Slice across the seam stays", ["n", 2], [doubled, slice(1, 1, 3)]],
    ["a roll", ["n", 5, 16], [concat(1, slice(1, 2, END), slice(1, 0, 2))], { Gather: 1 }],
    ["a roll of short runs", ["n", 5], [concat(1, slice(1, 2, END), slice(1, 0, 2))], { Split: 1, Concat: 1 }],
    ["Slices that overlap stay", ["n", 5], [fork(slice(1, 0, 3), slice(1, 2, 5))]],
    ["the last entry", ["n", 2], [slice(0, -1, END), squeeze], { Gather: 1 }],
    ["an index that gains an axis", ["n", 2], [pick(1), op("Unsqueeze", { axes: [1] })], { Gather: 1 }],
    ["heads", ["n", 12], [split(1, [4, 4, 4], reshape(0, 2, 2))], { Reshape: 1, Split: 1 }],
    [
      "query, key and value",
      ["n", 5, 24],
      [reshape(0, 5, 3, 2, 4), transpose(2, 0, 3, 1, 4), split(0, [1, 1, 1], squeeze)],
      { Reshape: 1, Transpose: 1, Split: 1 },
    ],
    ["sibling Gathers", ["n", 3, 2], [fork(pick(2), pick(0), pick(1))], { Reshape: 1, Split: 1 }],
  ]);
});
