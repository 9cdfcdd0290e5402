/** Nodes whose results were recorded on onnxruntime. A Tensor is fed, and a Weight is a constant. */
import { Tensor } from "../../../src/tensor/tensor.ts";
import { Weight } from "../../../src/tensor/weight.ts";
import { seededTensor } from "../../support/tensors.js";

const _ = undefined;
/** Seeded by the shape and a number, so that a new case leaves the others as they are. */
const floats = (seed, ...shape) =>
  seededTensor(shape, { seed: shape.reduce((sum, size) => sum * 7 + size, seed), low: -1, high: 1 });
const whole = (dtype, low, high, ...shape) =>
  seededTensor(shape, { seed: shape.reduce((sum, size) => sum * 7 + size, high), dtype, low, high });
const weights = (seed, ...shape) => Weight.of(floats(seed, ...shape));
const bytes = (...shape) => Weight.of(whole("uint8", 0, 256, ...shape));
const scales = (...shape) => Weight.of(seededTensor(shape, { low: 0.01, high: 0.05 }));
const vector = (dtype, ...values) => Tensor.from(values, [values.length], dtype);
const scalar = (value, dtype = "float32") => Weight.of(Tensor.scalar(value, dtype));
const halves = (inputs) =>
  inputs.map((x) =>
    x?.dtype !== "float32" ? x : x instanceof Weight ? Weight.of(x.tensor().cast("float16")) : x.cast("float16"),
  );

/** Two query heads of 16 features share one head of keys. `lengths` counts the past and the new tokens. */
function groupQuery(name, { queries, keys = queries, slots, lengths, past, rest = [], outputs = 3 }, attributes = {}) {
  const batch = lengths.length;
  const caches = [4, 5].map((seed) => past ?? (slots === undefined ? _ : floats(seed, batch, 1, slots, 16)));
  const sizes = [vector("int32", ...lengths.map((length) => length - 1)), vector("int32", Math.max(...lengths))];
  const inputs = [
    floats(1, batch, queries, 32),
    floats(2, batch, keys, 16),
    floats(3, batch, keys, 16),
    ...caches,
    ...sizes,
    ...rest,
  ];
  return ["GroupQueryAttention", name, inputs, { num_heads: 2, kv_num_heads: 1, ...attributes }, outputs];
}

const TABLES = [weights(1, 12, 8), weights(2, 12, 8)];
/** Each case ends with a full cache, as onnxruntime leaves stale memory in the rows that it does not use. */
const SLIDING = { sliding_window_cache: 1, local_window_size: 3 };
const quantisedCache = (type, bits) => ({ k_quant_type: type, v_quant_type: type, kv_cache_bit_width: bits });
const cacheScales = (...shape) => [_, _, _, _, _, scales(...shape), scales(...shape)];

const leftPadding = (hidden) => [
  _,
  _,
  _,
  Tensor.from(
    [1, 2, 3].flatMap(() => [hidden, hidden, 0]),
    [1, 1, 3, 3],
  ),
];

