/** Ops that read where indices say. */
import { product } from "../../dims/index.ts";
import type { Tensor } from "../../tensor/tensor.ts";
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

export const gathers: Definition[] = [
  {
    type: "Gather",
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
    indexInputs: (op) => [indicesAlongAxis(op)],
    gradient: (op, g, { inputs: [x, indices], dy }) => [() => addedAt(g, x, indices, dy, indexedAxis(op))],
    moves: [0],
    infer: (op) => [op.fact(0).shape ? checkElementIndices(op) : op.shape(1)],
    evaluate: (op) => [gathered(op, elementOffsets(op), 1)],
  },
];
