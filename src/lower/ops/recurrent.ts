/** LSTM, GRU and RNN: one product for W·x at every step, and then the cell as formulas. */
import * as D from "../../dims/index.ts";
import { concrete, known, type OpContext } from "../../ops/context.ts";
import { plainLstmOf } from "../../ops/microsoft/lstm.ts";
import type { Activation } from "../../ops/recurrent/activations.ts";
import { recurrenceOf } from "../../ops/recurrent/recurrence.ts";
import { isKnownAtLoad, type View } from "../../plan/buffers.ts";
import type { RecurrenceSpec } from "../../plan/kernel-calls.ts";
import * as F from "../../tensor/formula.ts";
import { range } from "../../tensor/shape.ts";
import { decline, type Lowering, type Lowerings, requireType, withUnitAxes } from "../lowering.ts";

type Unary = (x: F.Formula) => F.Formula;

const ACTIVATIONS = new Map<string, (x: F.Formula, alpha: number, beta: number) => F.Formula>([
  ["relu", (x) => F.max(x, 0)],
  ["tanh", F.tanh],
  ["sigmoid", (x) => F.div(1, F.add(F.exp(F.neg(x)), 1))],
  ["affine", (x, alpha, beta) => F.add(F.mul(x, alpha), beta)],
  ["leakyrelu", (x, alpha) => F.select(F.lt(x, 0), F.mul(x, alpha), x)],
  ["thresholdedrelu", (x, alpha) => F.select(F.le(x, alpha), 0, x)],
  ["scaledtanh", (x, alpha, beta) => F.mul(F.tanh(F.mul(x, beta)), alpha)],
  ["hardsigmoid", (x, alpha, beta) => F.min(F.max(F.add(F.mul(x, alpha), beta), 0), 1)],
  ["elu", (x, alpha) => F.select(F.lt(x, 0), F.mul(F.expm1(x), alpha), x)],
  ["softsign", (x) => F.div(x, F.add(F.abs(x), 1))],
  ["softplus", (x) => F.add(F.max(x, 0), F.log1p(F.exp(F.neg(F.abs(x)))))],
]);

/** What a cell's equations are written in. */
interface Terms {
  readonly op: OpContext;
  /** The activations, on inputs that are clipped, and as they are. */
  readonly clipped: readonly Unary[];
  readonly plain: readonly Unary[];
  /** W·x + Wb */
  fed(gate: number): F.Formula;
  /** R·state + Rb, in a stage whose gates start at `first`. */
  recurred(gate: number, first?: number): F.Formula;
  peephole(gate: number): F.Formula | undefined;
}

/** Multiplies state `source` by the rows of R for the gates in [first, end), and then sets states, in order. */
interface Part {
  readonly source: number;
  readonly gates: readonly [first: number, end: number];
  readonly updates: readonly (readonly [state: number, F.Formula])[];
}

interface Cell {
  readonly states: number;
  readonly ranged?: RecurrenceSpec["ranged"];
  parts(terms: Terms): Part[];
}

const state = (index: number) => F.input(index, "float32");
const [H, C, UPDATE, RESET] = [0, 1, 1, 2];

const rnn: Cell = {
  states: 1,
  parts: ({ clipped: [f], fed, recurred }) => [
    { source: H, gates: [0, 1], updates: [[H, f(F.add(fed(0), recurred(0)))]] },
  ],
};

const gru: Cell = {
  states: 3,
  parts({ op, clipped: [f, g], fed, recurred }) {
    const [update, reset] = [0, 1].map((gate) => f(F.add(fed(gate), recurred(gate))));
    const next = (z: F.Formula, r: F.Formula) => F.add(F.mul(F.sub(1, z), g(F.add(fed(2), r))), F.mul(z, state(H)));
    if (op.flag("linear_before_reset"))
      return [{ source: H, gates: [0, 3], updates: [[H, next(update, F.mul(recurred(2), reset))]] }];
    const gated = [RESET, F.mul(reset, state(H))] as const;
    return [
      { source: H, gates: [0, 2], updates: [[UPDATE, update], gated] },
      { source: RESET, gates: [2, 3], updates: [[H, next(state(UPDATE), recurred(2, 2))]] },
    ];
  },
};

