/** Recurrent layers: a task takes some sequences through all their steps, with the states in scratch memory. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { RecurrenceSpec, RecurrenceStage } from "../../../plan/kernel-calls.ts";
import { constant, type Formula, input } from "../../../tensor/formula.ts";
import { range } from "../../../tensor/shape.ts";
import type { Target } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { type IrValue, lift } from "../ir/value.ts";
import { blockOf, unravel } from "../loops/axes.ts";
import { emitFormula } from "../loops/formula.ts";
import { acrossLanes, forEachVector, padded, type Stream } from "../loops/lanes.ts";
import { floats } from "../loops/math.ts";
import { Pointer } from "../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { copy, fillWithZeros } from "./pointwise.ts";

/** The number of vectors in a panel of weights, and so of sums that are accumulated at once. */
const PANEL_VECTORS = 8;
/** This many sequences share each load of a weight. */
const TOGETHER = 4;

const panelWidth = ({ lanes }: Target) => PANEL_VECTORS * lanes;

/** [directions, rows, hidden] as [directions, panel, hidden, row of the panel] */
function packRows(s: Schedule, weights: View): View {
  const [directions, rows, hidden] = weights.shape;
  const width = panelWidth(s.target);
  const panels = D.ceilDiv(rows, width);
  return s.packed(weights, "recurrent", (constant) => {
    let whole = weights;
    if (D.mod(rows, width) !== 0) {
      whole = s.allocate("float32", [directions, D.mul(panels, width), hidden], { constant });
      fillWithZeros(s, whole);
      copy(s, weights, D.sliceLayout(whole, 1, 0, rows));
    }
    const packed = s.allocate("float32", [directions, panels, hidden, width], { constant });
    copy(s, D.permuteLayout(D.splitLayout(whole, [[directions], [panels, width], [hidden]]), [0, 1, 3, 2]), packed);
    return packed;
  });
}

/**
 * sums[i] = weights · vectors[i]. With more vectors, each pass covers a smaller part of a panel, so that the sums fit
 * in registers.
 */
function emitSums(
  k: KernelBuilder,
  weights: Pointer,
  packed: View,
  vectors: readonly Pointer[],
  sums: readonly Pointer[],
) {
  const { lanes } = k.target;
  const [, panels, depth, width] = packed.shape.map((extent) => k.size(extent));
  const offsets = range(PANEL_VECTORS / vectors.length).map((v) => v * lanes);
  k.for(0, panels.mul(width), offsets.length * lanes, (row) => {
    const within = k.let(row.and(width.sub(1)));
    const corner = weights.plus(row.sub(within).mul(depth).add(within)).pin(k);
    const totals = vectors.map(() => offsets.map(() => k.variable(floats(0))));
    k.for(0, depth, 1, (d) => {
      const at = corner.plus(d.mul(width)).pin(k);
      const factors = offsets.map((offset) => at.plus(offset).load("vf32"));
      const held = vectors.length > 1 ? factors.map((factor) => k.let(factor)) : factors;
      for (const [i, vector] of vectors.entries()) {
        const element = k.let(vector.plus(d).load("f32").splat());
        for (const [v, total] of totals[i].entries()) k.set(total, element.fma(held[v], total));
      }
    });
    for (const [i, first] of sums.entries())
      for (const [v, total] of totals[i].entries()) first.plus(row).plus(offsets[v]).store(k, total);
  });
}

