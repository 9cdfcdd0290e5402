/** Ops whose contents decide which elements they keep. */

import * as D from "../../dims/index.ts";
import { MAX_VALUES } from "../../graph/fact.ts";
import type { Elements, Scalar } from "../../tensor/dtype.ts";
import { range, sizeOf, stridesOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { wholeAlong } from "../axes.ts";
import { type EvalContext, ifDetermined, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { whenConstantNaN } from "../disputes.ts";
import { take } from "../layout/copy.ts";
import { addedAt, indexedAxis } from "./indices.ts";

/** Ascending, with NaN above everything and equal to itself. */
function compare(a: Scalar, b: Scalar): number {
  return a < b ? -1 : a > b ? 1 : Number(Number.isNaN(a)) - Number(Number.isNaN(b));
}

function nonZeroPositions(x: Tensor): number[] {
  const [data, zero] = [x.data, Tensor.zeros([], x.dtype).get()];
  const positions: number[] = [];
  for (let at = 0; at < data.length; at++) if (data[at] !== zero) positions.push(at);
  return positions;
}

/** Without the attribute `axis`, an op works on its input flattened. */
function workingShape(op: OpContext): { shape: readonly D.Dim[]; axis: number } {
  if (op.has("axis")) return { shape: op.shape(0), axis: indexedAxis(op) };
  return { shape: [ifDetermined(() => D.product(op.shape(0))) ?? D.fresh("unknown")], axis: 0 };
}

const workingTensor = (op: OpContext) => (op.has("axis") ? op.tensor(0) : op.tensor(0).reshape([op.tensor(0).size]));

/** The entries that a Compress keeps of an axis of this size. Its condition may be longer, and of any shape. */
function keptEntries(op: OpContext, size: number): number[] {
  const picks = nonZeroPositions(op.tensor(1));
  const last = picks.at(-1) ?? -1;
  if (last >= size) op.lapse(`the condition selects entry ${last} of an axis of size ${size}`);
  return picks.filter((pick) => pick < size);
}

function compressedShape(op: OpContext): D.Dim[] {
  const { shape, axis } = workingShape(op);
  const rank = op.fact(1).shape?.length ?? 1;
  if (rank !== 1) op.lapse(`input condition must have 1 axis, not ${rank}`);
  if (!op.fact(1).constant) return shape.with(axis, D.fresh("data"));
  const size = shape[axis];
  if (typeof size === "number") return shape.with(axis, keptEntries(op, size).length);
  const picks = nonZeroPositions(op.tensor(1));
  const last = picks.at(-1) ?? -1;
  const fits = op.assumeAtMost(last + 1, size, (_, has) => `the condition selects entry ${last} of ${has}`);
  return shape.with(axis, fits ? picks.length : D.fresh("data"));
}

function compressed(op: EvalContext): Tensor {
  const x = workingTensor(op);
  const { axis } = workingShape(op);
  return take(x, axis, keptEntries(op, x.shape[axis]));
}

/** A scalar counts as a vector of one element, as in onnxruntime. */
const nonZeroRank = (rank: number) => Math.max(rank, 1);

function nonZeroIndices(x: Tensor): Tensor {
  const positions = nonZeroPositions(x);
  const indices = new BigInt64Array(nonZeroRank(x.rank) * positions.length);
  for (const [axis, stride] of stridesOf(x.shape).entries()) {
    for (let i = 0; i < positions.length; i++) {
      indices[axis * positions.length + i] = BigInt(Math.floor(positions[i] / stride) % x.shape[axis]);
    }
  }
  return Tensor.from(indices, [nonZeroRank(x.rank), positions.length]);
}

function unique(op: EvalContext): Tensor[] {
  const [x, { axis }] = [workingTensor(op), workingShape(op)];
  const [count, width] = [x.shape[axis], sizeOf(x.shape.toSpliced(axis, 1))];
  const rows = x.transpose([axis, ...range(x.rank).toSpliced(axis, 1)]).data;
  const compareRows = (a: number, b: number) => {
    let order = 0;
    for (let i = 0; i < width && order === 0; i++) order = compare(rows[a * width + i], rows[b * width + i]);
    return order;
  };
  // The sort is stable, so each group starts with its first occurrence.
  const groups: number[][] = [];
  for (const row of range(count).sort(compareRows)) {
    const group = groups.at(-1);
    if (group && compareRows(group[0], row) === 0) group.push(row);
    else groups.push([row]);
  }
  if (!op.flag("sorted")) groups.sort((a, b) => a[0] - b[0]);
  const inverse = new Array<number>(count);
  for (const [index, group] of groups.entries()) for (const row of group) inverse[row] = index;
  const firsts = groups.map(([first]) => first);
  const lists = [firsts, inverse, groups.map(({ length }) => length)];
  return [take(x, axis, firsts), ...lists.map((list) => Tensor.from(list, undefined, "int64"))];
}

function topShape(op: OpContext): D.Dim[] {
  const [shape, axis] = [op.shape(0), indexedAxis(op)];
  const given = ifDetermined(() => op.dims("k")) ?? [D.fresh("value")];
  if (given.length !== 1) op.fail(`k must be one value, not ${given.length}`);
  const k = op.size(given[0]);
  op.atMost(k, shape[axis], (a, b) => `k is ${a}, but axis ${axis} has size ${b}`);
  return shape.with(axis, k);
}

/** The first `k` of 0, …, count - 1 in an order. Most candidates are ruled out by one comparison with the k-th best. */
function firstInOrder(count: number, k: number, order: (a: number, b: number) => number): number[] {
  const best: number[] = [];
  const prune = () => {
    best.sort(order).length = k;
    return best[k - 1];
  };
  let cutoff: number | undefined;
  for (let candidate = 0; candidate < count; candidate++) {
    if (cutoff !== undefined && order(candidate, cutoff) > 0) continue;
    if (best.push(candidate) === 2 * k) cutoff = prune();
  }
  prune();
  return best;
}

/** The result is always sorted, which `sorted = 0` allows too. */
function top(op: EvalContext): Tensor[] {
  const [x, axis, values] = [op.tensor(0), indexedAxis(op), op.allocate()];
  const [size, k, inner] = [x.shape[axis], values.shape[axis], sizeOf(x.shape.slice(axis + 1))];
  const [from, indices, sign] = [x.data, new BigInt64Array(values.size), op.int("largest", 1) === 0 ? 1 : -1];
  const to: Elements = values.storage;
  for (let line = 0; line * k < values.size; line++) {
    const [outer, column] = [Math.floor(line / inner), line % inner];
    const at = (index: number) => from[(outer * size + index) * inner + column];
    for (const [rank, index] of firstInOrder(size, k, (a, b) => sign * compare(at(a), at(b)) || a - b).entries()) {
      const place = (outer * k + rank) * inner + column;
      to[place] = at(index);
      indices[place] = BigInt(index);
    }
  }
  return [values, Tensor.from(indices, values.shape)];
}

export const selections: Definition[] = [
  {
    type: "Compress",
    axes: (op) => (op.has("axis") ? wholeAlong(op, [indexedAxis(op)]) : []),
    moves: [0],
    infer: (op) => [compressedShape(op)],
    evaluate: (op) => [compressed(op)],
  },
  {
    type: "NonZero",
    misleadsInference: (op) => op.rank(0) === 0,
    infer(op) {
      const { constant, shape } = op.fact(0);
      const count = constant && constant.size <= MAX_VALUES ? nonZeroPositions(op.tensor(0)).length : D.fresh("data");
      return [[shape ? nonZeroRank(shape.length) : D.fresh("unknown"), count]];
    },
    evaluate: (op) => [nonZeroIndices(op.tensor(0))],
  },
  {
    type: "Unique",
    infer(op) {
      const [{ shape, axis }, count] = [workingShape(op), D.fresh("data")];
      return [shape.with(axis, count), [count], [shape[axis]], [count]];
    },
    evaluate: unique,
  },
  {
    type: "TopK",
    axes: (op) => wholeAlong(op, [indexedAxis(op)]),
    axisParameters: (op) => [{ kind: "axis", name: "axis", axis: indexedAxis(op) }],
    picks: true,
    countInputs: [1],
    shapeInputs: ["K"],
    infer: (op) => new Array(2).fill(topShape(op)),
    evaluate: top,
    disputed: whenConstantNaN,
    gradient: (op, g, { inputs: [x], outputs, dy }) => [() => addedAt(g, x, outputs[1], dy, indexedAxis(op))],
  },
];
