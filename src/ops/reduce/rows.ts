/** Sees a tensor as rows: each runs along the chosen axes, and there is one for each index of the others. */
import { range, type Shape, sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";

const axesLast = (rank: number, axes: readonly number[]) => [
  ...range(rank).filter((axis) => !axes.includes(axis)),
  ...axes,
];

/** A contiguous matrix. */
export function asRows(tensor: Tensor, axes: readonly number[]): Tensor {
  const moved = tensor.transpose(axesLast(tensor.rank, axes));
  const split = tensor.rank - axes.length;
  return moved.reshape([sizeOf(moved.shape.slice(0, split)), sizeOf(moved.shape.slice(split))]);
}

/** Undoes `asRows`, for a tensor of this shape. */
export function fromRows(rows: Tensor, shape: Shape, axes: readonly number[]): Tensor {
  const perm = axesLast(shape.length, axes);
  return rows.reshape(perm.map((axis) => shape[axis])).transpose(perm.map((_, axis) => perm.indexOf(axis)));
}

/** Applies a function that changes a row of doubles in place. The result has the type and shape of `tensor`. */
export function mapRows(tensor: Tensor, axes: readonly number[], change: (row: Float64Array) => void): Tensor {
  const rows = asRows(tensor, axes);
  const [values, width] = [rows.numbers(), rows.shape[1]];
  const result = Tensor.zeros(rows.shape, tensor.dtype);
  const [written, row] = [result.numbers(), new Float64Array(width)];
  for (let start = 0; start < values.length; start += width) {
    for (let i = 0; i < width; i++) row[i] = values[start + i];
    change(row);
    written.set(row, start);
  }
  return fromRows(result, tensor.shape, axes);
}
