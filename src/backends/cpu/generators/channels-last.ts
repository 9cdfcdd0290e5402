/** Images with contiguous channels, and with the margins of zeros that a convolution's padding asks for. */
import * as D from "../../../dims/index.ts";
import { channelsLastOrder, type View } from "../../../plan/buffers.ts";
import { hasMargins, insideOf, type Margins, paddedShape } from "../../../plan/margins.ts";
import type { DType } from "../../../tensor/dtype.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { type IrValue, lift } from "../ir/value.ts";
import { unravel } from "../loops/axes.ts";
import { floats } from "../loops/math.ts";
import { Pointer } from "../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { copy, widened } from "./pointwise.ts";

/** An [N, C, ...spatial] view with contiguous channels, whose floats take four bytes. It is copied only if need be. */
export function channelsLast(s: Schedule, input: View): View {
  if (input.shape[1] === 1 || input.strides[1] === 1) return widened(s, input);
  const result = s.allocate(input.dtype, input.shape, { order: channelsLastOrder(input.shape.length) });
  copy(s, input, result);
  return result;
}

const allocatePadded = (s: Schedule, dtype: DType, shape: readonly D.Dim[], margins: Margins) =>
  s.allocate(dtype, paddedShape(shape, margins), { order: channelsLastOrder(shape.length) });

/** A task is a line of pixels along the last axis. */
function emitMargins(
  k: KernelBuilder,
  spec: { whole: View; before: readonly D.Dim[]; extents: readonly D.Dim[]; byte?: View },
): LaunchSize {
  const { lanes } = k.target;
  const [batch, channels, ...outer] = spec.whole.shape;
  const [width] = outer.splice(-1);
  const starts = spec.before;
  const ends = spec.before.map((before, axis) => D.add(before, spec.extents[axis]));
  const length = k.size(D.mul(width, channels));
  const line = Pointer.to(k, "write", { ...spec.whole, dtype: "float32" })
    .plus(k.task.mul(length))
    .pin(k);
  const filler = spec.byte ? k.let(Pointer.to(k, "read", spec.byte).load("i32").splat().mul(0x01010101)) : floats(0);
  const clear = (from: IrValue, to: IrValue) => {
    const rest = k.let(to.sub(from).and(lanes - 1));
    k.for(from, to.sub(rest), lanes, (i) => line.plus(i).store(k, filler));
    k.if(rest.ne(0), () => line.plus(to.sub(rest)).store(k, filler, rest));
  };
  const [first, last] = [starts, ends].map((places) => k.size(D.mul(places[outer.length], channels)));
  const [, ...index] = unravel(k, k.task, [batch, ...outer]);
  const head = index.reduce(
    (count, i, axis) => i.lt(k.size(starts[axis])).or(k.size(ends[axis]).le(i)).select(last, count),
    first,
  );
  clear(lift(0), k.let(head));
  clear(last, length);
  return { tasks: D.product([batch, ...outer]) };
}

/**
 * A channels-last image with its margins. They hold zeros, or copies of `byte`, a uint8. No copy is made if the image
 * lies in `room`, a buffer with space for the margins.
 */
export function padded(
  s: Schedule,
  input: View,
  margins: Margins,
  { room, byte }: { room?: View; byte?: View } = {},
): View {
  const { dtype, shape } = input;
  if (!hasMargins(shape, margins)) return channelsLast(s, input);
  const isInside = (whole: View | undefined): whole is View =>
    whole !== undefined &&
    D.sameDims(whole.shape, paddedShape(shape, margins)) &&
    D.sameLayout(insideOf(whole, shape, margins), input);
  const whole = isInside(room) ? room : allocatePadded(s, dtype, shape, margins);
  if (whole !== room) copy(s, input, insideOf(whole, shape, margins));
  s.launch("margins", emitMargins, { whole, before: margins.before, extents: shape.slice(2), byte });
  return whole;
}
