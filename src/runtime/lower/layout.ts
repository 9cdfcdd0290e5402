/** Ops that only move elements. Most become strides, and cost nothing. */
import * as D from "../../dims/index.ts";
import { copy, gather, type Schedule, type View } from "../../kernels/index.ts";
import { concatAxis } from "../../ops/layout/joins.ts";
import { padsOf } from "../../ops/layout/pad.ts";
import { definitionOf } from "../../ops/registry.ts";
import { fillValueOf } from "../../ops/source/constants.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Lowering, Lowerings } from "./lowering.ts";

/** The same elements under another shape, copied only where no strides can give them. */
export function reshaped(schedule: Schedule, view: View, shape: readonly D.Dim[]): View {
  const strided = D.reshapeLayout(view, shape);
  if (strided) return strided;
  const dense = schedule.packed(view, "row-major", (constant) => {
    const copied = schedule.allocate(view.dtype, view.shape, { constant });
    copy(schedule, view, copied);
    return copied;
  });
  return { ...dense, ...D.denseLayout(shape) };
}

/** Any op that is defined as a `reshape` or a `view`. */
export const asView: Lowering = ({ op, schedule, input, outputShape }) => {
  const definition = definitionOf(op.applied.op);
  if (definition?.reshape) return [reshaped(schedule, input(0), outputShape())];
  return definition
    ?.view?.(op, input(0))
    .map(({ shape, strides, offset }) => ({ ...input(0), shape, strides, offset }));
};

const sameMemory = (a: View, b: View) =>
  a.region === b.region && D.equals(a.offset, b.offset) && D.sameDims(a.strides, b.strides);

const concat: Lowering = ({ op, schedule, input, output }) => {
  const axis = concatAxis(op);
  const parts = range(op.inputCount).map(input);
  const result = output(D.axisOrder(parts.find(({ region }) => !region.constant) ?? parts[0]));
  let start: D.Dim = 0;
  for (const part of parts) {
    const place = { ...D.sliceLayout(result, axis, start, part.shape[axis]), shape: part.shape };
    if (!sameMemory(part, place)) copy(schedule, part, place);
    start = D.add(start, part.shape[axis]);
  }
  return [result];
};

const gatherAlongAxis: Lowering = ({ op, schedule, input, output }) => {
  const data = input(0);
  const axis = op.axis(op.int("axis"), data.shape.length);
  if (op.rank(1) === 0 && op.fact(1).constant) {
    const [index, size] = [op.int(1), data.shape[axis]];
    const { shape, strides, offset } = D.sliceLayout(data, axis, index < 0 ? D.add(size, index) : index, 1);
    return [{ ...data, shape: shape.toSpliced(axis, 1), strides: strides.toSpliced(axis, 1), offset }];
  }
  const result = output();
  gather(schedule, { data, indices: input(1), axis, output: result });
  return [result];
};

/** Each axis of the output is a pair: which repeat, and where in it. */
const tile: Lowering = ({ op, schedule, input, output }) => {
  const [from, to, repeats] = [input(0), output(), op.dims(1)];
  const shape = from.shape.flatMap((extent, axis) => [repeats[axis], extent]);
  const steps = to.strides.flatMap((stride, axis) => [D.mul(stride, from.shape[axis]), stride]);
  copy(
    schedule,
    { ...from, shape, strides: from.strides.flatMap((stride) => [0, stride]) },
    { ...to, shape, strides: steps },
  );
  return [to];
};

/** Pads one axis after another, each from what the earlier ones have filled. */
const pad: Lowering = ({ op, schedule, input, output, constant }) => {
  const { mode, before, after } = padsOf(op);
  const from = input(0);
  const reach = (extent: D.Dim) => (mode === "reflect" ? D.sub(extent, 1) : mode === "wrap" ? extent : D.MAX_SIZE);
  const isPlain = (amounts: readonly D.Dim[]) =>
    amounts.every((n, axis) => n === 0 || (D.knownAtMost(0, n) && D.knownAtMost(n, reach(from.shape[axis]))));
  if (!isPlain(before) || !isPlain(after)) return undefined;
  const result = output(D.axisOrder(from));
  const inside = (view: View, axis: number) => D.sliceLayout(view, axis, before[axis], from.shape[axis]);
  const axes = range(from.shape.length);
  copy(schedule, from, axes.reduce(inside, result));
  const value = op.has(2) ? input(2) : constant(Tensor.scalar(op.float("value", 0), from.dtype));
  for (const axis of axes) {
    const slab = axes.slice(axis + 1).reduce(inside, result);
    const [head, tail, end] = [before[axis], after[axis], D.add(before[axis], from.shape[axis])];
    const fill = (start: D.Dim, count: D.Dim, sources: Record<Exclude<typeof mode, "constant">, D.Dim>) => {
      if (count === 0) return;
      const to = D.sliceLayout(slab, axis, start, count);
      const source =
        mode === "constant"
          ? D.broadcastLayout({ ...value, shape: [], strides: [] }, to.shape)
          : D.sliceLayout(slab, axis, sources[mode], count, { edge: 0, reflect: -1, wrap: 1 }[mode]);
      copy(schedule, source, to);
    };
    fill(0, head, { edge: head, reflect: D.mul(2, head), wrap: from.shape[axis] });
    fill(end, tail, { edge: D.sub(end, 1), reflect: D.sub(end, 2), wrap: head });
  }
  return [result];
};

export const MOVES: Lowerings = {
  Concat: concat,
  Gather: gatherAlongAxis,
  Tile: tile,
  Pad: pad,
  ConstantOfShape: ({ op, constant, outputShape }) => [
    D.broadcastLayout(constant(fillValueOf(op).reshape([])), outputShape()),
  ],
};
