/** A tensor with a time axis, as a step sees it, and the ways to look back along it and to pad it. */
import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { sizeOf } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Step } from "./step.ts";

/** Padding that repeats the signal's own frames. It is filled in by whoever reads the frames, as they may come later. */
export interface Margin {
  readonly mode: "edge" | "reflect";
  readonly before: number;
  /** The most that it comes to, for any length. */
  readonly after: number;
  /** The length without the padding. */
  readonly inner: D.Dim;
}

/** Integers of which those in frame `i` lie from `i * rise + low` to `i * rise + high`. */
export interface Ramp {
  readonly rise: number;
  readonly low: number;
  readonly high: number;
}

/**
 * In step `k`, entry `j` along the axis of `tensor` is frame `k * frames + j - delay` of the original's tensor. Where
 * that has no such frame, the entry may hold anything.
 */
export interface Signal {
  readonly tensor: OutletId;
  readonly axis: number;
  readonly frames: number;
  /** Below 0 after padding at the start. The steps before the first are run once, while the model is built. */
  readonly delay: number;
  /** The frames of the original's tensor. */
  readonly length: D.Dim;
  /** Above 1 where a reshape has merged earlier axes into the time axis, which then holds so many runs of frames. */
  readonly rows: number;
  readonly margin?: Margin;
  /** The one value of all frames before the first step, if that is known. */
  readonly fill?: Tensor;
  /** All its frames are the same, so it suits any delay. */
  readonly isUniform?: boolean;
  readonly ramp?: Ramp;
}

/** The chunk that has a signal's first frame. */
export const firstChunkOf = ({ delay, frames, margin }: Signal): number =>
  Math.floor((delay + (margin?.before ?? 0)) / frames);

/** The least delay of a result that waits for the first frames of a margin's source, and has so many frames a chunk. */
export function marginDelay({ delay, frames, margin }: Signal, resultFrames: number): number {
  if (!margin || margin.before === 0) return Number.NEGATIVE_INFINITY;
  const source = margin.mode === "reflect" ? 2 * margin.before : margin.before;
  return resultFrames * Math.floor((delay + source) / frames);
}

/** The least delay at which all of a signal's frames can be read. */
export const readyDelay = (signal: Signal): number => Math.max(signal.delay, marginDelay(signal, signal.frames));

/** This step's frames, after `count` earlier ones. */
function withHistory(step: Step, signal: Signal, count: number): OutletId {
  const { tensor, axis, frames, fill } = signal;
  if (count === 0) return tensor;
  return step.once(`history ${tensor} ${count} ${firstChunkOf(signal)}`, () => {
    const state = step.state(step.dtype(tensor), step.shape(tensor).with(axis, count), firstChunkOf(signal), fill);
    const joined = step.op("Concat", [state.input, tensor], { axis });
    state.next = step.slice(joined, axis, frames, count);
    return joined;
  });
}

/** For each of these frames, counted from the end of the margin at the start, the frame that it repeats. */
function sourcesOf(step: Step, { mode, before, after, inner }: Margin, indices: OutletId): OutletId {
  const mirrors = mode === "reflect";
  const early = before === 0 ? indices : mirrors ? step.op("Abs", [indices]) : step.max(indices, 0);
  if (after === 0) return early;
  const last = step.finalSize(D.sub(inner, 1));
  return step.min(early, mirrors ? step.op("Sub", [step.op("Mul", [last, 2]), early]) : last);
}

/** `count` frames in each step, of which the first is at this delay. They must have arrived. */
export function readFrames(step: Step, signal: Signal, delay: number, count: number): OutletId {
  const { axis, frames, margin } = signal;
  const behind = delay - signal.delay;
  const kept = Math.max(behind + (margin ? margin.after * (margin.mode === "reflect" ? 2 : 1) : 0), 0);
  const held = withHistory(step, signal, kept);
  if (!margin) return step.slice(held, axis, kept - behind, count);
  const wanted = step.op("Add", [step.offsets(count), step.firstIndex(frames, delay + margin.before)]);
  const firstHeld = step.firstIndex(frames, signal.delay + kept + margin.before);
  const places = step.op("Sub", [sourcesOf(step, margin, wanted), firstHeld]);
  return step.pick(held, axis, places);
}

