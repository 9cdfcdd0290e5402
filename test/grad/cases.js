/**
 * Cases for central differences: `[type, inputs, attributes, options]`. A list is the shape of a float input, whose
 * names stand for `SIZES`, and a tensor is a constant.
 */
import { Tensor } from "../../src/tensor/tensor.ts";

export const SIZES = { one: 1, n: 2, c: 3, d: 4, h: 5, w: 6 };

const ints = (values, shape) => Tensor.from(values, shape, "int64");
const floats = (...values) => Tensor.from(values, [values.length], "float32");
const double = (value) => Tensor.scalar(value, "float64");
const each = (types, ...rest) => types.split(" ").map((type) => [type, ...rest]);
const _ = undefined;

const [ROWS, CUBE, IMAGE] = [
  ["n", "c"],
  ["n", "c", "d"],
  ["n", 2, "h", "w"],
];
const POSITIVE = { low: 0.2, high: 0.9 };

const elementwise = [
  ...each("Neg Abs Sign Floor Ceil Round Exp Erf Sin Cos Atan Sinh Cosh Tanh Asinh Identity", [ROWS]),
  ...each("Relu LeakyRelu ThresholdedRelu Shrink Elu Selu Sigmoid HardSigmoid HardSwish Gelu Mish", [ROWS]),
  ...each("Softplus Softsign Dropout", [ROWS]),
  ...each("Reciprocal Sqrt Log Tan Asin Acos Atanh", [ROWS], {}, POSITIVE),
  ["Acosh", [ROWS], {}, { low: 1.2, high: 3 }],
  ["Swish", [ROWS], { alpha: 0.5 }, { opset: 24 }],
  ["Gelu", [ROWS], { approximate: "tanh" }],
  ["Celu", [ROWS], { alpha: 2 }, { dtype: "float32" }],
  ["Cast", [ROWS], { to: 11 }, { dtype: "float32" }],
  ["CastLike", [ROWS, ["d"]]],
  ...each("Add Sub Mul Min Max PRelu", [CUBE, ["c", "one"]]),
  ...each("Div Pow", [["n", 1], ["c"]], {}, POSITIVE),
  ["Pow", [ROWS, ints([0, 2, 3])]],
  ["Mod", [ROWS, ["c"]], { fmod: 1 }, POSITIVE],
  ...each("Sum Mean", [ROWS, [], ["one", "c"]]),
  ["Where", [Tensor.from([1, 0, 1], [3], "bool"), ["n", 3], ["one"]]],
  ["Clip", [ROWS, _, []]],
  ["Clip", [ROWS, [], double(1)]],
  ["Clip", [ROWS], { min: -1, max: 1 }, { opset: 10 }],
  ["Exp", [ROWS], {}, { opset: 6 }],
];

const products = [
  ["MatMul", [CUBE, ["d", "h"]]],
  [
    "MatMul",
    [
      ["one", "c", "d"],
      ["h", "n", "d", "n"],
    ],
  ],
  ["MatMul", [["c"], CUBE]],
  ["MatMul", [CUBE, ["d"]]],
  ["MatMul", [["c"], ["c"]]],
  ["Gemm", [ROWS, ["c", "d"], ["d"]], { alpha: 0.5, beta: 2 }],
  ["Gemm", [ROWS, ["n", "d"], ["one", "d"]], { transA: 1 }],
  ["Gemm", [ROWS, ["d", "c"]], { transB: 1 }],
  ["Gemm", [ROWS, ["d", "n"], []], { transA: 1, transB: 1 }],
  ["Einsum", [CUBE, ["n", "d", "h"]], { equation: "bij,bjk->bki" }],
  ["Einsum", [[3, 3]], { equation: "ii->i" }],
  [
    "Attention",
    [
      ["n", 2, "c", 4],
      ["n", 2, "h", 4],
      ["n", 2, "h", 2],
    ],
    { is_causal: 1 },
    { opset: 23 },
  ],
];

