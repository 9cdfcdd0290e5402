/** Attention, QAttention and MultiHeadAttention, which differ in how they come by queries, keys and values. */

import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { axisSize, LOWEST_FLOAT32, packHeads, shapeOf } from "../attention/heads.ts";
import { type AxisMap, batchAxes } from "../axes.ts";
import { concrete, type OpContext } from "../context.ts";
import type { Composer } from "../definition.ts";
import { castTo } from "../elementwise/operands.ts";
import { positive } from "../normalise/composed.ts";
import {
  type Attributes,
  type Composition,
  checkCount,
  checkVectors,
  countTo,
  microsoft,
  plus,
  refuse,
  signed,
  widened,
} from "./domain.ts";
import { asHeads, checkHeads, scoresOf } from "./heads.ts";
import { scaledSums } from "./integer-products.ts";

interface AttentionOperands {
  /** Queries, keys and values, as heads. */
  readonly heads: readonly OutletId[];
  /** Earlier keys and values. */
  readonly past?: readonly OutletId[];
  readonly mask?: OutletId;
  readonly bias?: OutletId;
}

interface Attended {
  readonly output: OutletId;
  /** The past and the new keys, and likewise the values. */
  readonly all: readonly OutletId[];
  /** What the softmax takes. */
  readonly scores: OutletId;
}

/**
 * A vector holds where each sequence of the batch ends. With 2 · batch values it goes on with where each starts. With
 * 3 · batch + 2 it goes on with offsets into packed tensors, which say nothing more.
 */
function withinBounds(op: OpContext, g: Composer, given: OutletId, keys: OutletId): OutletId {
  const [count] = shapeOf(g, given);
  const [batch] = shapeOf(g, keys);
  const complaint = () => `a mask of one axis must have 1 or 2 values for each sequence, not ${D.format(count)} in all`;
  const allowed = [batch, D.mul(batch, 2), D.add(D.mul(batch, 3), 2)];
  op.equal(D.product(allowed.map((length) => D.sub(count, length))), 0, complaint);
  const hasStarts = g.op("Equal", [axisSize(g, given, 0), g.op("Mul", [axisSize(g, keys, 0), 2])]);
  const isRead = g.op("Or", [hasStarts, g.op("Less", [countTo(g, axisSize(g, given, 0)), axisSize(g, keys, 0)])]);
  const bounds = g.op("Where", [isRead, given, 0]);
  const positions = countTo(g, axisSize(g, keys, 2));
  const rows = countTo(g, axisSize(g, keys, 0));
  const padded = g.op("Concat", [castTo(g, bounds, "int64"), g.op("Mul", [rows, 0])], { axis: 0 });
  const [end, start] = [rows, g.op("Add", [rows, axisSize(g, keys, 0)])].map((at) =>
    g.op("Unsqueeze", [g.op("Gather", [padded, at]), [1, 2, 3]]),
  );
  return g.op("And", [g.op("Less", [positions, end]), g.op("GreaterOrEqual", [positions, start])]);
}

/** Which keys the mask lets each query see. `places` are the queries' positions among the keys. */
function visible(op: OpContext, g: Composer, mask: OutletId, keys: OutletId, places: OutletId): OutletId {
  const rank = shapeOf(g, mask).length;
  if (rank < 1 || rank > 4) op.fail(`the mask must have 1 to 4 axes, not ${rank}`);
  if (rank === 1) return withinBounds(op, g, mask, keys);
  const set = g.op("Greater", [mask, 0]);
  if (rank < 4) return g.op("Unsqueeze", [set, rank === 2 ? [1, 2] : [1]]);
  // With four axes, it covers the longest sequence that the model takes.
  return g.op("Gather", [g.op("Gather", [set, places], { axis: 2 }), countTo(g, axisSize(g, keys, 2))], { axis: 3 });
}

