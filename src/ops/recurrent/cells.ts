/** The equations of one step of RNN, GRU and LSTM, as formulas. The reference and the kernels both compute these. */
import type { DType } from "../../tensor/dtype.ts";
import * as F from "../../tensor/formula.ts";
import type { OpContext } from "../context.ts";
import { recurrenceOf } from "./recurrence.ts";

type Unary = (x: F.Formula) => F.Formula;

/** What a cell's equations are written in. Each term is a vector of `hidden` numbers. */
interface CellTerms {
  readonly op: OpContext;
  /** The activations f, g and h, which first clip their input if the op has `clip`. */
  readonly clipped: readonly Unary[];
  /** The same activations without that. */
  readonly plain: readonly Unary[];
  state(index: number): F.Formula;
  /** W·x + Wb */
  fed(gate: number): F.Formula;
  /** R·state + Rb, in a stage whose gates start at `first`. */
  recurred(gate: number, first?: number): F.Formula;
  peephole(gate: number): F.Formula | undefined;
}

/** A part of a step: it multiplies state `source` by the rows of R for the gates in [first, end), and then sets states. */
export interface CellStage {
  readonly source: number;
  readonly gates: readonly [first: number, end: number];
  /** Applied in order, so each formula sees the states that those before it have set. */
  readonly updates: readonly { readonly state: number; readonly formula: F.Formula }[];
}

export interface RecurrentCell {
  /** How many vectors it keeps: the hidden state, an LSTM's cell state, and any that a stage leaves for the next. */
  readonly states: number;
  stages(terms: CellTerms): CellStage[];
}

/** The index of the hidden state. */
export const H = 0;
/** The index of an LSTM's cell state. */
export const C = 1;
/** The index of the quantised copy of the hidden state in `QUANTISED_LSTM`. */
export const QUANTISED_H = 2;

const UPDATE_GATE = 1;
const RESET_H = 2;

export const RNN: RecurrentCell = {
  states: 1,
  stages: ({ clipped: [f], fed, recurred }) => [
    { source: H, gates: [0, 1], updates: [{ state: H, formula: f(F.add(fed(0), recurred(0))) }] },
  ],
};

export const GRU: RecurrentCell = {
  states: 3,
  stages({ op, clipped: [f, g], state, fed, recurred }) {
    const [update, reset] = [0, 1].map((gate) => f(F.add(fed(gate), recurred(gate))));
    const next = (z: F.Formula, r: F.Formula) => ({
      state: H,
      formula: F.add(F.mul(F.sub(1, z), g(F.add(fed(2), r))), F.mul(z, state(H))),
    });
    if (op.flag("linear_before_reset")) {
      return [{ source: H, gates: [0, 3], updates: [next(update, F.mul(recurred(2), reset))] }];
    }
    const gated = [
      { state: UPDATE_GATE, formula: update },
      { state: RESET_H, formula: F.mul(reset, state(H)) },
    ];
    return [
      { source: H, gates: [0, 2], updates: gated },
      { source: RESET_H, gates: [2, 3], updates: [next(state(UPDATE_GATE), recurred(2, 2))] },
    ];
  },
};

export const LSTM: RecurrentCell = {
  states: 2,
  stages({ op, clipped: [f, g], plain: [, , h], state, fed, recurred, peephole }) {
    const gate = (index: number) => {
      const sum = F.add(fed(index), recurred(index));
      const weight = peephole(index);
      return f(weight ? F.add(sum, F.mul(weight, state(C))) : sum);
    };
    const input = gate(0);
    const forget = op.flag("input_forget") ? F.sub(1, input) : gate(2);
    const updates = [
      { state: C, formula: F.add(F.mul(forget, state(C)), F.mul(input, g(F.add(fed(3), recurred(3))))) },
      { state: H, formula: F.mul(gate(1), h(state(C))) },
    ];
    return [{ source: H, gates: [0, 4], updates }];
  },
};

/** An LSTM that multiplies R by a quantised copy of its hidden state. Whoever runs it sets that copy before each step. */
export const QUANTISED_LSTM: RecurrentCell = {
  states: 3,
  stages: (terms) => LSTM.stages(terms).map((stage) => ({ ...stage, source: QUANTISED_H })),
};

/**
 * One step of a node in one direction. The inputs of its formulas are numbered in this order: the states; W·x for each
 * gate; the blocks of B, if the node has B; those of P, if it has P; and R·state for each gate of the stage.
 */
export function stagesOf(cell: RecurrentCell, op: OpContext, direction: number, dtype: DType): CellStage[] {
  const { gates, activations, clip } = recurrenceOf(op);
  const firstBias = cell.states + gates;
  const firstPeephole = firstBias + (op.has("B") ? 2 * gates : 0);
  const firstProduct = firstPeephole + (op.has("P") ? 3 : 0);
  const input = (index: number) => F.input(index, dtype);
  const biased = (sum: F.Formula, block: number) => (op.has("B") ? F.add(sum, input(firstBias + block)) : sum);
  const plain = activations[direction].map(({ formula }) => formula);
  return cell.stages({
    op,
    plain,
    clipped: plain.map((formula) => (clip === Infinity ? formula : (x) => formula(F.min(F.max(x, -clip), clip)))),
    state: input,
    fed: (gate) => biased(input(cell.states + gate), gate),
    recurred: (gate, first = 0) => biased(input(firstProduct + gate - first), gates + gate),
    peephole: (gate) => (op.has("P") ? input(firstPeephole + gate) : undefined),
  });
}
