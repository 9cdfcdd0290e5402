/** Ops that read where indices say. */

import { product, sameDims } from "../../dims/index.ts";
import { range } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { type AxisMap, labelled } from "../axes.ts";
import type { EvalContext, OpContext } from "../context.ts";
import type { Backward, Definition, Flow, Gradients } from "../definition.ts";
import { copyRun, take } from "../layout/copy.ts";
import {
  addedAt,
  checkElementIndices,
  checkIndices,
  elementOffsets,
  indexedAxis,
  indexTuples,
  indicesAlongAxis,
  sharedElementAxes,
  tupleOffsets,
  tupleSlicesShape,
} from "./indices.ts";

/** One run of input 0 from each offset. */
function gathered(op: EvalContext, offsets: Int32Array, run: number): Tensor {
  const [from, result] = [op.tensor(0).data, op.allocate()];
  for (let i = 0; i < offsets.length; i++) copyRun(result.storage, i * run, from, offsets[i], run);
  return result;
}

/** ScatterND would need smaller indices, but onnxruntime may add its repeated ones in parallel. */
function gatherGradient(op: OpContext, g: Backward, { inputs: [x, indices], dy }: Flow): Gradients {
  const [axis, count] = [indexedAxis(op), product(op.shape(1))];
  const shape = op.shape(0).with(axis, count);
  const line = g.reshape(
    indices,
    shape.map((_, other) => (other === axis ? count : 1)),
  );
  return [() => addedAt(g, x, g.op("Expand", [line, g.sizes(shape)]), g.reshape(dy, shape), axis)];
}

/** Labels for the axes of indices, which differ from those of the data. */
const indexLabels = (count: number) => range(count).map((axis) => `index ${axis}`);

function gatherAxes(op: OpContext): AxisMap {
  const [data, indices] = [range(op.rank(0)), indexLabels(op.rank(1))];
  const axis = indexedAxis(op);
  return labelled([data, indices], [[...data.slice(0, axis), ...indices, ...data.slice(axis + 1)]]);
}

function tupleGatherAxes(op: OpContext): AxisMap {
  const batchRank = op.int("batch_dims", 0);
  const data = range(op.rank(0));
  const isAligned = sameDims(op.shape(0).slice(0, batchRank), op.shape(1).slice(0, batchRank));
  const batch = data.slice(0, batchRank).map((axis) => (isAligned ? axis : undefined));
  const indices = [...batch, ...indexLabels(op.rank(1) - 1 - batchRank)];
  return labelled([data, indices], [[...indices, ...data.slice(batchRank + indexTuples(op, batchRank).sizes.length)]]);
}

function elementGatherAxes(op: OpContext): AxisMap {
  const shared = sharedElementAxes(op);
  const indices = shared.with(indexedAxis(op), "index");
  return labelled([shared, indices], [indices]);
}

export const gathers: Definition[] = [
  {
    type: "Gather",
    axes: gatherAxes,
    axisParameters: (op) => (op.rank(1) > 1 ? undefined : [{ kind: "axis", name: "axis", axis: indexedAxis(op) }]),
    indexInputs: (op) => [indicesAlongAxis(op)],
    gradient: gatherGradient,
    moves: [0],
    infer(op) {
      const [shape, axis] = [op.shape(0), indexedAxis(op)];
      checkIndices(op, indicesAlongAxis(op));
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
    axes: tupleGatherAxes,
    indexInputs: (op) => [indexTuples(op, op.int("batch_dims", 0))],
    moves: [0],
    infer: (op) => [tupleSlicesShape(op, op.int("batch_dims", 0))],
    evaluate(op) {
      const { offsets, run } = tupleOffsets(op, op.int("batch_dims", 0));
      return [gathered(op, offsets, run)];
    },
  },
  {
    type: "GatherElements",
    axes: elementGatherAxes,
    indexInputs: (op) => [indicesAlongAxis(op)],
    gradient: (op, g, { inputs: [x, indices], dy }) => [() => addedAt(g, x, indices, dy, indexedAxis(op))],
    moves: [0],
    infer: (op) => [op.fact(0).shape ? checkElementIndices(op) : op.shape(1)],
    evaluate: (op) => [gathered(op, elementOffsets(op), 1)],
  },
];
