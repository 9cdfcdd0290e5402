/** A Gather of sliding windows, as in im2col or the framing of a signal, is a view whose rows overlap. */
import * as D from "../../dims/index.ts";
import type { View } from "../../plan/buffers.ts";
import type { Weight } from "../../tensor/weight.ts";

/** The view, if the indices are a matrix that lies within the axis and has one step along each of its own axes. */
export function windowsOf(data: View, axis: number, indices: Weight | undefined): View | undefined {
  if (indices?.shape.length !== 2 || indices.size < 2) return undefined;
  const [rows, columns] = indices.shape;
  const values = indices.tensor().numbers();
  const [first] = values;
  const rowStep = rows > 1 ? values[columns] - first : 0;
  const columnStep = columns > 1 ? values[1] - first : 0;
  const isRegular = values.every(
    (index, at) => index === first + Math.floor(at / columns) * rowStep + (at % columns) * columnStep,
  );
  const isInside =
    Math.min(first, rowStep, columnStep) >= 0 && D.knownAtMost(values[values.length - 1] + 1, data.shape[axis]);
  if (!isRegular || !isInside) return undefined;
  const stride = data.strides[axis];
  return {
    ...data,
    shape: data.shape.toSpliced(axis, 1, rows, columns),
    strides: data.strides.toSpliced(axis, 1, D.mul(stride, rowStep), D.mul(stride, columnStep)),
    offset: D.add(data.offset, D.mul(stride, first)),
  };
}
