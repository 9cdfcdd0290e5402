/** Tensors of attention heads: packed as [batch, sequence, heads · size], or apart as [batch, heads, sequence, size]. */
import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { DType } from "../../tensor/dtype.ts";
import { concrete, known, type OpContext } from "../context.ts";
import type { Composer, ComposerInput } from "../definition.ts";

export const SWAP_HEADS = [0, 2, 1, 3];

/** An input's shape with its heads apart. If it is packed, `attribute` counts them. */
export function headsShape(op: OpContext, name: string, attribute: string, rank = op.rank(name)): readonly D.Dim[] {
  if (rank === 4) return op.shape(name, 4);
  if (rank !== 3) op.fail(`input ${name} must have 3 or 4 axes, not ${rank}`);
  const [[batch, length, hidden], heads] = [op.shape(name, 3), op.int(attribute, 0)];
  if (heads < 1) op.fail(`input ${name} has 3 axes, so ${attribute} must be at least 1`);
  op.equal(D.mod(hidden, heads), 0, () => `the width ${D.format(hidden)} of ${name} is not that of ${heads} heads`);
  return [batch, heads, length, D.floorDiv(hidden, heads)];
}

export interface AttentionSizes {
  readonly batch: D.Dim;
  readonly heads: D.Dim;
  /** Each head of keys and values serves a run of query heads. */
  readonly sharedHeads: D.Dim;
  readonly queries: D.Dim;
  readonly keys: D.Dim;
  readonly keySize: D.Dim;
  readonly valueSize: D.Dim;
}

/** Checks the shapes of queries, keys and values, each with its heads apart, against one another. */
export function attentionSizes(op: OpContext, [q, k, v]: readonly (readonly D.Dim[])[]): AttentionSizes {
  const agreed = (what: string, left: D.Dim, right: D.Dim) =>
    op.equal(left, right, (a, b) => `the ${what}: ${a} meets ${b}`);
  const sharedHeads = agreed("keys and values differ in heads", k[1], v[1]);
  const uneven = () => `${D.format(q[1])} query heads cannot share ${D.format(sharedHeads)} key heads evenly`;
  op.atMost(1, sharedHeads, uneven);
  op.equal(D.mod(q[1], sharedHeads), 0, uneven);
  return {
    batch: [q[0], k[0], v[0]].reduce((a, b) => agreed("inputs differ in batch size", a, b)),
    heads: q[1],
    sharedHeads,
    queries: q[2],
    keys: agreed("keys and values differ in length", k[2], v[2]),
    keySize: agreed("queries and keys differ in head size", q[3], k[3]),
    valueSize: v[3],
  };
}

export const shapeOf = (graph: Composer, x: OutletId): readonly D.Dim[] => known(graph.fact(x).shape);

/** The size of an axis, as a vector of one entry. */
export const axisSize = (graph: Composer, x: OutletId, axis: number): OutletId =>
  graph.op("Shape", [x], { start: axis, end: axis === -1 ? undefined : axis + 1 });

const reshapeTo = (graph: Composer, x: OutletId, parts: ComposerInput[]) =>
  graph.op("Reshape", [x, graph.op("Concat", parts, { axis: 0 })], { allowzero: 1 });

/** Takes packed heads apart. Heads that are apart stay so. */
export function splitHeads(graph: Composer, x: OutletId, heads: D.Dim, size: D.Dim): OutletId {
  if (shapeOf(graph, x).length === 4) return x;
  return graph.op("Transpose", [graph.op("Reshape", [x, [0, 0, ...concrete([heads, size])]])], { perm: SWAP_HEADS });
}

export function packHeads(graph: Composer, x: OutletId): OutletId {
  const [, heads, , size] = shapeOf(graph, x);
  const swapped = graph.op("Transpose", [x], { perm: SWAP_HEADS });
  return graph.op("Reshape", [swapped, [0, 0, ...concrete([D.mul(heads, size)])]]);
}

/** Gives each query head its own copy of the head that it shares. */
export function repeatHeads(graph: Composer, x: OutletId, { heads, sharedHeads }: AttentionSizes): OutletId {
  if (D.equals(heads, sharedHeads)) return x;
  const [all, shared] = concrete([heads, sharedHeads]);
  const repeated = graph.op("Expand", [graph.op("Unsqueeze", [x, [2]]), [1, 1, all / shared, 1, 1]]);
  return reshapeTo(graph, repeated, [axisSize(graph, x, 0), [all], graph.op("Shape", [x], { start: 2 })]);
}

/** cap · tanh(x / cap), which keeps scores within ±cap. A cap of 0 stands for none. */
export const softcapped = (graph: Composer, x: OutletId, cap: number): OutletId =>
  cap > 0 ? graph.op("Mul", [graph.op("Tanh", [graph.op("Div", [x, cap])]), cap]) : x;

export const LOWEST_FLOAT32 = -(2 - 2 ** -23) * 2 ** 127;

/** The least finite value of each float type that is narrower than a double. */
const LOWEST: Partial<Record<DType, number>> = {
  float16: -65504,
  bfloat16: -(2 - 2 ** -7) * 2 ** 127,
  float32: LOWEST_FLOAT32,
};

/**
 * Whether a bias hides every key from a query, with an axis of 1 for the keys. Exporters hide a key with -∞ or with
 * the least finite value of `dtype`, and onnxruntime takes both for hidden.
 */
export function isWhollyMasked(graph: Composer, bias: OutletId, dtype: DType): OutletId {
  const greatest = shapeOf(graph, bias).length > 0 ? graph.op("ReduceMax", [bias, [-1]]) : bias;
  return graph.op("LessOrEqual", [greatest, LOWEST[dtype] ?? -Number.MAX_VALUE]);
}
