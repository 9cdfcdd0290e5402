/** Operators that move frames: pads, slices, joins and reshapes. */
import * as D from "../../../dims/index.ts";
import { gcd } from "../../../dims/integers.ts";
import { present } from "../../../errors.ts";
import type { OutletId } from "../../../graph/ids.ts";
import { known } from "../../../ops/context.ts";
import { concatAxis } from "../../../ops/layout/joins.ts";
import { padsOf } from "../../../ops/layout/pad.ts";
import { type SliceRange, sliceRanges } from "../../../ops/layout/slices.ts";
import { range, sizeOf } from "../../../tensor/shape.ts";
import { confirmed, delayed, masked, padded, type Signal, shifted, withMargins } from "../signal.ts";
import type { Site, StreamOp } from "../site.ts";
import type { Step } from "../step.ts";
import { refuse, wholeFrames } from "../timeline.ts";
import { aligned, eachFrame, framewise, soleSignal } from "./frames.ts";
import { windowsOver } from "./windows.ts";

/** Input 0, with the axes other than time padded. */
function padOtherAxes(site: Site, signal: Signal): Signal {
  const { op, step } = site;
  const { mode, before, after } = padsOf(op);
  const side = (pads: readonly D.Dim[]) =>
    pads.map((pad, axis) => (axis === signal.axis ? 0 : step.timeline.fixed(pad)));
  const pads = [...side(before), ...side(after)];
  if (pads.every((pad) => pad === 0)) return signal;
  return { ...signal, tensor: step.graph.op("Pad", [signal.tensor, pads, site.still(2)], { mode }), fill: undefined };
}

export const pad: StreamOp = (site) => {
  const { op, step } = site;
  const { timeline } = step;
  const { mode, ...amounts } = padsOf(op);
  const { axis } = site.signal(0);
  const before = timeline.fixed(amounts.before[axis]);
  const after = amounts.after[axis];
  if (before === 0 && after === 0) return [padOtherAxes(site, aligned(site, [site.signal(0)])[0])];
  // Amounts below 0 crop, and that comes first.
  const cropped = shifted(delayed(step, padOtherAxes(site, soleSignal(site))), Math.max(-before, 0));
  const kept = { ...cropped, length: D.add(cropped.length, D.min(after, 0)) };
  const [front, back] = [before, timeline.greatest(after)].map((amount) => Math.max(amount, 0));
  if (front === 0 && back === 0) return [kept];
  if (mode === "wrap") refuse("it pads the start with the end of the signal");
  if (mode !== "constant") {
    if (mode === "reflect")
      timeline.require({ relation: "atMost", left: D.add(D.max(front, after), 1), right: kept.length });
    return [withMargins(step, kept, mode, front, back)];
  }
  const given = site.still(2);
  const value = given ? step.reshape(given, []) : step.scalar(0, op.dtype(0));
  return [padded(step, kept, { value, before: front, isReadPastEnd: back > 0, earliest: site.earliest })];
};

/** An end before the first entry, for a backward walk. */
const BEFORE_FIRST = -Number.MAX_SAFE_INTEGER;

export function sliced(step: Step, x: OutletId, ranges: readonly SliceRange[]): OutletId {
  if (ranges.length === 0) return x;
  const fixed = (dim: D.Dim) => step.timeline.fixed(dim);
  const ends = ranges.map(({ start, count, step: stride }) => fixed(D.add(start, D.mul(count, stride))));
  return step.op("Slice", [
    x,
    ranges.map(({ start }) => fixed(start)),
    ends.map((end) => (end < 0 ? BEFORE_FIRST : end)),
    ranges.map(({ axis }) => axis),
    ranges.map((slice) => fixed(slice.step)),
  ]);
}

/** Along time, a Slice is a window of one tap. Frames that it drops at the end show only in its length. */
export const slice: StreamOp = (site) => {
  const { op, step } = site;
  const [given] = aligned(site, [site.signal(0)]);
  const { axis } = given;
  const ranges = sliceRanges(op);
  const along = ranges.find((range) => range.axis === axis);
  const others = ranges.filter((range) => range !== along);
  const keepsAll = !along || (along.step === 1 && D.equals(along.count, op.shape(0)[axis]));
  if (keepsAll) return [framewise(given, sliced(step, given.tensor, others))];
  const stride = step.timeline.fixed(along.step);
  if (stride < 0) refuse("it reads the signal backwards");
  const whole = delayed(step, soleSignal(site));
  const signal = shifted({ ...whole, tensor: sliced(step, whole.tensor, others) }, step.timeline.fixed(along.start));
  const { tensor, delay } = windowsOver(site, signal, 1, stride);
  const picked = { axis, start: 0, count: wholeFrames(signal.frames, stride), step: stride };
  return [{ tensor: stride === 1 ? tensor : sliced(step, tensor, [picked]), delay }];
};

/** Where along time each output of a Split lies. Undefined if it splits another axis. */
export function splitParts({ node, op, signal }: Site): { start: D.Dim; count: D.Dim }[] | undefined {
  const { axis } = signal(0);
  if (op.axis(op.int("axis"), op.rank(0)) !== axis) return undefined;
  const counts = node.outputs.map(({ fact }) => known(fact.shape)[axis]);
  return counts.map((count, part) => ({ start: D.sum(counts.slice(0, part)), count }));
}

/** Along time, the first part that grows is the signal from a fixed frame on. */
export const split: StreamOp = (site) => {
  const { step } = site;
  const { timeline } = step;
  const parts = splitParts(site);
  if (!parts) return eachFrame(site);
  const growing = parts.filter(({ count }) => timeline.grows(count));
  if (growing.length > 1) refuse("it cuts the whole signal into a fixed number of parts");
  const { tensor, delay } = delayed(step, soleSignal(site));
  return parts.map((part) => (part === growing[0] ? { tensor, delay: delay + timeline.fixed(part.start) } : undefined));
};

