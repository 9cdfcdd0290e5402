/** Packing neighbours along the sum into one element, which all tiles for bytes do. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { DType } from "../../../tensor/dtype.ts";
import * as F from "../../../tensor/formula.ts";
import { range } from "../../../tensor/shape.ts";
import { widthOf } from "../contract.ts";
import { fillWithZeros, pointwise } from "../generators/pointwise.ts";
import type { Schedule } from "../schedule.ts";

/** The terms of A, as a formula of views that have one shape. The formula's type is that of a term. */
export interface Terms {
  readonly formula: F.Formula;
  readonly inputs: readonly View[];
}

/** Terms in elements of four bytes, along an axis of `groups` equal parts. Zeros fill the last element of a part. */
export function packTerms(s: Schedule, { formula, inputs }: Terms, axis: number, groups: number): View {
  const [{ shape }] = inputs;
  const perElement = 4 / widthOf(formula.dtype);
  const length = D.floorDiv(shape[axis], groups);
  const count = D.ceilDiv(length, perElement);
  const order = [...range(shape.length).toSpliced(axis, 1), axis];
  const packed = s.allocate("int32", shape.with(axis, D.mul(count, groups)), { order });
  const byGroup = (view: View, step: D.Dim, groupStep = D.mul(step, length)): View => ({
    ...view,
    shape: shape.toSpliced(axis, 1, groups, length),
    strides: view.strides.toSpliced(axis, 1, groupStep, step),
  });
  const strides = packed.strides.map((stride) => D.mul(stride, perElement));
  const room = D.mul(count, perElement);
  const output = byGroup({ ...packed, dtype: formula.dtype, strides }, 1, room);
  pointwise(s, { formula, inputs: inputs.map((view) => byGroup(view, view.strides[axis])), output });
  fillWithZeros(s, D.sliceLayout(output, axis + 1, length, D.sub(room, length)));
  return packed;
}

/** The number that `packSignedBytes` subtracts from each byte. */
export const offsetOfBytes = ({ dtype }: View): number => (dtype === "uint8" ? 128 : 0);

/** Bytes as signed ones, in elements of an integer type along an axis. Zeros fill the last element. */
export function packSignedBytes(s: Schedule, x: View, axis: number, element: DType): View {
  const perElement = widthOf(element);
  const whole = D.floorDiv(x.shape[axis], perElement);
  const rest = D.mod(x.shape[axis], perElement);
  const byteAt = (i: number) =>
    F.mul(F.and(F.sub(F.cast(F.input(i, x.dtype), element), offsetOfBytes(x)), 0xff), 256 ** i);
  return s.packed(x, `${element} along ${axis}`, (constant) => {
    const shape = x.shape.with(axis, D.ceilDiv(x.shape[axis], perElement));
    const packed = s.allocate(element, shape, { order: D.axisOrder(x), constant });
    /** Writes `count` elements, from number `first` on, of which each takes `bytes` bytes from x. */
    const write = (first: D.Dim, count: D.Dim, bytes: number) => {
      if (count === 0) return;
      const places = range(bytes);
      const inputs = places.map((i) => D.sliceLayout(x, axis, D.add(D.mul(first, perElement), i), count, perElement));
      const formula = places.map(byteAt).reduce((a, b) => F.or(a, b));
      pointwise(s, { formula, inputs, output: D.sliceLayout(packed, axis, first, count) });
    };
    write(0, whole, perElement);
    // The length may be symbolic, so each possible remainder has a launch, which is empty for the other remainders.
    const reaches = (bytes: number) => D.floorDiv(D.add(rest, perElement - bytes), perElement);
    for (let bytes = 1; bytes < perElement; bytes++) write(whole, D.sub(reaches(bytes), reaches(bytes + 1)), bytes);
    return packed;
  });
}