/** The weights of each stage are packed. */
function emitRecurrence(k: KernelBuilder, spec: RecurrenceSpec): LaunchSize {
  const { backwards, states, operands, stages, ranged, lengths, output } = spec;
  const [directions, batch, steps] = output.shape;
  const hidden = output.shape[3] as number;
  const { lanes } = k.target;
  const rowsOf = ({ weights }: RecurrenceStage) => (weights.shape[1] as number) * panelWidth(k.target);
  const stateSize = lanes * Math.ceil(hidden / lanes);
  const perSequence = states.length * stateSize + Math.max(...stages.map(rowsOf)) + lanes;
  const together = ranged ? D.max(batch, 1) : typeof batch === "number" && batch < TOGETHER ? 1 : TOGETHER;
  const grid = [directions, D.ceilDiv(batch, together)];

  const [direction, block] = unravel(k, k.task, grid);
  const [firstSequence, count] = blockOf(k, batch, together, block);
  const isBackward = backwards.reduce((sum, is, d) => (is ? direction.eq(d).select(lift(1), sum) : sum), lift(0)).ne(0);
  /** Slot `states.length` holds the sums. */
  const slot = (sequence: IrValue, n: number) =>
    new Pointer("float32", k.scratch).plus(sequence.mul(perSequence)).plus(n * stateSize);
  const held = (first: Pointer): Stream => ({ first: first.pin(k), stride: lift(1) });
  const at = (kind: "read" | "write", view: View, index: readonly IrValue[]) =>
    index.reduce((pointer, i, axis) => pointer.plus(i.mul(k.size(view.strides[axis]))), Pointer.to(k, kind, view));
  const line = (kind: "read" | "write", view: View, sequence: IrValue, ...step: IrValue[]): Stream => ({
    first: at(kind, view, [direction, firstSequence.add(sequence), ...step]).pin(k),
    stride: k.size(view.strides[2 + step.length]),
  });
  const compute = (formula: Formula, streams: readonly Stream[]) =>
    forEachVector(k, hidden, lift(hidden), (vector) => emitFormula(k, formula, streams, vector));
  const assign = (to: Stream, from?: Stream) =>
    from ? compute(input(0, "float32"), [to, from]) : compute(constant(0, "float32"), [to]);
  const lengthOf = (sequence: IrValue) =>
    lengths
      ? k.let(
          at("read", lengths, [firstSequence.add(sequence)])
            .load("i32")
            .convert("index"),
        )
      : k.size(steps);

  const longest = k.variable(lift(0));
  k.for(0, count, 1, (sequence) => {
    const length = lengthOf(sequence);
    if (lengths) {
      k.if(length.lt(0).or(k.size(steps).lt(length)), () => k.fail());
      k.for(length, k.size(steps), 1, (step) => assign(line("write", output, sequence, step)));
    }
    k.set(longest, longest.max(length));
    for (const [n, { initial }] of states.entries()) {
      const state = held(slot(sequence, n));
      k.if(
        initial ? length.ne(0) : lift(0, "bool"),
        () => assign(state, initial && line("read", initial, sequence)),
        () => assign(state),
      );
    }
  });

  function setRanged({ state, formula }: NonNullable<RecurrenceSpec["ranged"]>): void {
    // The sums of the previous step are not needed again, so their memory holds the two bounds.
    const bounds = (["min", "max"] as const).map((extreme, i): Stream => {
      const identity = extreme === "min" ? Infinity : -Infinity;
      const bound = k.variable(floats(identity));
      k.for(0, count, 1, (sequence) =>
        forEachVector(k, hidden, lift(hidden), (vector) =>
          k.set(bound, bound[extreme](padded(k, slot(sequence, 0).plus(vector.start).load("vf32"), vector, identity))),
        ),
      );
      const first = slot(lift(0), states.length).plus(i);
      first.store(k, acrossLanes(k, bound, (a, b) => a[extreme](b)).lane(0));
      return { first, stride: lift(0) };
    });
    k.for(0, count, 1, (sequence) =>
      compute(formula, [held(slot(sequence, state)), held(slot(sequence, 0)), ...bounds]),
    );
  }

  k.for(0, longest, 1, (done) => {
    if (ranged) setRanged(ranged);
    for (const stage of stages) {
      const weights = at("read", stage.weights, [direction]).pin(k);
      const multiply = (sequences: readonly IrValue[]) => {
        const [vectors, sums] = [stage.source, states.length].map((n) => sequences.map((i) => slot(i, n).pin(k)));
        emitSums(k, weights, stage.weights, vectors, sums);
      };
      k.if(
        count.eq(TOGETHER),
        () => multiply(range(TOGETHER).map((i) => lift(i))),
        () => k.for(0, count, 1, (sequence) => multiply([sequence])),
      );
      k.for(0, count, 1, (sequence) => {
        const length = lengthOf(sequence);
        k.if(done.lt(length), () => {
          const step = k.let(isBackward.select(length.sub(done).sub(1), done));
          const sums = slot(sequence, states.length).pin(k);
          const streams = [
            ...states.map((_, n) => held(slot(sequence, n))),
            ...operands.map((operand) => line("read", operand, sequence, step)),
            ...range(Math.floor(rowsOf(stage) / hidden)).map((gate) => held(sums.plus(gate * hidden))),
          ];
          for (const { state, formula } of stage.updates) compute(formula, [streams[state], ...streams]);
          if (stage === stages.at(-1)) assign(line("write", output, sequence, step), streams[0]);
        });
      });
    }
  });

  k.for(0, count, 1, (sequence) => {
    for (const [n, { final }] of states.entries())
      if (final) assign(line("write", final, sequence), held(slot(sequence, n)));
  });
  return {
    tasks: D.product(grid),
    scratchBytes: D.mul(4 * perSequence, together),
    flops: D.mul(2, D.product(output.shape), D.sum(stages.map(rowsOf))),
    checks: lengths && [{ kind: "length", values: lengths, size: steps }],
  };
}

export function recurrence(s: Schedule, spec: RecurrenceSpec): void {
  const stages = spec.stages.map((stage) => ({ ...stage, weights: packRows(s, stage.weights) }));
  s.launch("recurrence", emitRecurrence, { ...spec, stages });
}