const GROUP_QUERY = [
  groupQuery("left padding of -∞", { queries: 3, lengths: [3], rest: leftPadding(-Infinity) }),
  groupQuery("left padding of the least float", {
    queries: 3,
    lengths: [3],
    rest: leftPadding(-3.4028234663852886e38),
  }),
  groupQuery("right padding beyond a window", { queries: 3, lengths: [3, 1] }, { local_window_size: 2 }),
  groupQuery("both ways, on a padded prompt", { queries: 3, lengths: [3, 2] }, { causal: 0 }),
  groupQuery("both ways, after a past", { queries: 2, slots: 5, lengths: [4] }, { causal: 0 }),
  groupQuery("a shared cache and one query", { queries: 1, keys: 0, slots: 4, lengths: [4, 2] }),
  groupQuery(
    "a shared cache and a rotated prompt",
    { queries: 3, keys: 0, slots: 3, lengths: [3], rest: TABLES },
    { do_rotary: 1 },
  ),
  groupQuery(
    "a shared cache and a window",
    { queries: 2, keys: 0, slots: 6, lengths: [5], rest: TABLES },
    { do_rotary: 1, local_window_size: 2 },
  ),
  groupQuery(
    "a sliding cache that is full",
    { queries: 1, slots: 3, lengths: [7, 3], rest: TABLES },
    { ...SLIDING, do_rotary: 1 },
  ),
  groupQuery("a sliding cache and a long prompt", { queries: 8, slots: 5, lengths: [8] }, SLIDING),
  groupQuery(
    "a sliding cache with slack and a bias",
    { queries: 4, slots: 6, lengths: [10], rest: [_, _, _, floats(6, 1, 2, 4, 10)] },
    SLIDING,
  ),
  groupQuery(
    "its scores",
    { queries: 2, slots: 5, lengths: [4], rest: [_, _, _, floats(6, 1, 1, 2, 4)], outputs: 4 },
    { qk_output: 1, softcap: 0.5 },
  ),
  groupQuery(
    "its weights beside a sink",
    { queries: 2, slots: 2, lengths: [4], rest: [_, _, _, _, weights(7, 2)], outputs: 4 },
    { qk_output: 2 },
  ),
  groupQuery(
    "a cache of 8 bits",
    { queries: 2, past: whole("int8", -128, 128, 1, 1, 2, 16), lengths: [4], rest: cacheScales(1) },
    quantisedCache("PER_TENSOR", 8),
  ),
  groupQuery(
    "a cache of 4 bits",
    { queries: 1, past: whole("uint8", 0, 256, 2, 1, 3, 8), lengths: [4, 2], rest: cacheScales(1, 1, 1, 16) },
    quantisedCache("PER_CHANNEL", 4),
  ),
];

const HEADS = [floats(1, 2, 1, 8), floats(2, 2, 1, 8), floats(3, 2, 1, 8)];
const BUFFERS = [floats(4, 2, 2, 4, 4), floats(5, 2, 2, 4, 4), vector("int32", 2)];
const POSITIONS = whole("int64", 0, 12, 3, 2, 3);

const ATTENTION = [
  ["MultiHeadAttention", "a buffer", [...HEADS, _, _, _, ...BUFFERS], { num_heads: 2 }, 3],
  [
    "MultiHeadAttention",
    "beams",
    [...HEADS, _, _, _, ...BUFFERS, Tensor.from([1, 0, 0, 0, 1, 1, 0, 0], [1, 2, 4], "int32")],
    { num_heads: 2 },
    3,
  ],
  [
    "MultiHeadAttention",
    "its scores",
    [floats(1, 1, 2, 4), floats(2, 1, 3, 4), floats(3, 1, 3, 4), _, _, floats(4, 1, 2, 2, 3)],
    { num_heads: 2 },
    4,
  ],
  [
    "MultiHeadAttention",
    "a mask with offsets",
    [floats(1, 1, 2, 4), floats(2, 1, 3, 4), floats(3, 1, 3, 4), _, vector("int32", 2, 1, 2, 0, 3)],
    { num_heads: 2 },
  ],
  [
    "RotaryEmbedding",
    "tables for a whole head",
    [floats(1, 1, 2, 32), whole("int64", 0, 12, 1, 2), ...TABLES],
    { num_heads: 2, rotary_embedding_dim: 8 },
  ],
  [
    "RotaryEmbedding",
    "packed batching and a scale",
    [floats(1, 1, 2, 16), whole("int64", 0, 12, 1, 2), ...TABLES],
    { is_packed_batching: 1, scale: 2 },
  ],
  [
    "MRotaryEmbedding",
    "sections",
    [floats(1, 2, 3, 16), POSITIONS, ...TABLES],
    { mrope_section: [2, 3, 3], num_heads: 1, scale: 0.5 },
  ],
  [
    "MRotaryEmbedding",
    "interleaved sections",
    [floats(1, 2, 1, 3, 20), POSITIONS, ...TABLES],
    { mrope_section: [4, 3, 1], mrope_layout: 1, interleaved: 1, num_heads: 1, rotary_embedding_dim: 16 },
  ],
  ["SkipSimplifiedLayerNormalization", "every output", [floats(1, 1, 2, 4), floats(2, 1, 2, 4), weights(3, 4)], {}, 4],
];

