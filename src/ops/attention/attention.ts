/**
 * Attention: softmax(softcap(q·kᵀ·scale) + bias)·v, where the bias is the sum of the masks. A query that the masks
 * let see no key gives zeros.
 */

import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { type DType, dtypeOfCode, isFloat } from "../../tensor/dtype.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { type AxisMap, batchAxes, firstAxisIfRank } from "../axes.ts";
import { concrete, type OpContext } from "../context.ts";
import type { Composer, ComposerInput, Definition } from "../definition.ts";
import { castTo, workingFloat } from "../elementwise/operands.ts";
import {
  type AttentionSizes,
  attentionSizes,
  axisSize,
  headsShape,
  isWhollyMasked,
  packHeads,
  repeatHeads,
  softcapped,
  splitHeads,
} from "./heads.ts";

/** From this opset on, a mask may stop short of the last keys, which it then shuts out. */
const SHORT_MASKS = 24;

export const scaleOf = (op: OpContext, { keySize }: AttentionSizes): number =>
  op.has("scale") ? op.float("scale") : 1 / Math.sqrt(concrete([keySize])[0]);

export function softmaxType(op: OpContext): DType {
  if (!op.has("softmax_precision")) return workingFloat(op.dtype("Q"));
  const code = op.int("softmax_precision");
  const dtype = dtypeOfCode(code);
  return dtype && isFloat(dtype) ? dtype : op.fail(`softmax_precision is ${code}, which is no float type`);
}

/** Which of the four stages of the scores is the last output. */
function shownStage(op: OpContext): number {
  const mode = op.int("qk_matmul_output_mode");
  return mode >= 0 && mode <= 3
    ? mode
    : op.unsupported(`qk_matmul_output_mode is ${mode}; it can be 0, 1, 2, 3`, "attribute");
}

/** `keys` counts the past ones too. */
function sizesWithPast(op: OpContext): AttentionSizes {
  const rank = op.rank("Q");
  const apart = (name: string) => headsShape(op, name, name === "Q" ? "q_num_heads" : "kv_num_heads", rank);
  const sizes = attentionSizes(op, ["Q", "K", "V"].map(apart));
  if (op.has("past_key") !== op.has("past_value")) op.fail("past_key and past_value must be given together");
  if (!op.has("past_key")) return sizes;
  const [batch, sharedHeads, past, keySize] = op.shaped("past_key", [
    sizes.batch,
    sizes.sharedHeads,
    op.shape("past_key", 4)[2],
    sizes.keySize,
  ]);
  const valueSize = op.shaped("past_value", [batch, sharedHeads, past, sizes.valueSize])[3];
  return { ...sizes, batch, sharedHeads, keySize, valueSize, keys: D.add(past, sizes.keys) };
}

function checkedSizes(op: OpContext): AttentionSizes {
  const sizes = sizesWithPast(op);
  const { batch, heads, queries, keys } = sizes;
  shownStage(op);
  if (op.has("nonpad_kv_seqlen")) op.shaped("nonpad_kv_seqlen", [batch]);
  const mask = op.has("attn_mask") ? op.fact("attn_mask").shape : undefined;
  if (!mask?.length) return sizes;
  const covered = op.version < SHORT_MASKS ? keys : mask[mask.length - 1];
  op.atMost(covered, keys, (given, all) => `attn_mask covers ${given} keys, but there are ${all}`);
  op.broadcastTo(mask, [batch, heads, queries, covered]);
  return sizes;
}

function outputShapes(op: OpContext): (readonly D.Dim[])[] {
  const { batch, heads, sharedHeads, queries, keys, keySize, valueSize } = checkedSizes(op);
  return [
    op.rank("Q") === 3 ? [batch, queries, D.mul(heads, valueSize)] : [batch, heads, queries, valueSize],
    [batch, sharedHeads, keys, keySize],
    [batch, sharedHeads, keys, valueSize],
    [batch, heads, queries, keys],
  ];
}

/** 0, 1, 2, … along the sequence of heads that are apart. */
const positionsIn = (graph: Composer, x: OutletId) =>
  graph.op("Range", [0, graph.op("Squeeze", [axisSize(graph, x, 2)]), 1]);

const admitting = (graph: Composer, admitted: OutletId, dtype: DType) =>
  graph.op("Where", [admitted, Tensor.scalar(0, dtype), Number.NEGATIVE_INFINITY]);

/** Query i sees key j where j ≤ i + offset. The offset counts the keys that come before the first query. */
function causalMask(graph: Composer, q: OutletId, k: OutletId, offset?: OutletId): OutletId {
  const own = graph.op("Unsqueeze", [positionsIn(graph, q), [1]]);
  return graph.op("LessOrEqual", [positionsIn(graph, k), offset ? graph.op("Add", [own, offset]) : own]);
}

