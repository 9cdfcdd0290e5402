/** Indices into an axis: they lie in [-size, size), and a negative one counts from the back. */

import * as D from "../../dims/index.ts";
import { dependsOnData } from "../../graph/fact.ts";
import type { OutletId } from "../../graph/ids.ts";
import { indexOutOfRange } from "../../tensor/indices.ts";
import { forEachIndex, offsetOf, sizeOf, stridesOf } from "../../tensor/shape.ts";
import type { AxisLabel } from "../axes.ts";
import { concrete, type OpContext } from "../context.ts";
import type { Backward, IndexInput } from "../definition.ts";

/** The index, counted from the front. */
function indexInto(op: OpContext, index: number, size: number): number {
  if (index < -size || index >= size) op.fail(indexOutOfRange(index, size), "index");
  return index < 0 ? index + size : index;
}

function extremesOf(indices: ArrayLike<number>, first: number, step: number): number[] {
  let [low, high] = [indices[first], indices[first]];
  for (let i = first; i < indices.length; i += step) {
    if (indices[i] < low) low = indices[i];
    else if (indices[i] > high) high = indices[i];
  }
  return indices.length === 0 ? [] : [low, high];
}

/** Requires the indices that are known to lie within their axes. */
export function checkIndices(op: OpContext, { slot, sizes }: IndexInput): void {
  const { constant, values = [] } = op.fact(slot);
  const numbers = constant?.tensor().numbers();
  for (const [axis, size] of sizes.entries()) {
    const own = numbers ? extremesOf(numbers, axis, sizes.length) : values.filter((_, i) => i % sizes.length === axis);
    for (const index of own.filter((index) => !dependsOnData(index))) {
      const needed = typeof index === "number" ? Math.max(index + 1, -index) : D.max(D.add(index, 1), D.neg(index));
      op.atMost(needed, size, (_, actual) => indexOutOfRange(D.format(index), actual), "index");
    }
  }
}

/** The axis of input 0 that a gather or scatter indexes, counted from the front. */
export const indexedAxis = (op: OpContext): number => op.axis(op.int("axis"), op.rank(0));

/** Input 1, where it indexes the axis `axis` of input 0. */
export const indicesAlongAxis = (op: OpContext): IndexInput => ({ slot: 1, sizes: [op.shape(0)[indexedAxis(op)]] });

/** Input 1, where its last axis holds tuples that index the axes of input 0 after the batch axes. */
export function indexTuples(op: OpContext, batchRank: number): IndexInput {
  const [width] = concrete(op.shape(1).slice(-1));
  return { slot: 1, sizes: op.shape(0).slice(batchRank, batchRank + width) };
}

/** Checks indices that name one element of input 0 each, and gives their shape. */
export function checkElementIndices(op: OpContext): readonly D.Dim[] {
  const [data, axis] = [op.shape(0), indexedAxis(op)];
  const indices = op.shape(1, data.length);
  checkIndices(op, indicesAlongAxis(op));
  for (const [other, dim] of indices.entries()) {
    if (other !== axis)
      op.atMost(dim, data[other], (a, b) => `axis ${other} is ${a} in indices, but only ${b} in data`);
  }
  return indices;
}

/** The labels of the axes that input 0 and such indices have in common: all but the indexed one, if their sizes agree. */
export function sharedElementAxes(op: OpContext): AxisLabel[] {
  const [data, indexed] = [op.shape(0), indexedAxis(op)];
  return op.shape(1).map((size, axis) => (axis !== indexed && D.equals(size, data[axis]) ? axis : undefined));
}

/** Where in input 0 each element lies that such indices name. */
export function elementOffsets(op: OpContext): Int32Array {
  const [{ shape }, indices, axis] = [op.tensor(0), op.tensor(1), indexedAxis(op)];
  const [picks, strides, offsets] = [indices.numbers(), stridesOf(shape), new Int32Array(indices.size)];
  const others = strides.with(axis, 0);
  forEachIndex(indices.shape, (index, at) => {
    offsets[at] = offsetOf(index, others) + indexInto(op, picks[at], shape[axis]) * strides[axis];
  });
  return offsets;
}

/**
 * The batch axes of a GatherND's result. Those of data and indices should be equal, but onnxruntime shares the indices'
 * batches evenly among the data's, in order. So data with a batch of 1 serves them all.
 */
function sharedBatch(op: OpContext, data: readonly D.Dim[], indices: readonly D.Dim[]): readonly D.Dim[] {
  const complaint = (axis: number) => (a: string, b: string) =>
    `batch axis ${axis} is ${a} in data, but ${b} in indices`;
  if (data.every((size, axis) => op.assumeEqual(size, indices[axis], complaint(axis)))) {
    return data.map((size, axis) => op.equal(size, indices[axis], complaint(axis)));
  }
  const both = () => `the batch is ${D.formatShape(data)} in data, but ${D.formatShape(indices)} in indices`;
  const [given, needed] = [data, indices].map((shape) => D.product(shape));
  op.atMost(D.min(needed, 1), given, both);
  op.equal(D.mod(needed, D.max(given, 1)), 0, both);
  if (data.some((size, axis) => D.knownDifferent(size, indices[axis]))) op.lapse(both());
  return indices;
}

/** The shape of the slices of input 0 that the tuples of input 1 name, all together. */
export function tupleSlicesShape(op: OpContext, batchRank: number): D.Dim[] {
  const [data, indices] = [op.shape(0), op.shape(1)];
  if (batchRank < 0 || batchRank >= indices.length) {
    op.fail(`indices has ${indices.length} axes, so it cannot hold ${batchRank} batch axes and a tuple`);
  }
  const [width] = concrete(indices.slice(-1));
  if (batchRank + width > data.length) {
    op.fail(`tuples of ${width} indices after ${batchRank} batch axes are too long for ${data.length} axes`);
  }
  checkIndices(op, indexTuples(op, batchRank));
  const batch = sharedBatch(op, data.slice(0, batchRank), indices.slice(0, batchRank));
  return [...batch, ...indices.slice(batchRank, -1), ...data.slice(batchRank + width)];
}

/**
 * Where in input 0 each slice starts that a tuple of input 1 names, and the length of a slice. The first `batchRank`
 * axes of both are batch axes.
 */
export function tupleOffsets(op: OpContext, batchRank: number): { offsets: Int32Array; run: number } {
  const [{ shape }, indices] = [op.tensor(0), op.tensor(1)];
  const [tuples, width, strides] = [indices.numbers(), indices.shape[indices.rank - 1], stridesOf(shape)];
  const [perBatch, batchSize] = [
    sizeOf(indices.shape.slice(0, -1)) / sizeOf(shape.slice(0, batchRank)),
    sizeOf(shape.slice(batchRank)),
  ];
  const offsets = new Int32Array(sizeOf(indices.shape.slice(0, -1))).map((_, tuple) => {
    let offset = Math.floor(tuple / perBatch) * batchSize;
    for (let i = 0; i < width; i++) {
      offset += indexInto(op, tuples[tuple * width + i], shape[batchRank + i]) * strides[batchRank + i];
    }
    return offset;
  });
  return { offsets, run: sizeOf(shape.slice(batchRank + width)) };
}

/** The gradient of taking elements of `x` along an axis. */
export const addedAt = (g: Backward, x: OutletId, indices: OutletId, dy: OutletId, axis: number): OutletId =>
  g.op("ScatterElements", [g.filled(x, 0), indices, dy], { axis, reduction: "add" });