const linear = (queries, keys, values) => [
  floats(1, 1, 3, 2 * queries),
  floats(2, 1, 3, 2 * keys),
  floats(3, 1, 3, 3 * values),
  floats(4, 1, values, 2, 3),
];

const HYBRID = [
  ["BranchwiseRMSNorm", "a shared scale", [floats(1, 2, 2, 3), weights(2, 3)]],
  ["BranchwiseRMSNorm", "flat streams", [floats(1, 2, 6), weights(2, 6)], { num_branches: 2, epsilon: 0.25 }],
  ["HyperConnectionPreMix", "a gate for each stream", [floats(1, 2, 3, 4), floats(2, 2, 3)], { reduction_scale: 0.5 }],
  ["HyperConnectionPreMix", "a gate for each feature", [floats(1, 2, 6), floats(2, 2, 6)], { num_branches: 2 }],
  ["HyperConnectionPostMix", "a matrix", [floats(1, 2, 3, 4), floats(2, 2, 4), floats(3, 2, 3), floats(4, 2, 3, 3)]],
  [
    "HyperConnectionPostMix",
    "flat streams",
    [floats(1, 2, 6), floats(2, 2, 3), floats(3, 2, 2, 3)],
    { num_branches: 2 },
  ],
  ["ScaledSiLU", "an attribute", [floats(1, 2, 3)], { alpha: 0.25 }],
  ["ScaledSiLU", "a scale", [floats(1, 2, 3), scalar(3)], { alpha: 0.25 }],
  ["CausalConvWithState", "no past", [floats(1, 2, 3, 2), weights(2, 3, 1, 4)], {}, 2],
  [
    "CausalConvWithState",
    "spaced taps",
    [floats(1, 1, 2, 5), weights(2, 2, 1, 3), weights(3, 2), floats(4, 1, 2, 4)],
    { dilation: 2, activation: "silu" },
    2,
  ],
  [
    "CausalConvWithState",
    "the channels last",
    [floats(1, 1, 3, 2, 2), weights(2, 4, 1, 3), weights(3, 4), floats(4, 1, 2, 2, 2)],
    { channels_last: 1 },
    2,
  ],
  [
    "LinearAttention",
    "more queries",
    [...linear(4, 2, 2), floats(5, 1, 3, 4)],
    { q_num_heads: 4, kv_num_heads: 2, update_rule: "gated" },
    2,
  ],
  [
    "LinearAttention",
    "fewer queries and keys",
    [...linear(2, 2, 4), floats(5, 1, 3, 4), floats(6, 1, 3, 1)],
    { q_num_heads: 2, kv_num_heads: 4 },
    2,
  ],
  [
    "LinearAttention",
    "gates that its rule does not use",
    [...linear(2, 1, 2), floats(5, 1, 3, 2), floats(6, 1, 3, 2)],
    { q_num_heads: 2, kv_num_heads: 2, update_rule: "linear", scale: 0.5 },
    2,
  ],
  ["LinearAttentionGate", "both gates", [floats(1, 1, 2, 3), weights(2, 3), weights(3, 3), floats(4, 1, 2, 3)], {}, 2],
  ["GatedRMSNorm", "runs", [floats(1, 1, 2, 6), weights(2, 3), floats(3, 1, 2, 6)]],
  [
    "GatedRMSNorm",
    "a sigmoid",
    [floats(1, 2, 3), weights(2, 3), floats(3, 2, 3)],
    { activation: "sigmoid", epsilon: 0.25 },
  ],
  ["GatedAdd", "rows", [floats(1, 2, 3), floats(2, 2, 3), floats(3, 2, 1)]],
];

const SWIGLU = {
  activation_type: "swiglu",
  swiglu_fusion: 1,
  activation_alpha: 1.702,
  activation_beta: 1,
  swiglu_limit: 0.75,
};
const ROUTED = [floats(1, 3, 32), floats(2, 3, 4)];
const experts = (rows) => [
  floats(1, 1, 3, 4),
  floats(2, 3, 4),
  weights(3, 4, rows, 4),
  weights(4, 4, rows),
  weights(5, 4, 4, 6),
  weights(6, 4, 4),
];
/** Four experts, with 32 features outside and inside. `blocks` is the shape of one row's scales. */
const packedExperts = (rows, bits, ...blocks) => [
  ...ROUTED,
  ...[rows, 32].flatMap((count) => [bytes(4, count, 4 * bits), scales(4, count, ...blocks), weights(3, 4, count)]),
  _,
  _,
  _,
];

