import fc from "fast-check";
import { expect, test } from "vitest";
import { AxisMaps } from "../../src/analysis/axis-maps.ts";
import { Fact } from "../../src/graph/fact.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { checkAxisMap } from "../support/axis-maps.js";
import { buildModel } from "../support/graphs.js";
import { seededTensor } from "../support/tensors.js";

const OPSETS = { opset: 24, opsets: Object.entries({ "com.microsoft": 1, "ai.onnx.ml": 3 }) };

/** An input is a shape of floats, or one of these. Anything under `given` is a constant. */
const indices = (shape, high, dtype = "int64") => ({ shape, dtype, low: 0, high });
const positive = (shape) => ({ shape, low: 0.5, high: 2 });
const given = (values, dtype = "int64") => ({ constant: Tensor.from(values, undefined, dtype) });
const scalar = (value, dtype) => ({ constant: Tensor.scalar(value, dtype) });

/** The op, the kinds of its paths that can be tried, and its inputs, attributes and outputs at the sizes a, b and c. */
const CASES = [
  [
    "Add",
    "each each each",
    (a, b, c) => [
      [
        [a, 1, c],
        [b, 1],
      ],
    ],
  ],
  ["Clip", "each each", (a, b) => [[[a, b], [], []]]],
  ["CastLike", "each each unread", (a, b, c) => [[[a, b], indices([c], 3)]]],
  ["Transpose", "each each each", (a, b, c) => [[[a, b, c]], { perm: [2, 0, 1] }]],
  ["Reshape", "each each", (a, b) => [[[a, 6, b], given([a, 2, 1, 3, b])]]],
  ["Unsqueeze", "each each", (a, b) => [[[a, b], given([0, 2])]]],
  ["Squeeze", "each each", (a, b) => [[[a, 1, b, 1], given([-1])]]],
  ["Expand", "each each", (a, b, c) => [[[a, 1, c], given([2, 1, b, c])]]],
  ["Slice", "each shift", (a, b) => [[[a, b + 4], given([-2]), given([0]), given([1]), given([-2])]]],
  ["Split", "each shift shift", (a, b) => [[[a, b + 2], given([2, b])], { axis: 1 }, 2]],
  [
    "Concat",
    "each each",
    (a, b, c) => [
      [
        [a, b, c],
        [a, 1, c],
      ],
      { axis: 1 },
    ],
  ],
  ["Tile", "each", (a, b) => [[[a, b], given([2, 1])]]],
  ["Pad", "each shift", (a, b) => [[[a, b + 2], given([0, 2, 0, -1])], { mode: "edge" }]],
  ["DepthToSpace", "each", (a, b, c) => [[[a, 8, b, c]], { blocksize: 2 }]],
  ["ReverseSequence", "each each", (a, b, c) => [[[a, b, c], indices([b], a)]]],
  [
    "MatMul",
    "each each each each",
    (a, b, c) => [
      [
        [a, 1, b, 3],
        [2, 3, c],
      ],
    ],
  ],
  ["MatMul", "each each", (a, b, c) => [[[b], [a, b, c]]]],
  [
    "Gemm",
    "each each",
    (a, b, c) => [
      [
        [b, a],
        [c, b],
        [a, 1],
      ],
      { transA: 1, transB: 1 },
    ],
  ],
  [
    "Einsum",
    "each each",
    (a, b, c) => [
      [
        [a, b, c, c],
        [b, 2],
      ],
      { equation: "...kii,kj->j...i" },
    ],
  ],
  [
    "MatMulInteger",
    "each",
    (a, b, c) => [[indices([a, b], 9, "uint8"), indices([b, c], 9, "uint8"), undefined, indices([c], 9, "uint8")]],
  ],
  [
    "Conv",
    "each each window",
    (a, b, c) => [
      [
        [a, 2, b + 5, c],
        [3, 2, 2, 1],
      ],
      { strides: [2, 1], dilations: [3, 1], pads: [2, 0, 1, 0] },
    ],
  ],
  [
    "ConvTranspose",
    "each window",
    (a, b) => [
      [
        [a, 2, b + 2],
        [2, 3, 3],
      ],
      { strides: [2], pads: [1, 0] },
    ],
  ],
  [
    "MaxPool",
    "each each window",
    (a, b, c) => [[[a, b, c + 4]], { kernel_shape: [3], auto_pad: "SAME_LOWER", strides: [2] }, 2],
  ],
  ["GlobalAveragePool", "each each", (a, b, c) => [[[a, b, c]]]],
  ["Resize", "each each", (a, b, c) => [[[a, b, c], undefined, given([1, 1, 2], "float32")], { mode: "cubic" }]],
  [
    "GridSample",
    "each each each each",
    (a, b, c) => [
      [
        [a, b, 3, 3],
        [a, c, 2, 2],
      ],
    ],
  ],
  ["ReduceLogSumExp", "each each", (a, b, c) => [[[a, b, c], given([1])], { keepdims: 0 }]],
  ["ArgMax", "each", (a, b) => [[[a, b]]]],
  ["Softmax", "each each", (a, b, c) => [[[a, b, c]], { axis: 1 }]],
  ["CumSum", "each scan", (a, b) => [[[a, b + 2], scalar(1, "int32")]]],
  ["CumSum", "each", (a, b) => [[[a, b], scalar(1, "int32")], { reverse: 1 }]],
  ["TopK", "each", (a, b) => [[[a, b], given([2])], { axis: 0 }, 2]],
  [
    "LayerNormalization",
    "each each",
    (a, b, c) => [
      [
        [a, b, c],
        [b, c],
        [1, c],
      ],
      {},
      3,
    ],
  ],
  ["InstanceNormalization", "each each", (a, b, c) => [[[a, b, c], [b], [b]]]],
  ["BatchNormalization", "each each each", (a, b, c) => [[[a, b, c], [b], [b], [b], positive([b])]]],
  ["BatchNormalization", "each", (a, b, c) => [[[a, b, c], [b], [b], [b], positive([b])], { training_mode: 1 }, 3]],
  ["GroupNormalization", "each", (a, b) => [[[a, 4, b], [4], [4]], { num_groups: 2 }]],
  ["LRN", "each each each", (a, b, c) => [[[a, 4, b, c]], { size: 3 }]],
  ["Gather", "each each each", (a, b, c) => [[[a, 3, c], indices([b], 3)], { axis: 1 }]],
  ["GatherElements", "each each", (a, b, c) => [[[a, b, 5], indices([a, c, 2], b)], { axis: 1 }]],
  ["GatherND", "each each each", (a, b, c) => [[[a, 3, c], indices([a, b, 1], 3)], { batch_dims: 1 }]],
  ["ScatterElements", "each", (a, b, c) => [[[a, b], indices([a, c], b), [a, c]], { axis: 1, reduction: "add" }]],
  ["ScatterND", "each", (a, b, c) => [[[a, b], indices([c, 1], a), [c, b]], { reduction: "add" }]],
  ["OneHot", "each each", (a, b) => [[indices([a, b], 3), scalar(3, "int64"), given([0, 1])], { axis: 1 }]],
  ["Trilu", "each", (a, b, c) => [[[a, b, c]]]],
  ["QuantizeLinear", "each each", (a, b) => [[[a, b], positive([b])]]],
  ["DynamicQuantizeLinear", "", (a, b) => [[[a, b]], {}, 3]],
  [
    "LSTM",
    "each scan",
    (a, b) => [
      [[a + 2, b, 2], [1, 8, 2], [1, 8, 2], undefined, undefined, [1, b, 2], [1, b, 2]],
      { hidden_size: 2 },
      3,
    ],
  ],
  [
    "GRU",
    "each",
    (a, b) => [
      [
        [a, b, 2],
        [2, 6, 2],
        [2, 6, 2],
      ],
      { hidden_size: 2, direction: "bidirectional", layout: 1 },
      2,
    ],
  ],
  ["STFT", "each window", (a, b) => [[[a, b + 9, 1], scalar(2, "int64"), [4]]]],
  ["DFT", "each each", (a, b, c) => [[[a, b, c, 1]]]],
  [
    "Attention",
    "each",
    (a, b, c) => [
      [
        [a, 2, b, 4],
        [a, 2, c, 4],
        [a, 2, c, 4],
        [1, 1, b, c],
      ],
      { is_causal: 1 },
    ],
  ],
  ["RotaryEmbedding", "each each each", (a, b, c) => [[[a, b, c, 4], [5, 2], [5, 2], indices([a, c], 5)]]],
  [
    "com.microsoft.MultiHeadAttention",
    "each",
    (a, b, c) => [[[a, b, 4], [a, c, 4], [a, c, 4], undefined, indices([a, c], 2, "int32")], { num_heads: 2 }],
  ],
  ["com.microsoft.SkipLayerNormalization", "each each", (a, b, c) => [[[a, b, c], [1, b, c], [c]]]],
  [
    "com.microsoft.FusedConv",
    "each window",
    (a, b) => [
      [
        [a, 2, b + 4],
        [2, 2, 3],
      ],
      { activation: "Relu" },
    ],
  ],
  [
    "com.microsoft.FusedMatMul",
    "each each each",
    (a, b, c) => [
      [
        [a, 3, b],
        [3, c],
      ],
      { transA: 1 },
    ],
  ],
  ["com.microsoft.SkipSimplifiedLayerNormalization", "each each", (a, b, c) => [[[a, b, c], [b, c], [c]], {}, 4]],
  ["ai.onnx.ml.LinearRegressor", "each", (a) => [[[a, 2]], { coefficients: [1, 2] }]],
  ["ai.onnx.ml.Normalizer", "each", (a, b) => [[[a, b]], { norm: "L2" }]],
];