function attend(op: OpContext, g: Composer, { heads: [q, ...fresh], past, mask, bias }: AttentionOperands): Attended {
  const [batch, heads, , size] = shapeOf(g, q);
  const [k, v] = fresh.map((x, index) => (past ? g.op("Concat", [past[index], x], { axis: 2 }) : x));
  checkHeads(op, g, "the keys", k, [batch, heads, undefined, size]);
  checkHeads(op, g, "the values", v, [batch, heads, shapeOf(g, k)[2], undefined]);
  const scores = scoresOf(op, g, q, k);
  const queries = countTo(g, axisSize(g, q, 2));
  const places = plus(g, queries, past && axisSize(g, past[0], 2));
  const penalty = (seen: OutletId, value: number) => g.op("Where", [seen, Tensor.scalar(0, "float32"), value]);
  const addends = bias ? [bias] : [];
  if (mask) addends.push(penalty(visible(op, g, mask, k, places), op.float("mask_filter_value")));
  if (op.flag("unidirectional")) {
    const earlier = g.op("LessOrEqual", [countTo(g, axisSize(g, k, 2)), g.op("Unsqueeze", [places, [1]])]);
    // The last query sees every key, even where there are more new keys than queries.
    const isLast = g.op("Equal", [g.op("Add", [queries, 1]), axisSize(g, q, 2)]);
    addends.push(penalty(g.op("Or", [earlier, g.op("Unsqueeze", [isLast, [1]])]), LOWEST_FLOAT32));
  }
  for (const addend of addends) op.broadcastTo(shapeOf(g, addend), shapeOf(g, scores));
  const total = addends.length > 0 ? addends.reduce((sum, addend) => g.op("Add", [sum, addend])) : undefined;
  const masked = plus(g, scores, total);
  return { output: packHeads(g, g.op("MatMul", [g.op("Softmax", [masked]), v])), all: [k, v], scores: masked };
}

/** Queries, keys and values lie side by side in `projected`, and keys and values are stacked in `past`. */
function attendPacked(op: OpContext, g: Composer, projected: OutletId, ...[mask, past, bias]: OutletId[]) {
  refuse(op, "do_rotary", "past_present_share_buffer", "past_sequence_length");
  const [hidden] = concrete(op.shape(1, 2).slice(1));
  checkVectors(op, hidden, "bias");
  const sizes = op.ints("qkv_hidden_sizes", new Array<number>(3).fill(Math.floor(hidden / 3)));
  if (sizes.length !== 3) op.fail(`qkv_hidden_sizes must have 3 values, not ${sizes.length}`);
  const operands = g.ops("Split", [projected, sizes], { axis: -1 }, 3);
  if (past) op.equal(op.shape("past", 5)[0], 2, (count) => `past must stack keys and values, but has ${count} parts`);
  const heads = operands.map((x) => asHeads(op, g, x, positive(op, "num_heads")));
  const { output, all } = attend(op, g, {
    heads,
    past: past && [0, 1].map((at) => g.op("Gather", [past, at])),
    mask,
    bias,
  });
  if (!op.wants(1)) return [output];
  const parts = all.map((x) => g.op("Unsqueeze", [x, [0]]));
  return [output, g.op("Concat", parts, { axis: 0 })];
}

const attention: Composition = (op, g, x, weights, bias, mask, past, scoreBias) =>
  attendPacked(op, g, plus(g, g.op("MatMul", [x, weights]), bias), mask, past, scoreBias);

const quantisedAttention: Composition = (op, g, x, weights, bias, xScale, wScale, mask, xZero, wZero, past) => {
  for (const name of ["input_scale", "input_zero_point"]) checkCount(op, name, 1);
  const projected = scaledSums(op, g, g.op("MatMulInteger", [x, weights, xZero, wZero]), xScale, wScale);
  return attendPacked(op, g, g.op("Add", [projected, bias]), mask, past);
};

/** An operand of five axes is [batch, position, head, part, feature], and stands for those after it too. */
function separateHeads(op: OpContext, g: Composer, operands: OutletId[]): OutletId[] {
  const count = positive(op, "num_heads");
  const heads = operands.flatMap((x, slot) => {
    if (!x) return [];
    if (op.rank(slot) === 4 && slot > 0) return [x];
    if (op.rank(slot) !== 5) return [asHeads(op, g, x, count)];
    op.shaped(slot, op.shape(slot).toSpliced(2, 2, count, 3 - slot));
    return [0, 1, 2]
      .slice(0, 3 - slot)
      .map((part) => g.op("Transpose", [g.op("Gather", [x, part], { axis: 3 })], { perm: [0, 2, 1, 3] }));
  });
  return heads.length === 3 ? heads : op.fail("it needs a query, a key and a value, each either apart or packed");
}

/** Keys and values that come as heads have their bias already. */
function withBias(op: OpContext, g: Composer, heads: OutletId[], bias: OutletId): OutletId[] {
  const count = op.int("num_heads");
  const sizes = concrete(heads.map((x) => shapeOf(g, x)[3]));
  const parts = g.ops("Split", [bias, sizes.map((size) => count * size)], {}, 3);
  return heads.map((x, slot) =>
    op.has(slot) && op.rank(slot) === 4 ? x : g.op("Add", [x, g.op("Reshape", [parts[slot], [count, 1, sizes[slot]]])]),
  );
}