const EXPERTS = [
  ...["relu", "gelu", "silu", "identity"].map((type) => ["MoE", type, experts(6), { k: 2, activation_type: type }]),
  ["MoE", "swiglu", experts(12), { k: 3, normalize_routing_weights: 1, ...SWIGLU }],
  ["QMoE", "float16", halves(packedExperts(64, 4)), { k: 2, ...SWIGLU }],
  ["MoE", "a tie", experts(6).with(1, Tensor.zeros([3, 4])), { k: 2 }],
  ["QMoE", "4 bits", packedExperts(64, 4), { k: 2, ...SWIGLU }],
  ["QMoE", "8 bits", packedExperts(32, 8), { k: 2, expert_weight_bits: 8, activation_type: "silu" }],
  ["QMoE", "2 bits", packedExperts(64, 2), { k: 2, expert_weight_bits: 2, ...SWIGLU }],
  ["QMoE", "zero points for rows", [...packedExperts(64, 4), bytes(4, 32), bytes(4, 16)], { k: 2, ...SWIGLU }],
  [
    "QMoE",
    "zero points for blocks",
    [...packedExperts(64, 4, 2), bytes(4, 64, 1), bytes(4, 32, 1)],
    { k: 2, block_size: 16, ...SWIGLU },
  ],
  ...[0, 1].map((normalise) => [
    "QMoE",
    `router weights, normalised: ${normalise}`,
    [...packedExperts(64, 4), _, _, _, seededTensor([3, 4], { low: 0.1, high: 1 })],
    { k: 2, normalize_routing_weights: normalise, ...SWIGLU },
  ]),
];

const quantisation = (zero, dtype = "uint8") => [scalar(0.05), scalar(zero, dtype)];
const ids = (high) => whole("int32", 0, high, 2, 3);

const QUANTISED = [
  ["MatMulBnb4", "FP4", [floats(1, 5, 32), bytes(48), weights(2, 6)], { K: 32, N: 3, block_size: 16, quant_type: 0 }],
  [
    "MatMulBnb4",
    "blocks across rows",
    [floats(1, 1, 2, 24), bytes(60), weights(2, 2)],
    { K: 24, N: 5, block_size: 64, quant_type: 1 },
  ],
  [
    "MatMulBnb4",
    "odd sizes",
    [floats(1, 2, 7), bytes(11), weights(2, 2)],
    { K: 7, N: 3, block_size: 16, quant_type: 1 },
  ],
  [
    "GatherBlockQuantized",
    "an index out of range",
    [bytes(4, 8), vector("int64", -4, 4, 1, -5), weights(1, 4, 1)],
    { block_size: 16 },
  ],
  ["MatMulInteger16", "matrices", [whole("int16", -9000, 9000, 2, 3), whole("int16", -9000, 9001, 3, 2)]],
  [
    "NhwcMaxPool",
    "padding",
    [whole("int8", -128, 128, 1, 4, 5, 2)],
    { kernel_shape: [2, 3], strides: [2, 2], pads: [0, 1, 1, 1] },
  ],
  [
    "QLinearConv",
    "the channels last",
    [
      whole("uint8", 0, 40, 1, 4, 3, 2),
      ...quantisation(20),
      Weight.of(whole("int8", -9, 9, 3, 2, 2, 2)),
      ...quantisation(0, "int8"),
      ...quantisation(128),
    ],
    { channels_last: 1 },
  ],
  [
    "QEmbedLayerNormalization",
    "segments and a mask",
    [
      ids(5),
      ids(2),
      bytes(5, 4),
      bytes(3, 4),
      bytes(2, 4),
      bytes(4),
      bytes(4),
      Tensor.from([1, 1, 0, 1, 0, 0], [2, 3], "int32"),
      ...[1, 2, 3, 4, 5].map((n) => scalar(n / 256)),
      ...[1, 2, 3, 4, 5].map((n) => scalar(30 * n, "uint8")),
    ],
    {},
    2,
  ],
];