const windows = [
  ["Conv", [IMAGE, [3, 2, 3, 2], [3]], { pads: [1, 0, 2, 1] }],
  ["Conv", [IMAGE, [4, 1, 2, 3]], { group: 2, strides: [2, 3], dilations: [2, 1], pads: [0, 1, 0, 0] }],
  ["Conv", [IMAGE, [2, 2, 3, 3]], { auto_pad: "SAME_LOWER", strides: [2, 2] }],
  [
    "Conv",
    [
      ["n", 2, "w"],
      [2, 2, 1],
    ],
    { strides: [4] },
    { opset: 11 },
  ],
  [
    "Conv",
    [
      ["n", 3, "h", 9],
      [2, 3, 3, 2],
    ],
    { strides: [2, 2], dilations: [1, 2], pads: [1, 1, 0, 0] },
  ],
  [
    "Conv",
    [
      ["n", 2, 7],
      [2, 2, 3],
    ],
  ],
  [
    "ConvTranspose",
    [
      ["n", 2, "c", 4],
      [2, 3, 2, 3],
    ],
    { strides: [2, 1] },
  ],
  ["Conv", [IMAGE, [3, 2, 1, 1]]],
  ["Conv", [IMAGE, [2, 1, 3, 2]], { group: 2, strides: [2, 1], dilations: [1, 2], pads: [1, 0, 1, 1] }],
  ["ConvTranspose", [IMAGE, [2, 3, 2, 2], [3]], { strides: [2, 2] }],
  [
    "ConvTranspose",
    [IMAGE, [2, 2, 3, 2]],
    { group: 2, strides: [2, 1], dilations: [1, 2], pads: [1, 0, 0, 1], output_padding: [1, 0] },
  ],
  [
    "ConvTranspose",
    [
      ["n", 2, "c"],
      [2, 1, 3],
    ],
    { auto_pad: "SAME_UPPER", strides: [2] },
  ],
  ...each("MaxPool AveragePool LpPool", [IMAGE], { kernel_shape: [3, 2], strides: [2, 2], pads: [1, 0, 1, 1] }),
  ...each("MaxPool AveragePool", [IMAGE], { kernel_shape: [2, 2], strides: [2, 2], dilations: [1, 2], ceil_mode: 1 }),
  [
    "AveragePool",
    [IMAGE],
    { kernel_shape: [3, 3], strides: [2, 2], pads: [1, 1, 1, 1], count_include_pad: 1, ceil_mode: 1 },
  ],
  ...each("GlobalAveragePool GlobalMaxPool GlobalLpPool", [IMAGE]),
  ["Resize", [IMAGE, _, floats(1, 1, 2, 0.5)]],
  ["Resize", [IMAGE, floats(), floats(1, 1, 2, 1.5)], { mode: "linear" }, { opset: 11 }],
  [
    "Resize",
    [IMAGE, _, _, ints([3, 9])],
    { axes: [2, 3], mode: "cubic", coordinate_transformation_mode: "align_corners" },
  ],
  [
    "Resize",
    [IMAGE, floats(0.25, 1.25), _, ints([4])],
    { axes: [3], mode: "linear", coordinate_transformation_mode: "tf_crop_and_resize", extrapolation_value: 3 },
  ],
  ["Resize", [IMAGE, floats(1, 1, 0.75, 0.5)], {}, { opset: 10 }],
  ["Upsample", [IMAGE, floats(1, 1, 2, 2)], { mode: "linear" }, { opset: 9 }],
  ["Upsample", [IMAGE], { scales: [1, 1, 2, 1.5] }, { opset: 7 }],
];

