/** GroupQueryAttention: attention over a cache, in which several query heads share one head of keys and values. */

import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { axisSize, isWhollyMasked, shapeOf, softcapped } from "../attention/heads.ts";
import { batchAxes, firstAxisIfRank } from "../axes.ts";
import { concrete, type OpContext } from "../context.ts";
import type { Composer } from "../definition.ts";
import { castTo } from "../elementwise/operands.ts";
import { positive } from "../normalise/composed.ts";
import { appendingStep, type DecodingStep, encodingOf, entriesAt, generalStep } from "./cache.ts";
import { type Composition, checkVectors, countTo, microsoft, oneOf, signed, widened } from "./domain.ts";
import { asHeads, checkHeads, scoresOf } from "./heads.ts";

function headsOf(op: OpContext, g: Composer, query: OutletId, key?: OutletId, value?: OutletId): OutletId[] {
  const all = positive(op, "num_heads");
  const shared = positive(op, "kv_num_heads");
  if (all % shared !== 0) op.fail(`${all} query heads do not divide among ${shared} key heads`);
  if (!key !== !value) op.fail("key and value must be given together");
  const counts = [all, shared, shared];
  if (!key || !value) return g.ops("Split", [asHeads(op, g, query, all + 2 * shared), counts], { axis: 1 }, 3);
  const [q, k, v] = [query, key, value].map((x, slot) => asHeads(op, g, x, counts[slot]));
  const [batch, , queries, size] = shapeOf(g, q);
  const keys = shapeOf(g, k)[2];
  checkHeads(op, g, "key", k, [batch, shared, undefined, size]);
  const complaint = () => `there are ${D.format(queries)} queries, so there must be as many new keys, or none`;
  op.equal(D.mul(keys, D.sub(queries, keys)), 0, complaint);
  checkHeads(op, g, "value", v, [...shapeOf(g, k)]);
  return [q, k, v];
}

/** Whether a query at `places` sees each attended slot. A local window counts the query's own position. */
function visibility(op: OpContext, g: Composer, { attended, lengths }: DecodingStep, places: OutletId): OutletId {
  const isCausal = oneOf(op, "causal", [0, 1]) === 1;
  const window = op.int("local_window_size");
  if (window >= 0 && !isCausal) op.unsupported("local_window_size is supported only with causal");
  const positions = g.op("Unsqueeze", [attended, [-4, -3, -2]]);
  const perQuery = (x: OutletId) => g.op("Unsqueeze", [x, [1, 2, 4]]);
  const last = g.op("Sub", [lengths, 1]);
  const hasCome = g.op("LessOrEqual", [positions, perQuery(isCausal ? g.op("Min", [places, last]) : last)]);
  if (window < 0) return hasCome;
  return g.op("And", [hasCome, g.op("Greater", [positions, perQuery(g.op("Sub", [places, window]))])]);
}

/** [batch, head, …] as [batch, key head, member, …]. One head stands for all. */
function grouped(op: OpContext, g: Composer, x: OutletId): OutletId {
  const [heads] = concrete([shapeOf(g, x)[1]]);
  const shared = op.int("kv_num_heads");
  if (heads !== 1 && heads !== op.int("num_heads")) op.fail(`an operand has ${heads} heads, not 1 or num_heads`);
  const lifted = g.op("Unsqueeze", [x, [1]]);
  return heads === 1 ? lifted : g.op("Reshape", [lifted, [0, shared, heads / shared, 0, 0]]);
}

/** The inverse of `grouped`. */
const ungrouped = (op: OpContext, g: Composer, x: OutletId) =>
  g.op("Squeeze", [g.op("Reshape", [x, [0, 1, op.int("num_heads"), 0, 0]]), [1]]);

/** A prompt takes only the first of the positions, and counts on from it. */
function givenPositions(op: OpContext, g: Composer, { isPrompt }: DecodingStep, positions: OutletId, places: OutletId) {
  op.broadcastTo(op.shape("position_ids", 2), shapeOf(g, places));
  const first = g.op("Slice", [positions, [0, 0], [1, 1]]);
  return g.op("Where", [isPrompt, g.op("Add", [places, first]), positions]);
}

