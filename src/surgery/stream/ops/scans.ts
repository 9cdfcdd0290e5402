/** Operators that carry a state along time: recurrent layers, Scan and running totals. */
import * as D from "../../../dims/index.ts";
import { present } from "../../../errors.ts";
import { Fact } from "../../../graph/fact.ts";
import type { OutletId } from "../../../graph/ids.ts";
import { concrete, known } from "../../../ops/context.ts";
import { planOf } from "../../../ops/control/scan.ts";
import { recurrenceOf } from "../../../ops/recurrent/recurrence.ts";
import type { DType } from "../../../tensor/dtype.ts";
import { range, type Shape, sameShape } from "../../../tensor/shape.ts";
import { delayed, firstChunkOf } from "../signal.ts";
import type { Result, Site, StreamOp } from "../site.ts";
import { refuse } from "../timeline.ts";
import { aligned, eachFrame, unmerged } from "./frames.ts";

/** A value that a node carries from frame to frame. */
interface Carried {
  readonly dtype: DType;
  readonly shape: Shape;
  /** What it is before the first frame. Undefined for zeros. */
  readonly initial?: OutletId;
}

/** Runs a node over some frames of each signal. Gives the frames of each result, and the states after them. */
type RunFrames = (
  frames: readonly OutletId[],
  states: readonly OutletId[],
) => { readonly results: readonly OutletId[]; readonly states: readonly OutletId[] };

/**
 * Behind a delay, the first frame lies inside a chunk, and what comes before it must not reach the states. So each step
 * is run in two parts that meet at that place, and between them the states are set once. The results are those of the
 * node's outputs from `firstOutput` on.
 */
function scanned(
  site: Site,
  slots: readonly number[],
  carried: readonly Carried[],
  run: RunFrames,
  firstOutput = 0,
): Result[] {
  const { step } = site;
  const signals = aligned(site, slots.map(site.signal)).map((signal) => delayed(step, unmerged(signal)));
  const [{ frames, delay }] = signals;
  const firstChunk = firstChunkOf(signals[0]);
  const cut = delay - firstChunk * frames;
  const states = carried.map(({ dtype, shape }) => step.state(dtype, shape, firstChunk));
  const runPart = (start: number, count: number, before: readonly OutletId[]) =>
    run(
      signals.map(({ tensor, axis }) => step.slice(tensor, axis, start, count)),
      before,
    );
  const inputs = states.map(({ input }) => input);
  const early = cut > 0 ? runPart(0, cut, inputs) : undefined;
  const started = (early?.states ?? inputs).map((state, index) => {
    const { dtype, initial } = carried[index];
    if (delay === 0 && !initial) return state;
    return step.select(step.isChunk(firstChunk), initial ?? step.scalar(0, dtype), state);
  });
  const late = runPart(cut, frames - cut, started);
  for (const [index, next] of late.states.entries()) states[index].next = next;
  return late.results.map((part, index) => {
    const { axis } = site.extent(firstOutput + index);
    return { tensor: early ? step.op("Concat", [early.results[index], part], { axis }) : part, delay };
  });
}

export const INTO_BODY = "tgc does not follow time into the body of a branch or a loop";

const RUNS_BACKWARDS = "it runs backwards, from the end of the signal";

const isZero = ({ constant }: Fact) =>
  constant
    ?.tensor()
    .numbers()
    .every((element) => element === 0);

const SEQUENCE_LENS = 4;
const INITIAL_H = 5;
const PEEPHOLES = 7;

/** RNN, GRU and LSTM. */
export const recurrent: StreamOp = (site) => {
  const { node, op, step } = site;
  if (site.path?.passage.kind === "each") return eachFrame(site);
  const { steps, backwards, batchFirst, stateShape } = recurrenceOf(op);
  if (site.signal(0).axis !== Number(batchFirst)) refuse("it needs all of its features at once");
  if (backwards.includes(true)) refuse(RUNS_BACKWARDS);
  if (op.has(SEQUENCE_LENS) && !Fact.valuesOf(op.fact(SEQUENCE_LENS))?.every((length) => D.equals(length, steps))) {
    refuse("its sequence_lens is not the length of the signal");
  }
  const carried = range(node.op.type === "LSTM" ? 2 : 1).map((index) => {
    const slot = INITIAL_H + index;
    const initial = op.has(slot) && !isZero(op.fact(slot)) ? site.still(slot) : undefined;
    return { dtype: op.dtype(0), shape: concrete(stateShape), initial };
  });
  const weights = [1, 2, 3].map(site.still);
  const peepholes = op.has(PEEPHOLES) ? [site.still(PEEPHOLES)] : [];
  return scanned(site, [0], carried, ([frames], before) => {
    const inputs = [frames, ...weights, undefined, ...before, ...peepholes];
    const [result, ...states] = step.graph.add(node.op, inputs, 1 + before.length);
    return { results: [result], states };
  });
};

/** A Scan whose steps are the frames. */
export const scan: StreamOp = (site) => {
  const { op, step } = site;
  const { slots, stateCount, reads, writes } = planOf(op);
  const scannedSlots = slots.slice(stateCount);
  if ([...reads, ...writes].some(({ backwards }) => backwards)) refuse(RUNS_BACKWARDS);
  const axes = scannedSlots.map((slot, index) => op.axis(reads[index].axis, op.rank(slot)));
  if (scannedSlots.some((slot, index) => site.signal(slot).axis !== axes[index])) refuse(INTO_BODY);
  const carried = range(stateCount).map((slot) => {
    const initial = present(site.still(slot));
    return { dtype: step.dtype(initial), shape: step.shape(initial), initial };
  });
  const run: RunFrames = (frames, before) => {
    const outputs = site.copy([...before, ...frames]);
    const states = outputs.slice(0, stateCount);
    if (states.some((state, slot) => !sameShape(step.shape(state), carried[slot].shape)))
      refuse("its state changes shape");
    return { results: outputs.slice(stateCount), states };
  };
  return [...carried.map(() => undefined), ...scanned(site, scannedSlots, carried, run, stateCount)];
};

/** CumSum or CumProd. The total so far goes in as one more frame, so the order of the operations is the original's. */
export const runningTotal =
  (identity: number): StreamOp =>
  (site) => {
    const { node, op, step } = site;
    if (site.path?.passage.kind === "each") return eachFrame(site);
    if (op.flag("reverse")) refuse(RUNS_BACKWARDS);
    known(site.path);
    const { axis, shape } = site.extent();
    const dtype = op.dtype(0);
    const total = {
      dtype,
      shape: shape.with(axis, 1),
      initial: identity === 0 ? undefined : step.scalar(identity, dtype),
    };
    return scanned(site, [0], [total], ([frames], [before]) => {
      const count = step.shape(frames)[axis];
      const totals = step.op(node.op.type, [step.op("Concat", [before, frames], { axis }), present(site.still(1))]);
      const result = step.slice(totals, axis, op.flag("exclusive") ? 0 : 1, count);
      return { results: [result], states: [step.slice(totals, axis, count, 1)] };
    });
  };
