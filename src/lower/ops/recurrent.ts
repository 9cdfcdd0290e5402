/** LSTM, GRU and RNN: one product for W·x at every step, and then the cell as formulas. */
import * as D from "../../dims/index.ts";
import { concrete } from "../../ops/context.ts";
import { plainLstmOf } from "../../ops/microsoft/lstm.ts";
import type { Activation } from "../../ops/recurrent/activations.ts";
import {
  C,
  GRU,
  LSTM,
  QUANTISED_H,
  QUANTISED_LSTM,
  type RecurrentCell,
  RNN,
  stagesOf,
} from "../../ops/recurrent/cells.ts";
import { recurrenceOf } from "../../ops/recurrent/recurrence.ts";
import { isKnownAtLoad, type View } from "../../plan/buffers.ts";
import type { RecurrenceSpec } from "../../plan/kernel-calls.ts";
import * as F from "../../tensor/formula.ts";
import { range } from "../../tensor/shape.ts";
import { decline, type Lowering, type Lowerings, requireType, withUnitAxes } from "../lowering.ts";

/** x as it comes back from DynamicQuantizeLinear and DequantizeLinear, given the bounds of its tensor. */
function coarsened([x, least, greatest]: readonly F.Formula[]): F.Formula {
  const low = F.min(least, 0);
  const high = F.max(greatest, 0);
  const scale = F.select(F.eq(high, low), 1, F.div(F.sub(high, low), 255));
  const steps = (value: F.Formula) => F.unary("round")(F.div(value, scale));
  const zero = steps(F.neg(low));
  return F.mul(F.min(F.max(steps(x), F.neg(zero)), F.sub(255, zero)), scale);
}

const COARSENED = coarsened(range(3).map((i) => F.input(i, "float32")));

const SLOTS = { X: 0, W: 1, R: 2, B: 3, lengths: 4, initial: 5, P: 7, scales: 8 };

const spelling = (activations: readonly Activation[]) => JSON.stringify(activations);

const recurrent =
  (cell: RecurrentCell, ranged?: RecurrenceSpec["ranged"]): Lowering =>
  ({ op, plan, input, output }) => {
    const layer = recurrenceOf(op);
    const { steps, batch, features, gates, backwards, activations, batchFirst } = layer;
    const [hidden] = concrete([layer.hidden]);
    const isUniform = activations.every((each) => spelling(each) === spelling(activations[0]));
    requireType(op.dtype(0));
    if (hidden === 0) decline("its state is empty");
    if (!isUniform) decline("its directions have different activations");
    const directions = backwards.length;
    const rows = gates * hidden;
    const sized = (slot: number, shape: readonly D.Dim[]): View => ({ ...input(slot), shape });

    const outer = batchFirst ? [batch, steps] : [steps, batch];
    const projected = plan.allocate("float32", [directions, ...outer, rows]);
    const w = withUnitAxes(D.permuteLayout(sized(SLOTS.W, [directions, rows, features]), [0, 2, 1]), 1);
    plan.add({
      kind: "matmul",
      a: D.broadcastLayout(sized(SLOTS.X, [...outer, features]), [directions, ...outer, features]),
      b: D.broadcastLayout(w, [directions, outer[0], features, rows]),
      output: projected,
    });

    const shape = [directions, batch, steps, hidden];
    const blocks = (view: View, count: number) =>
      range(count).map((block) => D.broadcastLayout(D.sliceLayout(view, 3, block * hidden, hidden), shape));
    const parameter = (slot: number, count: number) =>
      op.has(slot) ? blocks(withUnitAxes(sized(slot, [directions, count * hidden]), 1, 2), count) : [];
    const projections = blocks(batchFirst ? projected : D.permuteLayout(projected, [0, 2, 1, 3]), gates);
    // In the order in which `stagesOf` numbers them.
    const operands = [...projections, ...parameter(SLOTS.B, 2 * gates), ...parameter(SLOTS.P, 3)];

    const allocate = (slot: number, dims: readonly D.Dim[]) =>
      op.wants(slot) ? { ...output(undefined, slot), shape: dims } : plan.allocate(op.dtype(0), dims);
    const results = range(Math.max(op.outputCount, 1)).map((slot) =>
      allocate(slot, slot === 0 ? layer.outputShape : layer.stateShape),
    );
    const byDirection = (view: View) => D.permuteLayout(view, batchFirst ? [1, 0, 2] : [0, 1, 2]);
    const r = sized(SLOTS.R, [directions, rows, hidden]);
    plan.add({
      kind: "recurrence",
      backwards,
      operands,
      ranged,
      states: range(cell.states).map((n) => ({
        initial:
          n <= C && op.has(SLOTS.initial + n) ? byDirection(sized(SLOTS.initial + n, layer.stateShape)) : undefined,
        final: op.wants(1 + n) ? byDirection(results[1 + n]) : undefined,
      })),
      stages: stagesOf(cell, op, 0, "float32").map(({ source, gates: [first, end], updates }) => ({
        source,
        weights: D.sliceLayout(r, 1, first * hidden, (end - first) * hidden),
        updates,
      })),
      lengths: op.has(SLOTS.lengths) ? input(SLOTS.lengths) : undefined,
      output: D.permuteLayout(results[0], batchFirst ? [2, 0, 1, 3] : [1, 2, 0, 3]),
    });
    return results;
  };

/** An LSTM in floats, on operands that have been through their quantising. */
const dynamicQuantizeLstm: Lowering = (site) => {
  const { op, plan, input } = site;
  if (op.has(SLOTS.lengths)) decline("its kernel does not take sequence_lens");
  const x = input(SLOTS.X);
  const axes = range(x.shape.length);
  const coarse = plan.allocate("float32", x.shape);
  const bounds = (["min", "max"] as const).map((operation) => {
    const output = plan.allocate(
      "float32",
      axes.map(() => 1),
    );
    plan.add({ kind: "reduce", operation, input: x, axes, output });
    return D.broadcastLayout(output, x.shape);
  });
  plan.add({ kind: "pointwise", formula: COARSENED, inputs: [x, ...bounds], output: coarse });
  const weights = [SLOTS.W, SLOTS.R].map((slot, i) => {
    const bytes = input(slot);
    const perColumn = (view: View) => D.broadcastLayout(withUnitAxes(view, 1, 3 - view.shape.length), bytes.shape);
    const inputs = [bytes, ...[0, 1].map((part) => perColumn(input(SLOTS.scales + 2 * i + part)))];
    const [value, scale, zero] = inputs.map(({ dtype }, n) => F.cast(F.input(n, dtype), "float32"));
    const output = plan.allocate("float32", bytes.shape, {
      role: inputs.every(isKnownAtLoad) ? "constant" : "temporary",
    });
    plan.add({ kind: "pointwise", formula: F.mul(F.sub(value, zero), scale), inputs, output });
    return D.permuteLayout(output, [0, 2, 1]);
  });
  const given = [coarse, ...weights];
  const lstm = recurrent(QUANTISED_LSTM, { state: QUANTISED_H, formula: COARSENED });
  return lstm({ ...site, op: plainLstmOf(op), input: (slot) => given[slot] ?? input(slot) });
};

export const RECURRENT: Lowerings = {
  RNN: recurrent(RNN),
  GRU: recurrent(GRU),
  LSTM: recurrent(LSTM),
  "com.microsoft.DynamicQuantizeLSTM": dynamicQuantizeLstm,
};
