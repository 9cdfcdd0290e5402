/**
 * GroupQueryAttention: causal attention over a cache, in which several query heads share one head of keys and values.
 * Each sequence fills the cache from its start, up to a length of its own.
 */
import type { OutletId } from "../../graph/ids.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { axisSize, packHeads, shapeOf } from "../attention/heads.ts";
import { concrete, type OpContext } from "../context.ts";
import type { Composer } from "../definition.ts";
import { castTo } from "../elementwise/operands.ts";
import { positive } from "../normalise/composed.ts";
import {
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
import { asHeads, checkHeads, HIDDEN, scoresOf } from "./heads.ts";

/** Where things lie in the new cache. What differs between sequences is [batch, 1]. */
interface Cache {
  readonly isPrompt: OutletId;
  /** 0, 1, … for each of its slots. */
  readonly slots: OutletId;
  /** The slot of the first new entry. */
  readonly starts: OutletId;
  readonly lengths: OutletId;
  /** Whether a sequence's length agrees with the sizes of both caches. */
  readonly fits: OutletId;
}

/** A call that brings `total` entries is a prompt: it starts at slot 0, and shorter sequences end in padding. */
function cacheOf(op: OpContext, g: Composer, q: OutletId, last: OutletId, total: OutletId, past?: OutletId): Cache {
  checkCount(op, "seqlens_k", shapeOf(g, q)[0]);
  checkCount(op, "total_sequence_length", 1);
  const [count, longest] = [axisSize(g, q, 2), g.op("Reshape", [castTo(g, total, "int64"), [1]])];
  const held = past ? axisSize(g, past, 2) : 0;
  const capacity = g.op("Max", [longest, held]);
  const lengths = g.op("Add", [g.op("Reshape", [castTo(g, last, "int64"), [-1, 1]]), 1]);
  const isPrompt = g.op("Equal", [count, longest]);
  const starts = g.op("Where", [isPrompt, 0, g.op("Sub", [lengths, count])]);
  const margins = [starts, g.op("Sub", [held, starts]), g.op("Sub", [capacity, lengths]), g.op("Sub", [lengths, 1])];
  return {
    isPrompt,
    slots: countTo(g, capacity),
    starts,
    lengths,
    fits: g.op("GreaterOrEqual", [g.op("Min", margins), 0]),
  };
}

/** The past up to each start, then the new entries, then zeros. Lengths that do not fit fail as an index out of range. */
function extended(g: Composer, { slots, starts, fits }: Cache, fresh: OutletId, past?: OutletId): OutletId {
  const count = axisSize(g, fresh, 2);
  const closed = g.op("Pad", [fresh], { pads: [0, 1], axes: [2] });
  const rows = past ? g.op("Concat", [closed, past], { axis: 2 }) : closed;
  const ofPast = g.op("Add", [slots, g.op("Add", [count, 1])]);
  const ofFresh = g.op("Min", [g.op("Sub", [slots, starts]), count]);
  const row = g.op("Where", [
    fits,
    g.op("Where", [g.op("Less", [slots, starts]), ofPast, ofFresh]),
    axisSize(g, rows, 2),
  ]);
  const perHead = g.op("Expand", [g.op("Unsqueeze", [row, [1, 3]]), concrete([1, shapeOf(g, fresh)[1], 1, 1])]);
  return g.op("GatherND", [rows, perHead], { batch_dims: 2 });
}

function headsOf(op: OpContext, g: Composer, query: OutletId, key?: OutletId, value?: OutletId): OutletId[] {
  const [all, shared] = [positive(op, "num_heads"), positive(op, "kv_num_heads")];
  if (all % shared !== 0) op.fail(`${all} query heads do not divide among ${shared} key heads`);
  if (!key !== !value) op.fail("key and value must be given together");
  const counts = [all, shared, shared];
  if (!key || !value) return g.ops("Split", [asHeads(op, g, query, all + 2 * shared), counts], { axis: 1 }, 3);
  const [q, k, v] = [query, key, value].map((x, slot) => asHeads(op, g, x, counts[slot]));
  checkHeads(op, g, "key", k, shapeOf(g, q).with(1, shared));
  checkHeads(op, g, "value", v, [...shapeOf(g, k)]);
  return [q, k, v];
}

/** 0 where a query at `places` sees a slot. A local window counts the query's own slot. */
function maskOf(op: OpContext, g: Composer, { slots, lengths }: Cache, places: OutletId): OutletId {
  const newest = g.op("Min", [places, g.op("Sub", [lengths, 1])]);
  const age = g.op("Sub", [g.op("Unsqueeze", [newest, [1, 2, 4]]), slots]);
  const [causal, window] = [g.op("GreaterOrEqual", [age, 0]), op.int("local_window_size")];
  if (window === 0) op.fail("local_window_size is 0, which hides every key");
  const seen = window < 0 ? causal : g.op("And", [causal, g.op("Less", [age, window])]);
  return g.op("Where", [seen, Tensor.scalar(0, "float32"), HIDDEN]);
}

/** [batch, head, …] as [batch, key head, member, …]. One head stands for all. */
function grouped(op: OpContext, g: Composer, x: OutletId): OutletId {
  const [[heads], shared] = [concrete([shapeOf(g, x)[1]]), op.int("kv_num_heads")];
  if (heads !== 1 && heads !== op.int("num_heads")) op.fail(`an operand has ${heads} heads, not 1 or num_heads`);
  const lifted = g.op("Unsqueeze", [x, [1]]);
  return heads === 1 ? lifted : g.op("Reshape", [lifted, [0, shared, heads / shared, 0, 0]]);
}

/** A prompt takes only the first of the positions, and counts on from it. */
function givenPositions(op: OpContext, g: Composer, { isPrompt }: Cache, positions: OutletId, places: OutletId) {
  op.broadcastTo(op.shape("position_ids", 2), shapeOf(g, places));
  const first = g.op("Slice", [positions, [0, 0], [1, 1]]);
  return g.op("Where", [isPrompt, g.op("Add", [places, first]), positions]);
}

/** The cache may have slots beyond the longest sequence, which the bias does not cover. */
function fittedBias(op: OpContext, g: Composer, { slots }: Cache, q: OutletId, bias: OutletId): OutletId {
  const [shape, total] = [op.shape("attention_bias", 4), op.size(op.dims("total_sequence_length")[0])];
  op.broadcastTo(shape.slice(0, 3), shapeOf(g, q).slice(0, 3));
  op.equal(shape[3], total, (has, needs) => `attention_bias covers ${has} keys, but total_sequence_length is ${needs}`);
  const pads = g.op("Concat", [[0], g.op("Sub", [axisSize(g, slots, 0), axisSize(g, bias, 3)])], { axis: 0 });
  return grouped(op, g, g.op("Pad", [bias, pads], { axes: [3] }));
}

function capped(op: OpContext, g: Composer, scores: OutletId): OutletId {
  const cap = op.float("softcap", 0);
  return cap > 0 ? g.op("Mul", [g.op("Tanh", [g.op("Div", [scores, cap])]), cap]) : scores;
}

/** A sink is one more score, whose value is 0. It leaves the others a share of sigmoid(log Σ e^score - sink). */
function drained(op: OpContext, g: Composer, y: OutletId, scores: OutletId, sink?: OutletId): OutletId {
  if (!sink && op.int("smooth_softmax") !== 1) return y;
  checkVectors(op, op.int("num_heads"), "head_sink");
  const level = sink ? grouped(op, g, g.op("Unsqueeze", [sink, [0, 2, 3]])) : 0;
  return g.op("Mul", [y, g.op("Sigmoid", [g.op("Sub", [g.op("ReduceLogSumExp", [scores, [-1]]), level])])]);
}

const groupQuery: Composition = (op, g, ...inputs) => {
  const [query, key, value, pastKey, pastValue, last, total, cos, sin, positions, bias, sink] = inputs;
  refuse(op, "k_scale", "v_scale", "kv_cache_bit_width", "qk_output");
  for (const name of ["k_quant_type", "v_quant_type"]) op.choice(name, ["NONE"]);
  if (!pastKey !== !pastValue) op.fail("past_key and past_value must be given together");
  if (pastKey) op.shaped("past_value", op.shape("past_key", 4));
  const [q, k, v] = headsOf(op, g, query, key, value);
  const cache = cacheOf(op, g, q, last, total, pastKey);
  const places = g.op("Add", [cache.starts, countTo(g, axisSize(g, q, 2))]);
  const turned = (x: OutletId) => {
    if (!op.flag("do_rotary")) return x;
    const [half] = concrete([op.shape("cos_cache", 2)[1]]);
    const settings = { interleaved: op.flag("rotary_interleaved"), rotary_embedding_dim: 2 * half };
    return g.op(
      "RotaryEmbedding",
      [x, cos, sin, positions ? givenPositions(op, g, cache, positions, places) : places],
      settings,
    );
  };
  const present = [extended(g, cache, turned(k), pastKey), extended(g, cache, v, pastValue)];
  const [keys, values] = present.map((x) => g.op("Unsqueeze", [x, [2]]));
  const plain = capped(op, g, scoresOf(op, g, grouped(op, g, turned(q)), keys));
  const scores = g.op("Add", [plain, plus(g, maskOf(op, g, cache, places), bias && fittedBias(op, g, cache, q, bias))]);
  const y = drained(op, g, g.op("MatMul", [g.op("Softmax", [scores]), values]), scores, sink);
  return [packHeads(g, g.op("Squeeze", [g.op("Reshape", [y, [0, 1, op.int("num_heads"), 0, 0]]), [1]])), ...present];
};

export const groupQueryAttentions = microsoft([
  {
    type: "GroupQueryAttention",
    ...signed(
      `query:T key:T? value:T? past_key:T? past_value:T? seqlens_k:int32 total_sequence_length:int32
       cos_cache:T? sin_cache:T? position_ids:int64? attention_bias:T? head_sink:T? k_scale:float32? v_scale:float32?`,
      "output:T present_key:T? present_value:T? output_qk:T?",
      {
        num_heads: "int!",
        kv_num_heads: "int!",
        scale: "float",
        softcap: "float",
        do_rotary: "int",
        rotary_interleaved: "int",
        local_window_size: ["int", -1],
        smooth_softmax: ["int", -1],
        qk_output: ["int", 0],
        k_quant_type: ["string", "NONE"],
        v_quant_type: ["string", "NONE"],
        kv_cache_bit_width: "int",
      },
      { T: "float16 bfloat16 float32" },
    ),
    compose: widened(groupQuery),
  },
]);