/** The bias has a column for each position up to the greatest length, and the scores one for each attended slot. */
function fittedBias(
  op: OpContext,
  g: Composer,
  { attended, evicted }: DecodingStep,
  q: OutletId,
  bias: OutletId,
): OutletId {
  const shape = op.shape("attention_bias", 4);
  const total = op.size(op.dims("total_sequence_length")[0]);
  op.broadcastTo(shape.slice(0, 3), shapeOf(g, q).slice(0, 3));
  op.equal(shape[3], total, (has, needs) => `attention_bias covers ${has} keys, but total_sequence_length is ${needs}`);
  const width = axisSize(g, bias, 3);
  if (!evicted) {
    const pads = g.op("Concat", [[0], g.op("Sub", [axisSize(g, attended, 0), width])], { axis: 0 });
    return grouped(op, g, g.op("Pad", [bias, pads], { axes: [3] }));
  }
  const columns = g.op("Unsqueeze", [g.op("Min", [attended, g.op("Sub", [width, 1])]), [1, 2]]);
  const rowsOf = (x: OutletId) => g.op("Concat", [g.op("Shape", [x], { end: 3 }), [1]], { axis: 0 });
  const operands = [g.op("Expand", [bias, rowsOf(columns)]), g.op("Expand", [columns, rowsOf(bias)])];
  return grouped(op, g, g.op("GatherElements", operands, { axis: 3 }));
}

/** A sink is one more score, whose value is 0. It leaves the others a share of sigmoid(log Σ e^score - sink). */
function shareBesideSink(op: OpContext, g: Composer, scores: OutletId, sink?: OutletId): OutletId | undefined {
  if (!sink && op.int("smooth_softmax") !== 1) return undefined;
  checkVectors(op, op.int("num_heads"), "head_sink");
  const level = sink ? grouped(op, g, g.op("Unsqueeze", [sink, [0, 2, 3]])) : 0;
  return g.op("Sigmoid", [g.op("Sub", [g.op("ReduceLogSumExp", [scores, [-1]]), level])]);
}

function normalised(op: OpContext, g: Composer, x: OutletId, name: string, weight?: OutletId): OutletId {
  checkVectors(op, shapeOf(g, x)[3], name);
  return weight ? g.op("RMSNormalization", [x, weight], { epsilon: op.float("qk_norm_epsilon") }) : x;
}

/** `positions` has a column for each query, and the new keys are as many or none. */
function rotated(op: OpContext, g: Composer, x: OutletId, tables: OutletId[], positions: OutletId): OutletId {
  if (!op.flag("do_rotary")) return x;
  const [half] = concrete([op.shape("cos_cache", 2)[1]]);
  const settings = { interleaved: op.flag("rotary_interleaved"), rotary_embedding_dim: 2 * half };
  const hasAll = D.equals(shapeOf(g, x)[2], shapeOf(g, positions)[1]);
  const own = hasAll ? positions : g.op("Slice", [positions, [0], axisSize(g, x, 2), [1]]);
  return g.op("RotaryEmbedding", [x, ...tables, own], settings);
}