const rows = [
  ...each("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd", [CUBE], { axes: [0, -1], keepdims: 0 }, { opset: 11 }),
  ...each("ReduceMean ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp", [ROWS]),
  ["ReduceSum", [ROWS], { noop_with_empty_axes: 1 }],
  ["ReduceLogSum", [ROWS], { axes: [1] }, POSITIVE],
  ["CumSum", [ROWS, ints([1], [])], { exclusive: 1 }],
  ...[11, 13].flatMap((opset) => each("Softmax LogSoftmax Hardmax", [CUBE], { axis: 1 }, { opset })),
  ["TopK", [["n", 5]], { k: 2 }, { opset: 9, outputs: 2 }],
  ["LayerNormalization", [CUBE, ["c", "d"], ["d"]], { axis: 1, stash_type: 11 }, { opset: 17 }],
  ["LayerNormalization", [CUBE, ["d"]], {}, { outputs: 3, dtype: "float32" }],
  ["RMSNormalization", [CUBE, ["d"]], {}, { opset: 23 }],
  ["InstanceNormalization", [CUBE, ["c"], ["c"]]],
  ["GroupNormalization", [["n", 4, "c"], [4], [4]], { num_groups: 2 }],
  ["BatchNormalization", [CUBE, ["c"], ["c"], ["c"], ["c"]], {}, { ...POSITIVE, opset: 11 }],
  ["BatchNormalization", [CUBE, ["c"], ["c"], ["c"], ["c"]], { training_mode: 1 }, { outputs: 3 }],
  ["LRN", [["n", 3, "d"]], { size: 3, alpha: 0.5 }],
  ["LpNormalization", [ROWS]],
  ["MeanVarianceNormalization", [IMAGE]],
  ["NegativeLogLikelihoodLoss", [[2, "c"], ints([2, 0]), ["c"]], {}, POSITIVE],
  ["SoftmaxCrossEntropyLoss", [[3, "c"], ints([2, 1, 0])], { ignore_index: 1 }, { opset: 13 }],
];

const layout = [
  ["Reshape", [CUBE, ints([0, -1])]],
  ["Flatten", [CUBE], { axis: 2 }],
  ["Squeeze", [["n", 1]], { axes: [1] }, { opset: 11 }],
  ["Unsqueeze", [ROWS], { axes: [1] }, { opset: 11 }],
  ["Transpose", [CUBE], { perm: [1, 2, 0] }],
  ["Expand", [["one", "c"], ints([2, 4, 1])]],
  ["Concat", [ROWS, ["n", "d"], ROWS], { axis: -1 }],
  ["Split", [["n", "w"]], { axis: 1 }, { outputs: 3, opset: 13 }],
  ["Split", [["n", 3]], { axis: 1, split: [1, 2] }, { outputs: 2, opset: 11 }],
  ["Slice", [CUBE], { starts: [-2, 1], ends: [100, -1], axes: [1, 2] }, { opset: 9 }],
  ["Slice", [CUBE, ints([-1]), ints([-100]), ints([2]), ints([-2])]],
  ["Pad", [ROWS, ints([1, -1, 0, 2]), []]],
  ["Pad", [ROWS], { pads: [1, 0, 0, 1], value: 2 }, { opset: 10 }],
  ...["reflect", "edge", "wrap"].map((mode) => ["Pad", [ROWS, ints([1, 2, 0, 1])], { mode }]),
  ["Tile", [ROWS, ints([2, 3])]],
  ["DepthToSpace", [["n", 8, "n", "c"]], { blocksize: 2 }],
  ["SpaceToDepth", [["n", 2, 2, 4]], { blocksize: 2 }],
  ["ReverseSequence", [["c", 2], ints([2, 3])]],
  ["Trilu", [ROWS, ints([1], [])]],
  ["Compress", [ROWS, Tensor.from([1, 0, 1], [3], "bool")], { axis: 1 }],
  ["Gather", [CUBE, ints([0, -1, 2, 0], [2, 2])], { axis: 1 }],
  ["Gather", [ROWS, Tensor.scalar(1, "int32")]],
  ["GatherElements", [ROWS, ints([0, 0, -1, 1], [2, 2])], { axis: 1 }],
  ["GatherND", [CUBE, ints([0, 1, 1, 2, 0, 1], [3, 2])]],
  ["Scatter", [ROWS, ints([1, 0], [1, 2]), [1, 2]], {}, { opset: 9 }],
  ...["none", "add"].flatMap((reduction) => [
    ["ScatterElements", [ROWS, ints([1, 1, 0, 2], [2, 2]), [2, 2]], { axis: 1, reduction }],
    ["ScatterND", [ROWS, ints([1, 1], [2, 1]), [2, "c"]], { reduction }],
  ]),
];

export const CASES = [...elementwise, ...products, ...windows, ...rows, ...layout];
