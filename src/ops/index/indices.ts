/** Indices into an axis: they lie in [-size, size), and a negative one counts from the back. */
import * as D from "../../dims/index.ts";
import { dependsOnData } from "../../graph/fact.ts";
import { sizeOf, stridesOf } from "../../tensor/shape.ts";
import type { Key, OpContext } from "../context.ts";

const outOfRange = (index: D.Dim, size: D.Dim | string) =>
  `index ${D.format(index)} is out of range for an axis of size ${size}`;

/** The index, counted from the front. */
export function indexInto(op: OpContext, index: number, size: number): number {
  if (index < -size || index >= size) op.fail(outOfRange(index, size));
  return index < 0 ? index + size : index;
}

function extremesOf(indices: ArrayLike<number>): number[] {
  let [low, high] = [indices[0], indices[0]];
  for (let i = 1; i < indices.length; i++) {
    if (indices[i] < low) low = indices[i];
    else if (indices[i] > high) high = indices[i];
  }
  return indices.length === 0 ? [] : [low, high];
}

/** Requires the indices that are known to lie within an axis. */
export function checkIndices(op: OpContext, key: Key, size: D.Dim): void {
  const { constant, values = [] } = op.fact(key);
  for (const index of constant ? extremesOf(constant.tensor().numbers()) : values) {
    if (dependsOnData(index)) continue;
    const needed = typeof index === "number" ? Math.max(index + 1, -index) : D.max(D.add(index, 1), D.neg(index));
    op.atMost(needed, size, (_, actual) => outOfRange(index, actual));
  }
}

/**
 * Where in input 0 each slice starts that a tuple of input 1 names, and the length of a slice. The first `batchRank`
 * axes are common to both.
 */
export function tupleOffsets(op: OpContext, batchRank: number): { offsets: Int32Array; run: number } {
  const [{ shape }, indices] = [op.tensor(0), op.tensor(1)];
  const [tuples, width, strides] = [indices.numbers(), indices.shape[indices.rank - 1], stridesOf(shape)];
  const [perBatch, batchSize] = [sizeOf(indices.shape.slice(batchRank, -1)), sizeOf(shape.slice(batchRank))];
  const offsets = new Int32Array(sizeOf(indices.shape.slice(0, -1))).map((_, tuple) => {
    let offset = Math.floor(tuple / perBatch) * batchSize;
    for (let i = 0; i < width; i++) {
      offset += indexInto(op, tuples[tuple * width + i], shape[batchRank + i]) * strides[batchRank + i];
    }
    return offset;
  });
  return { offsets, run: sizeOf(shape.slice(batchRank + width)) };
}