function modelOf(type, [specs, attributes = {}, outputs = 1], seed = 0) {
  const inputs = specs.map((spec, slot) => {
    const { shape, constant, ...options } = Array.isArray(spec) ? { shape: spec } : (spec ?? {});
    return constant ?? (shape && seededTensor(shape, { ...options, seed: seed + slot }));
  });
  const fed = [...inputs.entries()].filter(([slot, x]) => x && !specs[slot].constant);
  const facts = Object.fromEntries(fed.map(([slot, x]) => [slot, Fact.tensor(x.dtype, x.shape)]));
  const model = buildModel(
    facts,
    (g, x) =>
      g.ops(
        type,
        inputs.map((input, slot) => x[slot] ?? input),
        attributes,
        outputs,
      ),
    OPSETS,
  );
  return { model, node: model.node(model.outputs[0].outlet.node), inputs };
}

test.each(CASES)("the map of %s is true, and has the paths %j", (type, kinds, caseOf) => {
  const size = fc.integer({ min: 2, max: 4 });
  const property = fc.property(size, size, size, fc.nat(1000), (a, b, c, seed) => {
    const { model, node, inputs } = modelOf(type, caseOf(a, b, c), seed);
    expect(checkAxisMap(model, node, inputs).sort().join(" ")).toBe(kinds);
  });
  fc.assert(property, { numRuns: 4, seed: 17 });
});