function givenBias(op: OpContext, graph: Composer, mask: OutletId, k: OutletId, dtype: DType): OutletId {
  const bias = op.dtype("attn_mask") === "bool" ? admitting(graph, mask, dtype) : castTo(graph, mask, dtype);
  const covered = op.shape("attn_mask").at(-1);
  if (op.version < SHORT_MASKS || covered === undefined || D.equals(covered, sizesWithPast(op).keys)) return bias;
  const missing = graph.op("Sub", [axisSize(graph, k, 2), axisSize(graph, mask, -1)]);
  return graph.op("Pad", [bias, graph.op("Concat", [[0], missing], { axis: 0 }), Number.NEGATIVE_INFINITY, [-1]]);
}

function attend(op: OpContext, graph: Composer, ...inputs: OutletId[]): OutletId[] {
  const [query, key, value, mask, pastKey, pastValue, lengths] = inputs;
  const sizes = checkedSizes(op);
  const dtype = workingFloat(op.dtype("Q"));
  const withPast = (past: ComposerInput, x: OutletId, size: D.Dim) => {
    const fresh = splitHeads(graph, x, sizes.sharedHeads, size);
    return past ? graph.op("Concat", [past, fresh], { axis: 2 }) : fresh;
  };
  const q = castTo(graph, splitHeads(graph, query, sizes.heads, sizes.keySize), dtype);
  const keys = withPast(pastKey, key, sizes.keySize);
  const values = withPast(pastValue, value, sizes.valueSize);
  const [k, v] = [keys, values].map((x) => repeatHeads(graph, castTo(graph, x, dtype), sizes));

  const biases = mask ? [givenBias(op, graph, mask, keys, dtype)] : [];
  const filled = lengths && graph.op("Unsqueeze", [lengths, [1, 2, 3]]);
  if (op.flag("is_causal")) {
    // In a cache of fixed size, the queries are the last of the keys that are filled.
    const offset = pastKey ? axisSize(graph, pastKey, 2) : filled && graph.op("Sub", [filled, axisSize(graph, q, 2)]);
    biases.push(admitting(graph, causalMask(graph, q, keys, offset), dtype));
  }
  const isFilled = filled && graph.op("Less", [positionsIn(graph, keys), filled]);
  if (isFilled) biases.push(admitting(graph, isFilled, dtype));
  const bias = biases.length > 0 ? biases.reduce((sum, term) => graph.op("Add", [sum, term])) : undefined;
  // A causal mask alone always shows the first key.
  const isBlind = bias && (mask || lengths) && isWhollyMasked(graph, bias, op.dtype("Q"));
  const zeroIfBlind = (x: OutletId) => (isBlind ? graph.op("Where", [isBlind, 0, x]) : x);

  const products = graph.op("MatMul", [q, graph.op("Transpose", [k], { perm: [0, 1, 3, 2] })]);
  const scaled = graph.op("Mul", [products, scaleOf(op, sizes)]);
  const capped = softcapped(graph, scaled, op.float("softcap"));
  const biased = bias ? graph.op("Add", [capped, bias]) : capped;
  // A slot that is not filled may hold anything, and adding -∞ does not hide a NaN.
  const masked = isFilled ? graph.op("Where", [isFilled, biased, Number.NEGATIVE_INFINITY]) : biased;
  // Scores of 0 keep NaN out of a blind query's softmax, and so out of the gradients.
  const weights = graph.op("Softmax", [castTo(graph, zeroIfBlind(masked), softmaxType(op))], { axis: -1 });
  const y = castTo(graph, zeroIfBlind(graph.op("MatMul", [castTo(graph, weights, dtype), v])), op.dtype("Q"));
  const shown = [scaled, capped, masked, zeroIfBlind(weights)][shownStage(op)];
  return [op.rank("Q") === 3 ? packHeads(graph, y) : y, keys, values, castTo(graph, shown, op.dtype("Q"))];
}

function attentionAxes(op: OpContext): AxisMap {
  const inputs = { Q: 0, K: 0, V: 0, past_key: 0, past_value: 0, nonpad_kv_seqlen: 0 };
  return batchAxes(op, { ...inputs, attn_mask: firstAxisIfRank(op, "attn_mask", 4) }, { broadcast: ["attn_mask"] });
}

export const attentions: Definition[] = [
  { type: "Attention", axes: attentionAxes, infer: outputShapes, compose: attend },
];
