/** Ops whose elements follow from their positions: diagonals, triangles and one-hot codes. */

import * as D from "../../dims/index.ts";
import type { Elements, Scalar } from "../../tensor/dtype.ts";
import { range, sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { type AxisLabel, labelled, leadingAxes } from "../axes.ts";
import type { EvalContext, OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { outputTypeIn } from "../elementwise/cast.ts";
import { copyRun } from "../layout/copy.ts";

function requireCount(op: OpContext, name: string, count: number): void {
  const { shape = [count] } = op.fact(name);
  op.equal(D.product(shape), count, (actual) => `${name} has ${actual} elements, but must have ${count}`);
}

const oneHotAxis = (op: OpContext) => op.axis(op.int("axis"), op.rank(0) + 1);

function oneHotShape(op: OpContext): D.Dim[] {
  requireCount(op, "depth", 1);
  requireCount(op, "values", 2);
  const fact = op.fact("depth");
  const depth = fact.constant ? Math.trunc(op.float("depth")) : (fact.values?.[0] ?? D.fresh("value"));
  if (typeof depth === "number" && !Number.isSafeInteger(depth)) op.fail(`depth is ${depth}, which is no size`);
  return op.shape(0).toSpliced(oneHotAxis(op), 0, op.size(depth));
}

/** Negative indices count from the back. Opset 9 does not say so, but onnxruntime does it there too. */
function oneHot(op: EvalContext): Tensor {
  const [indices, values, axis, result] = [op.tensor(0).numbers(), op.tensor(2).data, oneHotAxis(op), op.allocate()];
  const [depth, inner] = [result.shape[axis], sizeOf(result.shape.slice(axis + 1))];
  const to = (result.storage as Scalar[]).fill(values[0]);
  for (let at = 0; at < indices.length; at++) {
    const index = Math.trunc(indices[at]);
    if (!(index >= -depth && index < depth)) continue;
    to[(Math.floor(at / inner) * depth + ((index + depth) % depth)) * inner + (at % inner)] = values[1];
  }
  return result;
}

/** onnxruntime does not cut the fraction off an index, which then matches no position. */
function hasFractionalIndex(op: OpContext): boolean {
  const { constant } = op.fact(0);
  return (
    constant
      ?.tensor()
      .numbers()
      .some((index) => !Number.isInteger(index)) ?? false
  );
}

function eye(op: EvalContext): Tensor {
  const [result, k] = [op.allocate(), op.int("k")];
  const [[rows, columns], one] = [result.shape, Tensor.scalar(1, result.dtype).get()];
  const to: Elements = result.storage;
  for (let row = Math.max(-k, 0); row < rows && row + k < columns; row++) to[row * columns + row + k] = one;
  return result;
}

function triangle(op: EvalContext): Tensor {
  const [from, result, k, upper] = [op.tensor(0).data, op.allocate(), op.int("k", 0), op.flag("upper")];
  const [rows, columns] = result.shape.slice(-2);
  for (let line = 0; line * columns < result.size; line++) {
    const edge = Math.min(Math.max((line % rows) + k + (upper ? 0 : 1), 0), columns);
    const start = line * columns + (upper ? edge : 0);
    copyRun(result.storage, start, from, start, upper ? columns - edge : edge);
  }
  return result;
}

export const patterns: Definition[] = [
  {
    type: "OneHot",
    axes(op) {
      const axes: AxisLabel[] = range(op.rank(0));
      return labelled([axes], [axes.toSpliced(oneHotAxis(op), 0, undefined)]);
    },
    shapeInputs: ["depth"],
    infer: (op) => [oneHotShape(op)],
    evaluate: (op) => [oneHot(op)],
    disputed: (op) => (hasFractionalIndex(op) ? "values" : undefined),
  },
  {
    type: "EyeLike",
    dtypes: (op) => [op.has("dtype") ? outputTypeIn(op, "dtype") : op.dtype(0)],
    infer: (op) => [op.shape(0, 2)],
    evaluate: (op) => [eye(op)],
  },
  {
    type: "Trilu",
    axes: (op) => leadingAxes(op, op.rank(0) - 2),
    gradient: (_, g, { inputs, dy }) => [() => g.again(inputs.with(0, dy))],
    infer(op) {
      if (op.has("k")) requireCount(op, "k", 1);
      if (op.rank(0) < 2) op.fail(`its input must have at least 2 axes, not ${op.rank(0)}`);
      return [op.shape(0)];
    },
    evaluate: (op) => [triangle(op)],
  },
];
