/** Ops that read where indices say. */
import type * as D from "../../dims/index.ts";
import { concrete, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { copyRun, take } from "../layout/copy.ts";
import { checkIndices, tupleOffsets } from "./indices.ts";

/** The axis of input 0 that a Gather, GatherElements or ScatterElements indexes, counted from the front. */
export const indexedAxis = (op: OpContext): number => op.axis(op.int("axis"), op.rank(0));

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
  const outer = indices
    .slice(0, -1)
    .map((dim, axis) =>
      axis < batchRank
        ? op.equal(data[axis], dim, (a, b) => `batch axis ${axis} is ${a} in data, but ${b} in indices`)
        : dim,
    );
  return [...outer, ...data.slice(batchRank + width)];
}

export const gathers: Definition[] = [
  {
    type: "Gather",
    moves: [0],
    infer(op) {
      const [shape, axis] = [op.shape(0), indexedAxis(op)];
      checkIndices(op, 1, shape[axis]);
      return [shape.toSpliced(axis, 1, ...op.shape(1))];
    },
    evaluate(op) {
      const [data, axis] = [op.tensor(0), indexedAxis(op)];
      const picks = new Int32Array(op.tensor(1).numbers()).map((index) =>
        index < 0 ? index + data.shape[axis] : index,
      );
      return [take(data, axis, picks).reshape(op.outputShape())];
    },
  },
  {
    type: "GatherND",
    moves: [0],
    infer: (op) => [tupleSlicesShape(op, op.int("batch_dims", 0))],
    evaluate(op) {
      const { offsets, run } = tupleOffsets(op, op.int("batch_dims", 0));
      const [from, result] = [op.tensor(0).data, op.allocate()];
      for (let i = 0; i < offsets.length; i++) copyRun(result.storage, i * run, from, offsets[i], run);
      return [result];
    },
  },
];
