/**
 * Elementwise formulas over interleaved pairs of floats, as in a rotary embedding or a complex product. Their innermost
 * axis has only two entries, so a vector holds several pairs, and a shuffle puts the entries of each input in place.
 */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { PointwiseSpec } from "../../../plan/kernel-calls.ts";
import { isFloat } from "../../../tensor/dtype.ts";
import { range } from "../../../tensor/shape.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { type IrValue, lift, shuffle } from "../ir/value.ts";
import { emitFormula } from "../loops/formula.ts";
import { forEachVector } from "../loops/lanes.ts";
import { Pointer } from "../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { forEachRun, pointwise } from "./pointwise.ts";

/** Reads the vector that starts at a pair, given where the first pair starts. */
type PairReader = (k: KernelBuilder, first: Pointer, pair: IrValue) => IrValue;

function picking(k: KernelBuilder, at: Pointer, pick: (lane: number) => number): IrValue {
  const loaded = k.let(at.load("vf32"));
  return shuffle(loaded, loaded, range(k.target.lanes).map(pick));
}

/** By the strides of the last two axes: from pair to pair, and within a pair. */
const READERS: Record<string, PairReader | undefined> = {
  "2,1": (_, first, pair) => first.plus(pair.mul(2)).load("vf32"),
  "2,-1": (k, first, pair) => picking(k, first.plus(pair.mul(2).sub(1)), (lane) => lane ^ 1),
  "1,0": (k, first, pair) => picking(k, first.plus(pair), (lane) => lane >> 1),
  "0,1": (k, first) => picking(k, first, (lane) => lane & 1),
  "0,0": (_, first) => first.load("f32").splat(),
};

function readerOf({ dtype, strides }: View): PairReader | undefined {
  const own = strides.slice(-2);
  return isFloat(dtype) && D.isStatic(own) ? READERS[own.join()] : undefined;
}

function emitInterleaved(k: KernelBuilder, { formula, inputs, output }: PointwiseSpec): LaunchSize {
  const { lanes } = k.target;
  const readers = inputs.flatMap((view) => readerOf(view) ?? []);
  const pairs = [output, ...inputs].map((view) => D.sliceLayout(view, view.shape.length - 1, 0, 1));
  const staged = inputs.map((_, i) => ({ first: new Pointer("float32", k.scratch).plus(i * lanes), stride: lift(1) }));
  const tasks = forEachRun(k, pairs, ([to, ...from], extent, count) =>
    forEachVector(k, D.mul(extent, 2), k.let(count.mul(2)), (at) => {
      const pair = k.let(at.start.shr(1));
      for (const [i, read] of readers.entries()) staged[i].first.store(k, read(k, from[i].first, pair));
      const result = { first: to.first.plus(at.start), stride: lift(1) };
      emitFormula(k, formula, [result, ...staged], { ...at, start: lift(0) });
    }),
  );
  return { tasks, scratchBytes: 4 * lanes * inputs.length, flops: D.mul(D.product(output.shape), inputs.length) };
}

/** Whether the output holds whole pairs side by side, and some input does not. */
function isInterleaved({ inputs, output }: PointwiseSpec): boolean {
  const isPlain = (view: View) => readerOf(view) === READERS["2,1"];
  const [pairs, entries] = output.shape.slice(-2);
  const order = D.axisOrder(output).filter((axis) => output.shape[axis] !== 1);
  const isInnermost = order.slice(-2).every((axis) => axis >= output.shape.length - 2);
  const hasPairs = entries === 2 && pairs !== 1 && isInnermost && isPlain(output);
  return hasPairs && inputs.every(readerOf) && !inputs.every(isPlain);
}

/** A call of `pointwise`, by the loop that suits its views. */
export function elementwise(s: Schedule, { formula, inputs, output }: PointwiseSpec): void {
  const spec = { formula, inputs, output };
  if (isInterleaved(spec)) s.launch("pointwise", emitInterleaved, spec);
  else pointwise(s, spec);
}