function groupQuery(stepOf: typeof generalStep, op: OpContext, g: Composer, inputs: readonly OutletId[]): OutletId[] {
  const [query, key, value, pastKey, pastValue, last, total, cos, sin, given, bias, sink] = inputs;
  const [keyScale, valueScale, queryNorm, keyNorm] = inputs.slice(12);
  const shownStage = oneOf(op, "qk_output", [0, 1, 2]);
  if (op.wants(3) && op.flag("sliding_window_cache")) op.unsupported("a sliding cache has no output_qk");
  if (!pastKey !== !pastValue) op.fail("past_key and past_value must be given together");
  if (pastKey) op.shaped("past_value", op.shape("past_key", 4));
  const [q, k, v] = headsOf(op, g, query, key, value);
  const step = stepOf(op, g, { queries: q, keys: k, past: pastKey, last, total, bias });
  const places = g.op("Add", [step.starts, countTo(g, axisSize(g, q, 2))]);
  const positions = given && op.flag("do_rotary") ? givenPositions(op, g, step, given, places) : places;
  const queries = rotated(op, g, normalised(op, g, q, "q_norm_weight", queryNorm), [cos, sin], positions);
  const newKeys = rotated(op, g, normalised(op, g, k, "k_norm_weight", keyNorm), [cos, sin], positions);

  function cached(name: string, fresh: OutletId, past?: OutletId, scale?: OutletId) {
    const { encode, decode } = encodingOf(op, g, name, concrete([shapeOf(g, fresh)[3]])[0], scale);
    const stored = encode(fresh);
    const present = entriesAt(g, step, step.retained, stored, past);
    const attended = step.attended === step.retained ? present : entriesAt(g, step, step.attended, stored, past);
    return { present, attended: g.op("Unsqueeze", [decode(attended), [2]]) };
  }
  const keys = cached("k", newKeys, pastKey, keyScale);
  const values = cached("v", v, pastValue, valueScale);

  const isSeen = visibility(op, g, step, places);
  const addend = bias ? fittedBias(op, g, step, q, bias) : Tensor.scalar(0, "float32");
  const mask = g.op("Where", [isSeen, addend, Number.NEGATIVE_INFINITY]);
  // A query in the padding may see no key, under a bias or a window. It gives zeros.
  const isBlind = bias || op.int("local_window_size") >= 0 ? isWhollyMasked(g, mask, "float32") : undefined;
  const zeroIfBlind = (x: OutletId) => (isBlind ? g.op("Where", [isBlind, 0, x]) : x);
  const products = softcapped(g, scoresOf(op, g, grouped(op, g, queries), keys.attended), op.float("softcap", 0));
  const scores = g.op("Add", [products, mask]);
  const finite = zeroIfBlind(scores);
  const weights = g.op("Softmax", [finite]);
  const share = shareBesideSink(op, g, finite, sink);
  const drained = (x: OutletId) => zeroIfBlind(share ? g.op("Mul", [x, share]) : x);
  const byQuery = g.op("Transpose", [drained(g.op("MatMul", [weights, values.attended]))], { perm: [0, 3, 1, 2, 4] });
  const y = g.op("Reshape", [byQuery, [0, 0, ...concrete([D.product(shapeOf(g, byQuery).slice(2))])]]);
  if (!op.wants(3) || shownStage === 0) return [y, keys.present, values.present];
  const shown = ungrouped(op, g, shownStage === 1 ? g.op("Where", [isSeen, scores, 0]) : drained(weights));
  const end = g.op("Reshape", [castTo(g, total, "int64"), [1]]);
  return [y, keys.present, values.present, g.op("Slice", [shown, [0], end, [3]])];
}

const composedWith = (stepOf: typeof generalStep): Composition =>
  widened((op, g, ...inputs) => groupQuery(stepOf, op, g, inputs));

/** The op for runs that only add to the end of the cache. Any other run fails. */
export const appendingGroupQuery = composedWith(appendingStep);

/** Whether a node has a past that can grow, and brings a key for each query. */
export const mayAppend = (op: OpContext): boolean =>
  op.has("past_key") &&
  typeof op.shape("past_key", 4)[2] !== "number" &&
  !op.flag("sliding_window_cache") &&
  (!op.has("key") || D.equals(op.shape("key")[1], op.shape("query")[1]));

export const groupQueryAttentions = microsoft([
  {
    type: "GroupQueryAttention",
    axes(op) {
      // A prompt counts on from the first sample's position.
      if (op.has("position_ids")) return [];
      const inputs = { query: 0, key: 0, value: 0, past_key: 0, past_value: 0, attention_bias: 0 };
      return batchAxes(
        op,
        { ...inputs, seqlens_k: firstAxisIfRank(op, "seqlens_k", 1) },
        { broadcast: ["attention_bias"] },
      );
    },
    maskLengthsInput: 5,
    shapeInputs: ["total_sequence_length"],
    ...signed(
      `query:T key:T? value:T? past_key:C? past_value:C? seqlens_k:int32 total_sequence_length:int32
       cos_cache:T? sin_cache:T? position_ids:int64? attention_bias:T? head_sink:T? k_scale:float32? v_scale:float32?
       q_norm_weight:T? k_norm_weight:T?`,
      "output:T present_key:C? present_value:C? output_qk:T?",
      {
        num_heads: "int!",
        kv_num_heads: "int!",
        causal: ["int", 1],
        sliding_window_cache: ["int", 0],
        qk_norm_epsilon: ["float", Math.fround(1e-6)],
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
      { T: "float16 bfloat16 float32", C: "float16 bfloat16 float32 int8 uint8" },
    ),
    compose: composedWith(generalStep),
  },
]);
