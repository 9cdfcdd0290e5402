/** Packs neighbours along the sum into the elements of A that an integer tile reads. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { Pointwise } from "../../../plan/kernel-calls.ts";
import * as F from "../../../tensor/formula.ts";
import { range } from "../../../tensor/shape.ts";
import { widthOf } from "../contract.ts";
import { pointwise } from "../generators/pointwise.ts";
import type { Schedule } from "../schedule.ts";

/** The axis along which the terms are summed. It has `groups` equal parts, and no element spans two. */
export interface SummedAxis {
  readonly axis: number;
  readonly groups: number;
}

/** The same memory as elements of A, if bytes already lie in whole elements. */
export function asElements(x: View, { axis, groups }: SummedAxis): View | undefined {
  const steps = [D.floorDiv(x.shape[axis], groups), x.offset, ...x.strides.toSpliced(axis, 1)];
  if (x.strides[axis] !== 1 || steps.some((step) => D.mod(step, 4) !== 0)) return undefined;
  const quarter = (dim: D.Dim) => D.floorDiv(dim, 4);
  const shape = x.shape.with(axis, quarter(x.shape[axis]));
  return { ...x, dtype: "int32", shape, strides: x.strides.map(quarter).with(axis, 1), offset: quarter(x.offset) };
}

/** Where one element holds the whole axis, as with an image's colours, lanes must run along another axis. */
function packPlanes(s: Schedule, { formula, inputs }: Pointwise, axis: number, planes: number, output: View): void {
  const bits = 8 * widthOf(formula.dtype);
  const fields = range(planes).map((plane) => {
    const term = F.withInputs(formula, (index, dtype) => F.input(plane * inputs.length + index, dtype));
    return F.mul(F.and(F.cast(term, "int32"), 2 ** bits - 1), 2 ** (bits * plane));
  });
  const slices = range(planes).flatMap((plane) => inputs.map((view) => D.sliceLayout(view, axis, plane, 1)));
  pointwise(s, { formula: fields.reduce((a, b) => F.or(a, b)), inputs: slices, output });
}

/**
 * Writes terms into elements of four bytes, which `allocate` must make contiguous along the axis. The end of a group's
 * last element may be left as it is, since B has zeros there.
 */
export function packTerms(
  s: Schedule,
  terms: Pointwise,
  { axis, groups }: SummedAxis,
  allocate: (shape: readonly D.Dim[]) => View,
): View {
  const { formula, inputs } = terms;
  const [{ shape }] = inputs;
  const perElement = 4 / widthOf(formula.dtype);
  const length = D.floorDiv(shape[axis], groups);
  const count = D.ceilDiv(length, perElement);
  const packed = allocate(shape.with(axis, D.mul(count, groups)));
  if (groups === 1 && count === 1 && typeof length === "number") {
    packPlanes(s, terms, axis, length, packed);
    return packed;
  }
  const byGroup = (view: View, step: D.Dim, groupStep = D.mul(step, length)): View => ({
    ...view,
    shape: shape.toSpliced(axis, 1, groups, length),
    strides: view.strides.toSpliced(axis, 1, groupStep, step),
  });
  const inTerms = (dim: D.Dim) => D.mul(dim, perElement);
  const narrow = {
    ...packed,
    dtype: formula.dtype,
    strides: packed.strides.map(inTerms),
    offset: inTerms(packed.offset),
  };
  const output = byGroup(narrow, 1, inTerms(count));
  pointwise(s, { formula, inputs: inputs.map((view) => byGroup(view, view.strides[axis])), output });
  return packed;
}
