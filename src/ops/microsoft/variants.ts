/** Standard ops in another spelling: forms from before ONNX had them, and forms with the channels last. */

import type { OutletId } from "../../graph/ids.ts";
import { range } from "../../tensor/shape.ts";
import { axisSize, shapeOf } from "../attention/heads.ts";
import { batchAxes, leadingAxes } from "../axes.ts";
import { castTo } from "../elementwise/operands.ts";
import { positive } from "../normalise/composed.ts";
import {
  type Attributes,
  CONV,
  type Composition,
  checkCount,
  checkVectors,
  microsoft,
  onChannelsFirst,
  oneOf,
  plus,
  signed,
  widened,
  written,
} from "./domain.ts";

const NUMBERS = "float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64";
const ANY = { T: `${NUMBERS} bool string` };

const expandDims: Composition = (op, g, x, axis) => {
  checkCount(op, "axis", 1);
  return [g.op("Unsqueeze", [x, g.op("Reshape", [castTo(g, axis, "int64"), [1]])])];
};

/** The pads may be a matrix of one row, and the value a vector of one entry. */
const pad: Composition = (op, g, x, pads, value) => {
  const mode = op.choice("mode", ["constant", "reflect", "edge"]);
  return [g.op("Pad", [x, g.op("Reshape", [pads, [-1]]), value && g.op("Reshape", [value, []])], { mode })];
};

/** Gives the distinct values in the order in which they first come, each element's place among them, and their counts. */
const unique: Composition = (op, g, x) => {
  op.shape(0, 1);
  const [values, , places, counts] = g.ops("Unique", [x], { sorted: 0 }, 4);
  return [values, places, counts];
};

const gridSample: Composition = (op, g, x, grid) => {
  const mode = { bilinear: "linear", nearest: "nearest", bicubic: "cubic" }[
    op.choice("mode", ["bilinear", "nearest", "bicubic"])
  ];
  return [
    g.op("GridSample", [x, grid], {
      mode,
      padding_mode: op.string("padding_mode"),
      align_corners: op.int("align_corners"),
    }),
  ];
};

/** Windows of `size` entries along an axis, `step` apart, as a new last axis. This is PyTorch's `unfold`. */
const unfold: Composition = (op, g, x) => {
  const rank = op.rank(0);
  const axis = op.axis(op.int("dim"), rank);
  const size = positive(op, "size");
  op.atMost(size, op.shape(0)[axis], (_, has) => `size is ${size}, but the axis has ${has} entries`);
  const end = g.op("Squeeze", [g.op("Sub", [axisSize(g, x, axis), size - 1])]);
  const starts = g.op("Unsqueeze", [g.op("Range", [0, end, positive(op, "step")]), [1]]);
  const windows = g.op("Gather", [x, g.op("Add", [starts, range(size)])], { axis });
  return [g.op("Transpose", [windows], { perm: [...range(rank + 1).toSpliced(axis + 1, 1), axis + 1] })];
};

const { pads: _, ...UNPADDED } = CONV;
const TRANSPOSED_CONV: Attributes = { ...UNPADDED, output_padding: "ints" };

/** The pads of a transposed convolution crop its result. */
const dynamicConvTranspose: Composition = (op, g, x, w, pads, bias) => {
  const whole = g.op("ConvTranspose", [x, w, bias], written(op, TRANSPOSED_CONV));
  if (!pads || op.string("auto_pad").startsWith("SAME")) return [whole];
  return [g.op("Pad", [whole, g.op("Neg", [pads])], { axes: range(op.rank(0)).slice(2) })];
};

const quantisedConv: Composition = (op, g, x, ...rest) => {
  const convolve = (image: OutletId) => g.op("QLinearConv", [image, ...rest], written(op, CONV));
  return [op.flag("channels_last") ? onChannelsFirst(g, x, convolve) : convolve(x)];
};

/** The weights have their channels last too. */
const channelsLastConv: Composition = (op, g, x, w, bias) => {
  const filters = g.op("Transpose", [w], { perm: [0, op.rank(1) - 1, ...range(op.rank(1)).slice(1, -1)] });
  return [onChannelsFirst(g, x, (image) => g.op("Conv", [image, filters, bias], written(op, CONV)))];
};

const POOL: Attributes = {
  auto_pad: ["string", "NOTSET"],
  ceil_mode: ["int", 0],
  dilations: "ints",
  kernel_shape: "ints!",
  pads: "ints",
  strides: "ints",
};

/** GroupNormalization, with a SiLU behind it if `activation` is 1. */
const groupNormalise: Composition = (op, g, x, gamma, beta) => {
  const settings = { num_groups: op.int("groups"), epsilon: op.float("epsilon") };
  const affine = [gamma, beta].map((vector) => g.op("CastLike", [vector, x]));
  const normalise = (image: OutletId) => g.op("GroupNormalization", [image, ...affine], settings);
  const y = op.flag("channels_last") ? onChannelsFirst(g, x, normalise) : normalise(x);
  return [oneOf(op, "activation", [0, 1]) === 1 ? g.op("Swish", [y]) : y];
};

/** The same on x + skip + bias, which is the second output. The skip may have one value for each image and channel. */
const skipGroupNormalise: Composition = (op, g, x, gamma, beta, skip, bias) => {
  oneOf(op, "channels_last", [1]);
  const shape = op.shape(0, 4);
  checkVectors(op, shape[3], "bias");
  const addend = op.rank("skip") === 2 ? g.op("Unsqueeze", [skip, [1, 2]]) : skip;
  op.broadcastTo(shapeOf(g, addend), shape);
  const sum = plus(g, g.op("Add", [x, addend]), bias);
  return [...groupNormalise(op, g, sum, gamma, beta), sum];
};