/** The signal at this delay, or at the least above it that it allows, with its margin filled in. */
export function delayed(step: Step, signal: Signal, wanted = signal.delay): Signal {
  const { tensor, axis, frames, rows } = signal;
  const delay = Math.max(wanted, readyDelay(signal));
  if (signal.isUniform || (delay === signal.delay && !signal.margin)) return { ...signal, delay };
  if (rows === 1) return { ...signal, tensor: readFrames(step, signal, delay, frames), delay, margin: undefined };
  const shape = step.shape(tensor);
  const apart = step.reshape(tensor, [sizeOf(shape.slice(0, axis)) * rows, frames, sizeOf(shape.slice(axis + 1))]);
  const late = delayed(step, { ...signal, tensor: apart, axis: 1, rows: 1 }, delay);
  return { ...late, tensor: step.reshape(late.tensor, shape), axis, rows };
}

/** The signal at a delay at which a frame that arrives before the end is known cannot turn out to lie past it. */
export const confirmed = (step: Step, signal: Signal, least = Number.NEGATIVE_INFINITY): Signal =>
  delayed(step, signal, Math.max(step.timeline.overrun(signal.length, signal.frames), least));

/** Which of `count` frames from `first` on lie in [start, end). At least one of the two is given. */
export function framesBetween(step: Step, first: OutletId, count: number, start?: number, end?: D.Dim): OutletId {
  const offsets = step.offsets(count);
  const tests: OutletId[] = [];
  if (start !== undefined) tests.push(step.op("Greater", [offsets, step.op("Sub", [start - 1, first])]));
  if (end !== undefined) tests.push(step.op("Less", [offsets, step.op("Sub", [step.finalSize(end), first])]));
  return tests.length === 1 ? tests[0] : step.op("And", tests);
}

/** The ends of a signal beyond which something reads. */
export interface Ends {
  readonly start: boolean;
  readonly end: boolean;
}

/** The signal with `padding` in place of whatever lies beyond these ends. `padding` broadcasts to a step's frames. */
export function masked(step: Step, signal: Signal, padding: OutletId, { start, end }: Ends): Signal {
  const { tensor, axis, frames, delay, length } = signal;
  const mask = (x: OutletId, from?: number, to?: D.Dim) => {
    if (from === undefined && to === undefined) return x;
    const isInside = framesBetween(step, step.firstIndex(frames, delay), frames, from, to);
    return step.select(step.along(isInside, x, axis), x, padding);
  };
  // Without a delay, no step has a frame from before the start, but for those of the warm-up.
  const running = mask(tensor, start && delay > 0 ? 0 : undefined, end ? length : undefined);
  if (!start) return { ...signal, tensor: running, isUniform: false };
  const warming = step.once(`warm-up ${running} ${padding} ${delay}`, () => {
    const early = delay < 0 ? mask(running, 0) : padding;
    return step.graph.op("Expand", [early, step.shape(tensor)]);
  });
  step.warmUpOnly.set(warming, running);
  const { constant } = step.graph.fact(padding);
  const fill = delay >= 0 && constant?.size === 1 ? constant.tensor().reshape([]) : undefined;
  return { ...signal, tensor: warming, fill, isUniform: false };
}

/** The signal without its first frames, or with room for more before them if `count` is below 0. */
export const shifted = (signal: Signal, count: number): Signal => ({
  ...signal,
  delay: signal.delay + count,
  length: D.sub(signal.length, count),
});

/** One value around a signal. */
export interface Padding {
  readonly value: OutletId;
  readonly before: number;
  readonly isReadPastEnd: boolean;
  /** The least delay of the result, if the value is not a constant. */
  readonly earliest: number;
}

export function padded(step: Step, signal: Signal, { value, before, isReadPastEnd, earliest }: Padding): Signal {
  if (before === 0 && !isReadPastEnd) return signal;
  const least = step.graph.fact(value).constant ? Number.NEGATIVE_INFINITY : earliest + before;
  const ready = isReadPastEnd ? confirmed(step, signal, least) : delayed(step, signal, least);
  return shifted(masked(step, ready, value, { start: before > 0, end: isReadPastEnd }), -before);
}

/** The signal with margins that repeat its own frames. Its length does not count the one at the end. */
export function withMargins(step: Step, signal: Signal, mode: Margin["mode"], before: number, after: number): Signal {
  if (before === 0 && after === 0) return signal;
  const ready = after > 0 ? confirmed(step, signal) : delayed(step, signal);
  const margin = { mode, before, after, inner: signal.length };
  return { ...shifted(ready, -before), margin, fill: undefined, isUniform: false };
}