/** For each of a step's frames that lies outside the signal, the frame of the other parts that stands there. */
function framesAround(step: Step, signal: Signal, parts: OutletId, before: number): OutletId {
  const { axis, frames, delay, length } = signal;
  const count = step.shape(parts)[axis];
  if (count === 1) return parts;
  const indices = step.op("Add", [step.offsets(frames), step.firstIndex(frames, delay)]);
  const pastEnd = count > before ? step.max(step.op("Sub", [indices, step.finalSize(length)]), 0) : 0;
  return step.pick(parts, axis, step.op("Add", [step.op("Add", [step.min(indices, 0), pastEnd]), before]));
}

/** Along time, a Concat pads one signal with frames that are known beforehand, or that come from an opening. */
export const concat: StreamOp = (site) => {
  const { op, step, timed } = site;
  const [slot] = timed;
  const given = site.signal(slot);
  const { axis } = given;
  if (concatAxis(op) !== axis) return eachFrame(site);
  if (timed.length > 1 || given.rows > 1) refuse("it puts one whole signal after another");
  const sizeAt = (part: number) => step.timeline.fixed(op.shape(part)[axis]);
  const others = range(op.inputCount).filter((part) => part !== slot && sizeAt(part) > 0);
  if (others.length === 0) return [given];
  const before = others.reduce((sum, part) => sum + (part < slot ? sizeAt(part) : 0), 0);
  const ends = { start: before > 0, end: others.some((part) => part > slot) };
  const waits = others.map((part) => (site.opening(part)?.readyChunk ?? Number.NEGATIVE_INFINITY) * given.frames);
  const least = waits.reduce((most, wait) => Math.max(most, wait), site.earliest) + before;
  const signal = ends.end ? confirmed(step, given, least) : delayed(step, given, least);
  const pieces = others.map((part) => site.opening(part)?.tensor ?? present(site.still(part)));
  const parts = pieces.length === 1 ? pieces[0] : step.op("Concat", pieces, { axis });
  return [shifted(masked(step, signal, framesAround(step, signal, parts, before), ends), -before)];
};

/** A reshape keeps each row's elements in order, so it may cut them into longer or shorter frames. */
export const reshape: StreamOp = (site) => {
  const { step } = site;
  const signal = site.signal(0);
  const { axis, shape } = site.extent();
  const input = step.shape(signal.tensor);
  const runs = sizeOf(input.slice(0, signal.axis)) * signal.rows;
  const rows = runs / sizeOf(shape.slice(0, axis));
  if (!Number.isInteger(rows)) refuse("it cuts the whole signal into a fixed number of parts");
  const from = sizeOf(input.slice(signal.axis + 1));
  const to = sizeOf(shape.slice(axis + 1));
  const isUniform = signal.isUniform && rows === 1;
  if (from === to) return [{ ...signal, tensor: step.reshape(signal.tensor, shape), rows, isUniform }];
  wholeFrames(signal.frames * from, to);
  step.timeline.require({ relation: "equal", left: D.mod(D.mul(signal.length, from), to), right: 0 });
  // In units that fit into both sorts of frame, the delay is made up to a whole number of the new ones.
  const unit = gcd(from, to);
  const { tensor, delay: own, fill } = delayed(step, signal);
  const delay = Math.ceil((own * from) / to);
  if (delay * to === own * from) return [{ tensor: step.reshape(tensor, shape), delay, rows, fill }];
  const frames = (signal.frames * from) / unit;
  const units = {
    tensor: step.reshape(tensor, [runs, frames, unit]),
    axis: 1,
    frames,
    delay: (own * from) / unit,
    length: D.mul(signal.length, from / unit),
    rows: 1,
    fill,
  };
  return [{ tensor: step.reshape(delayed(step, units, (delay * to) / unit).tensor, shape), delay, rows, fill }];
};

/** DepthToSpace and SpaceToDepth, whose blocks must start where the original's do. */
export const blockShuffle: StreamOp = (site) => {
  const { step } = site;
  if (site.signal(0).axis === 0) return eachFrame(site);
  const given = soleSignal(site);
  if (given.axis === 1) refuse("it needs all of its channels at once");
  const { axis, shape } = site.extent();
  const block = Math.max(given.frames / shape[axis], 1);
  const ready = delayed(step, given);
  const signal = delayed(step, ready, Math.ceil(ready.delay / block) * block);
  return [{ tensor: site.copy([signal.tensor])[0], delay: (signal.delay * shape[axis]) / signal.frames }];
};

/** Expand and Tile of a signal, along other axes than time. */
export const repeat: StreamOp = (site) => {
  const { node, op, step } = site;
  const signal = site.signal(0);
  const { axis, length, shape } = site.extent();
  const isKept = axis - shape.length === signal.axis - op.rank(0) && shape[axis] === signal.frames * signal.rows;
  if (!isKept) refuse("it repeats the whole signal");
  step.timeline.require({ relation: "equal", left: op.shape(0)[signal.axis], right: length });
  return [framewise(signal, repeatedTo(site, node.op.type, signal.tensor))];
};

/** Expands or tiles a tensor to the shape that the node's output has in a step. */
export function repeatedTo({ step, extent }: Site, type: string, x: OutletId): OutletId {
  const { shape } = extent();
  return step.op(type, [x, type === "Tile" ? shape.map((size, axis) => size / step.shape(x)[axis]) : shape]);
}