const BOXES = [Tensor.from([0, 0, 1, 1, 0.9, -0.2, 0.1, 0.7], [2, 4]), vector("int32", 1, 0)];
const constant = (dtype, ...values) => Weight.of(vector(dtype, ...values));

const SMALL = [
  ["CDist", "squares", [floats(1, 2, 3), floats(2, 4, 3)]],
  ["CDist", "roots", [floats(1, 2, 3).cast("float64"), floats(2, 4, 3).cast("float64")], { metric: "euclidean" }],
  ["MurmurHash3", "text", [vector("string", "", "a", "ab", "abc", "abcd", "naïve 😀")], { positive: 0, seed: 42 }],
  ...["int32", "uint32", "int64", "float32", "float64"].map((dtype) => [
    "MurmurHash3",
    dtype,
    [vector(dtype, 0, 3, 2 ** 30)],
  ]),
  ["Inverse", "a batch", [floats(1, 2, 3, 3)]],
  ["Inverse", "a zero on the diagonal", [Tensor.from([0, 2, 4, 1], [2, 2])]],
  ["DynamicTimeWarping", "a matrix", [floats(1, 1, 4, 7)]],
  ["DynamicTimeWarping", "ties", [Tensor.zeros([3, 3])]],
  ["CropAndResize", "bilinear", [floats(1, 2, 2, 4, 5), ...BOXES, constant("int32", 2, 3)], { extrapolation_value: 9 }],
  ["CropAndResize", "nearest", [floats(1, 2, 1, 4, 6), ...BOXES, vector("int32", 1, 3)], { mode: "nearest" }],
  ["ExpandDims", "from the back", [floats(1, 2, 3), scalar(-2, "int32")]],
  ["GatherND", "int32 indices", [floats(1, 3, 2), whole("int32", -2, 2, 2, 2)]],
  [
    "Pad",
    "a row of pads",
    [floats(1, 2, 2), Weight.of(Tensor.from([0, 1, 1, 0], [1, 4], "int64")), vector("float32", 5)],
  ],
  ["Pad", "reflected", [floats(1, 3), vector("int64", 2, 1)], { mode: "reflect" }],
  ["Range", "no step", [vector("int32", 2), vector("int32", 6)]],
  ["Range", "a step", [Tensor.scalar(2, "float32"), scalar(0), scalar(-0.5)]],
  ["Trilu", "the lower part", [floats(1, 3, 3), vector("int64", -1)], { upper: 0 }],
  ["Unique", "repeats", [vector("float32", 2, 1, 1, 3, 2, 1)], {}, 3],
  ...["bilinear", "nearest", "bicubic"].map((mode) => [
    "GridSample",
    mode,
    [floats(1, 1, 1, 3, 4), floats(2, 1, 2, 2, 2)],
    { mode, padding_mode: "border" },
  ]),
  ["UnfoldTensor", "an inner axis", [floats(1, 2, 6, 2)], { dim: 1, size: 3, step: 2 }],
  ["TransposeMatMul", "both", [floats(1, 3, 2), floats(2, 2, 3)], { transA: 1, transB: 1, alpha: 0.5 }],
  [
    "ConvTransposeWithDynamicPads",
    "fed pads",
    [floats(1, 1, 1, 2, 3), weights(2, 1, 2, 3, 3), vector("int64", 1, 0, 2, 1), weights(3, 2)],
    { strides: [2, 1], output_padding: [1, 0] },
  ],
  ...["ScaledTanh", "ParametricSoftplus"].map((activation) => [
    "FusedGemm",
    activation,
    [floats(1, 2, 3), weights(2, 3, 2), weights(3, 2)],
    { activation, activation_alpha: 2, activation_beta: 0.5 },
  ]),
];

export const CASES = [GROUP_QUERY, ATTENTION, HYBRID, EXPERTS, QUANTISED, SMALL]
  .flat()
  .map(([type, form, inputs, attributes = {}, outputs = 1]) => ({
    name: `${type} with ${form}`,
    type,
    inputs,
    attributes,
    outputs,
  }));