/** Each path as "kind inputs>outputs", with the axes of input 0 and of output 0. */
function pathsOf(type, ...testCase) {
  const { model, node } = modelOf(type, testCase);
  const first = (ends) => ends.flatMap(({ slot, axis }) => (slot === 0 ? [axis] : [])).join();
  return new AxisMaps(model)
    .of(model, node)
    .map(({ passage, inputs, outputs }) => `${passage.kind} ${first(inputs)}>${first(outputs)}`);
}

test("a reshape regroups the axes between those that it keeps", () => {
  expect(pathsOf("Reshape", [[2, 3, 4, 5], given([2, 6, 2, 1, 5])])).toEqual([
    "each 0>0",
    "regroup 1,2>1,2",
    "regroup >3",
    "each 3>4",
  ]);
});

test("an axis of size 1 is followed where the op says which it is", () => {
  expect(pathsOf("Unsqueeze", [[1, 3], given([0])])).toEqual(["each 0>1", "each 1>2"]);
  expect(pathsOf("Expand", [[1, 1], given([1, 4])])).toEqual(["each 0>0", "each >1"]);
});

test("a Resize tells its scale, also where it is given sizes", () => {
  const { model, node } = modelOf("Resize", [[[2, 3], undefined, undefined, given([2, 9])]]);
  expect(new AxisMaps(model).of(model, node).map(({ passage }) => passage)).toEqual([
    { kind: "each" },
    { kind: "resample", scale: 3 },
  ]);
});