/** In a beam search, `beams[b, beam, t]` is the beam of sequence b whose row of the past holds position t. */
function followingBeams(op: OpContext, g: Composer, past: OutletId, beams: OutletId): OutletId {
  const [batch, width] = op.shape("cache_indirection", 3);
  op.equal(
    D.mul(batch, width),
    shapeOf(g, past)[0],
    (has, needs) => `cache_indirection has ${has} beams, not ${needs}`,
  );
  const firsts = g.op("Mul", [countTo(g, axisSize(g, beams, 0)), axisSize(g, beams, 1)]);
  const used = g.op("Slice", [castTo(g, beams, "int64"), [0], axisSize(g, past, 2), [2]]);
  const rows = g.op("Flatten", [g.op("Add", [used, g.op("Unsqueeze", [firsts, [1, 2]])])], { axis: 2 });
  return g.op("GatherElements", [past, g.op("Expand", [g.op("Unsqueeze", [rows, [1, 3]]), g.op("Shape", [past])])]);
}

/** With `filled`, the past is a buffer of fixed size that holds so many positions, and the new ones are written behind. */
const multiHead: Composition = (op, g, ...inputs) => {
  const [query, key, value, bias, mask, scoreBias, pastKey, pastValue, filled, beams] = inputs;
  if (!pastKey !== !pastValue) op.fail("past_key and past_value must be given together");
  const plain = separateHeads(op, g, [query, key, value]);
  const heads = bias ? withBias(op, g, plain, bias) : plain;
  const buffers = pastKey && [pastKey, pastValue];
  if (!buffers || !filled) {
    if (buffers) refuse(op, "cache_indirection");
    const { output, all, scores } = attend(op, g, { heads, past: buffers, mask, bias: scoreBias });
    return [output, ...all, scores];
  }
  checkCount(op, "past_sequence_length", 1);
  const end = g.op("Reshape", [castTo(g, filled, "int64"), [1]]);
  const past = buffers.map((buffer) => {
    const held = g.op("Slice", [buffer, [0], end, [2]]);
    return beams ? followingBeams(op, g, held, beams) : held;
  });
  const { output, scores } = attend(op, g, { heads, past, mask, bias: scoreBias });
  const starts = g.op("Expand", [end, axisSize(g, pastKey, 0)]);
  return [output, ...buffers.map((buffer, at) => g.op("TensorScatter", [buffer, heads[at + 1], starts])), scores];
};

const SHARED: Attributes = {
  num_heads: "int!",
  scale: "float",
  unidirectional: ["int", 0],
  mask_filter_value: ["float", -10000],
};
const PACKED: Attributes = { ...SHARED, do_rotary: "int", past_present_share_buffer: "int" };
const TYPES = { T: "float16 bfloat16 float32" };

/** A mask of one axis may hold several runs of values, each with one for every sample. Only one run is a batch axis. */
function samplesApart(op: OpContext, mask: string, inputs: Record<string, number>, outputs?: number[]): AxisMap {
  const hasRuns = op.has(mask) && op.rank(mask) === 1 && !D.equals(op.shape(mask)[0], op.shape(0)[0]);
  return hasRuns
    ? []
    : batchAxes(op, { ...inputs, [mask]: 0, attention_bias: 0 }, { broadcast: ["attention_bias"], outputs });
}

const packedAxes = (op: OpContext) => samplesApart(op, "mask_index", { input: 0, past: 1 }, [0, 1]);

export const fusedAttentions = microsoft([
  {
    type: "Attention",
    axes: packedAxes,
    ...signed(
      "input:T weights:T bias:T? mask_index:int32? past:T? attention_bias:T? past_sequence_length:int32?",
      "output:T present:T?",
      { ...PACKED, qkv_hidden_sizes: "ints", rotary_embedding_dim: "int" },
      TYPES,
    ),
    compose: widened(attention),
  },
  {
    type: "QAttention",
    axes: packedAxes,
    ...signed(
      `input:Q weight:QB bias:T input_scale:T weight_scale:T mask_index:int32?
       input_zero_point:Q? weight_zero_point:QB? past:T?`,
      "output:T present:T?",
      PACKED,
      TYPES,
    ),
    compose: widened(quantisedAttention),
  },
  {
    type: "MultiHeadAttention",
    axes: (op) => samplesApart(op, "key_padding_mask", { query: 0, key: 0, value: 0, past_key: 0, past_value: 0 }),
    ...signed(
      `query:T key:T? value:T? bias:T? key_padding_mask:int32? attention_bias:T? past_key:T? past_value:T?
       past_sequence_length:int32? cache_indirection:int32?`,
      "output:T present_key:T? present_value:T? qk:T?",
      SHARED,
      TYPES,
    ),
    compose: widened(multiHead),
  },
]);