const lstm: Cell = {
  states: 2,
  parts({ op, clipped: [f, g], plain: [, , squash], fed, recurred, peephole }) {
    const gate = (index: number) => {
      const [sum, weight] = [F.add(fed(index), recurred(index)), peephole(index)];
      return f(weight ? F.add(sum, F.mul(weight, state(C))) : sum);
    };
    const input = gate(0);
    const forget = op.flag("input_forget") ? F.sub(1, input) : gate(2);
    const c = [C, F.add(F.mul(forget, state(C)), F.mul(input, g(F.add(fed(3), recurred(3)))))] as const;
    return [{ source: H, gates: [0, 4], updates: [c, [H, F.mul(gate(1), squash(state(C)))]] }];
  },
};

/** x as it comes back from DynamicQuantizeLinear and DequantizeLinear, given the bounds of its tensor. */
function coarsened([x, least, greatest]: readonly F.Formula[]): F.Formula {
  const [low, high] = [F.min(least, 0), F.max(greatest, 0)];
  const scale = F.select(F.eq(high, low), 1, F.div(F.sub(high, low), 255));
  const steps = (value: F.Formula) => F.unary("round")(F.div(value, scale));
  const zero = steps(F.neg(low));
  return F.mul(F.min(F.max(steps(x), F.neg(zero)), F.sub(255, zero)), scale);
}

const COARSENED = coarsened(range(3).map((i) => F.input(i, "float32")));
const COARSE_H = 2;

const quantisedLstm: Cell = {
  states: 3,
  ranged: { state: COARSE_H, formula: COARSENED },
  parts: (terms) => lstm.parts(terms).map((part) => ({ ...part, source: COARSE_H })),
};

const SLOTS = { X: 0, W: 1, R: 2, B: 3, lengths: 4, initial: 5, P: 7, scales: 8 };

const spelling = (activations: readonly Activation[]) => JSON.stringify(activations);

const recurrent =
  (cell: Cell): Lowering =>
  ({ op, plan, input, output }) => {
    const layer = recurrenceOf(op);
    const { steps, batch, features, gates, backwards, activations, clip, batchFirst } = layer;
    const [hidden] = concrete([layer.hidden]);
    const isUniform = activations.every((each) => spelling(each) === spelling(activations[0]));
    requireType(op.dtype(0));
    if (hidden === 0) decline("its state is empty");
    if (!isUniform) decline("its directions have different activations");
    const [directions, rows] = [backwards.length, gates * hidden];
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
    const [biases, peepholes] = [parameter(SLOTS.B, 2 * gates), parameter(SLOTS.P, 3)];
    const operands = [...projections, ...biases, ...peepholes];
    const leaf = (view: View) => F.input(cell.states + operands.indexOf(view), "float32");
    const biased = (sum: F.Formula, block: number) => (biases[block] ? F.add(sum, leaf(biases[block])) : sum);
    const plain = activations[0].map(({ name, alpha, beta }): Unary => {
      const formula = known(ACTIVATIONS.get(name));
      return (x) => formula(x, alpha, beta);
    });
    const parts = cell.parts({
      op,
      plain,
      clipped: plain.map((apply) => (clip === Infinity ? apply : (x) => apply(F.min(F.max(x, -clip), clip)))),
      fed: (gate) => biased(leaf(projections[gate]), gate),
      recurred: (gate, first = 0) =>
        biased(F.input(cell.states + operands.length + gate - first, "float32"), gates + gate),
      peephole: (gate) => peepholes[gate] && leaf(peepholes[gate]),
    });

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
      ranged: cell.ranged,
      states: range(cell.states).map((n) => ({
        initial:
          n <= C && op.has(SLOTS.initial + n) ? byDirection(sized(SLOTS.initial + n, layer.stateShape)) : undefined,
        final: op.wants(1 + n) ? byDirection(results[1 + n]) : undefined,
      })),
      stages: parts.map(({ source, gates: [first, end], updates }) => ({
        source,
        weights: D.sliceLayout(r, 1, first * hidden, (end - first) * hidden),
        updates: updates.map(([state, formula]) => ({ state, formula })),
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
  const [axes, coarse] = [range(x.shape.length), plan.allocate("float32", x.shape)];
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
  return recurrent(quantisedLstm)({ ...site, op: plainLstmOf(op), input: (slot) => given[slot] ?? input(slot) });
};

export const RECURRENT: Lowerings = {
  RNN: recurrent(rnn),
  GRU: recurrent(gru),
  LSTM: recurrent(lstm),
  "com.microsoft.DynamicQuantizeLSTM": dynamicQuantizeLstm,
};