const GROUPS: Attributes = {
  groups: "int!",
  activation: "int!",
  epsilon: ["float", Math.fround(1e-5)],
  channels_last: ["int", 1],
};

/**
 * softmax(data + bias) over all the axes from `axis` on. The bias has fewer such rows than the data. Each serves a run
 * of rows with `is_inner_broadcast`, and otherwise they repeat in turn.
 */
const biasSoftmax: Composition = (op, g, x, bias) => {
  const axis = op.axis(op.int("axis"), op.rank(0));
  const rows = g.op("Flatten", [x], { axis });
  const width = axisSize(g, rows, 1);
  const biases = g.op("Reshape", [bias, g.op("Concat", [[-1], width], { axis: 0 })]);
  const isInner = op.flag("is_inner_broadcast");
  const leading = isInner ? [axisSize(g, biases, 0), [-1]] : [[-1], axisSize(g, biases, 0)];
  const runs = g.op("Reshape", [rows, g.op("Concat", [...leading, width], { axis: 0 })]);
  const sum = g.op("Add", [runs, g.op("Unsqueeze", [biases, [isInner ? 1 : 0]])]);
  return [g.op("Reshape", [g.op("Softmax", [sum]), g.op("Shape", [x])])];
};

export const standardVariants = microsoft([
  { type: "ExpandDims", ...signed("X:T axis:int32", "Y:T", {}, ANY), compose: expandDims },
  {
    type: "GatherND",
    ...signed("data:T indices:I", "output:T", {}, { ...ANY, I: "int32 int64" }),
    compose: (_, g, x, indices) => [g.op("GatherND", [x, castTo(g, indices, "int64")])],
  },
  { type: "Pad", ...signed("data:T pads:int64 value:T?", "output:T", { mode: ["string", "constant"] }), compose: pad },
  {
    type: "Range",
    ...signed("start:T limit:T delta:T?", "Y:T", {}, { T: "float32 float64 int16 int32 int64" }),
    compose(_, g, ...inputs) {
      const [start, limit, delta] = inputs.map((x) => x && g.op("Reshape", [x, []]));
      return [g.op("Range", [start, limit, delta ?? 1])];
    },
  },
  {
    type: "Trilu",
    ...signed("X:T k:int64?", "Y:T", { upper: ["int", 1] }, { T: `${NUMBERS} bool` }),
    compose: (op, g, x, k) => [g.op("Trilu", [x, k && g.op("Reshape", [k, []])], { upper: op.int("upper") })],
  },
  { type: "Unique", ...signed("x:T", "y:T idx:int64 counts:int64", {}, ANY), compose: unique },
  {
    type: "GridSample",
    ...signed("X:T Grid:T", "Y:T", {
      mode: ["string", "bilinear"],
      padding_mode: ["string", "zeros"],
      align_corners: ["int", 0],
    }),
    compose: gridSample,
  },
  {
    type: "UnfoldTensor",
    ...signed("input:T", "output:T", { dim: ["int", -1], size: "int!", step: ["int", 1] }, ANY),
    compose: unfold,
  },
  {
    type: "MatMulInteger16",
    ...signed("A:A B:B", "Y:Y", {}, { A: "int16 uint16", B: "int16 uint16", Y: "int32 uint32" }),
    compose(op, g, ...operands) {
      const dtype = op.dtype(0) === "uint16" && op.dtype(1) === "uint16" ? "uint32" : "int32";
      return [
        g.op(
          "MatMul",
          operands.map((x) => castTo(g, x, dtype)),
        ),
      ];
    },
  },
  {
    type: "ConvTransposeWithDynamicPads",
    ...signed("X:T W:T Pads:int64? B:T?", "Y:T", TRANSPOSED_CONV),
    compose: dynamicConvTranspose,
  },
  {
    type: "QLinearConv",
    ...signed(
      "x:Q x_scale:float32 x_zero_point:Q w:QB w_scale:float32 w_zero_point:QB y_scale:float32 y_zero_point:QY B:int32?",
      "y:QY",
      { ...CONV, channels_last: ["int", 0] },
    ),
    compose: quantisedConv,
  },
  { type: "NhwcConv", ...signed("X:T W:T B:T?", "Y:T", CONV), compose: channelsLastConv },
  {
    type: "NhwcMaxPool",
    ...signed("x:Q", "y:Q", POOL),
    compose: (op, g, x) => [onChannelsFirst(g, x, (image) => g.op("MaxPool", [image], written(op, POOL)))],
  },
  {
    type: "GroupNorm",
    axes: (op) => leadingAxes(op, 1),
    ...signed("X:T gamma:V beta:V", "Y:T", GROUPS),
    compose: widened(groupNormalise),
  },
  {
    type: "SkipGroupNorm",
    axes: (op) => batchAxes(op, { X: 0, skip: 0 }),
    ...signed("X:T gamma:V beta:V skip:T bias:T?", "Y:T S:T?", GROUPS),
    compose: widened(skipGroupNormalise),
  },
  {
    type: "BiasSoftmax",
    ...signed("data:T bias:T", "output:T", { axis: ["int", 1], is_inner_broadcast: "int!" }),
    compose: widened(biasSoftmax),
  },
]);
