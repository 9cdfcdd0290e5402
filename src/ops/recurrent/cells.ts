/** LSTM, GRU and RNN: one driver over directions, sequences and steps, and a cell for each. */
import * as D from "../../dims/index.ts";
import { sizeOf, stridesOf } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { concrete, type EvalContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { doubles, multiplyDoubles } from "../product/multiply.ts";
import { recurrenceOf } from "./recurrence.ts";

/** One direction of the op. */
interface Layer {
  readonly op: EvalContext;
  readonly direction: number;
  readonly hidden: number;
  /** The activations, on inputs that are clipped, and as they are. */
  readonly clipped: readonly ((x: number) => number)[];
  readonly plain: readonly ((x: number) => number)[];
  /** into = R·h + Rb, for the rows of the gates from `first` up to `end`. */
  recur(h: Float64Array, first: number, end: number, into: Float64Array): void;
}

/** Advances the states, given W·x + Wb. */
type Step = (input: Float64Array, h: Float64Array, c: Float64Array) => void;

/** A direction's part of an input that has one for each, or zeros where it is left out. */
const partOf = (op: EvalContext, name: string, direction: number, length: number) =>
  op.has(name) ? doubles(op.tensor(name).slice(0, direction, 1)) : new Float64Array(length);

function rnn({ hidden, clipped: [f], recur }: Layer): Step {
  const r = new Float64Array(hidden);
  return (x, h) => {
    recur(h, 0, 1, r);
    for (let j = 0; j < hidden; j++) h[j] = f(x[j] + r[j]);
  };
}

function gru({ op, hidden, clipped: [f, g], recur }: Layer): Step {
  const [r, reset] = [new Float64Array(3 * hidden), new Float64Array(hidden)];
  const linearFirst = op.flag("linear_before_reset");
  return (x, h) => {
    recur(h, 0, 2, r);
    for (let j = 0; j < hidden; j++) reset[j] = f(x[hidden + j] + r[hidden + j]) * (linearFirst ? 1 : h[j]);
    recur(linearFirst ? h : reset, 2, 3, r);
    for (let j = 0, k = 2 * hidden; j < hidden; j++, k++) {
      const update = f(x[j] + r[j]);
      h[j] = (1 - update) * g(x[k] + r[k] * (linearFirst ? reset[j] : 1)) + update * h[j];
    }
  };
}

function lstm({ op, direction, hidden, clipped: [f, g], plain: [, , squash], recur }: Layer): Step {
  const r = new Float64Array(4 * hidden);
  const [peepholes, coupled] = [partOf(op, "P", direction, 3 * hidden), op.flag("input_forget")];
  return (x, h, c) => {
    recur(h, 0, 4, r);
    const gate = (row: number, cell: number) => f(x[row] + r[row] + peepholes[row] * cell);
    for (let j = 0; j < hidden; j++) {
      const input = gate(j, c[j]);
      const forget = coupled ? 1 - input : gate(2 * hidden + j, c[j]);
      c[j] = forget * c[j] + input * g(x[3 * hidden + j] + r[3 * hidden + j]);
      h[j] = gate(hidden + j, c[j]) * squash(c[j]);
    }
  };
}

function layerOf(op: EvalContext, direction: number, hidden: number, bias: Float64Array): Layer {
  const { activations, clip } = recurrenceOf(op);
  const weights = partOf(op, "R", direction, 0);
  const plain = activations[direction].map(({ apply }) => apply);
  const clipped = plain.map((apply) => (x: number) => apply(Math.min(Math.max(x, -clip), clip)));
  const recur: Layer["recur"] = (h, first, end, into) => {
    for (let row = first * hidden; row < end * hidden; row++) {
      let sum = bias[row];
      for (let j = 0, at = row * hidden; j < hidden; j++) sum += weights[at + j] * h[j];
      into[row] = sum;
    }
  };
  return { op, direction, hidden, plain, clipped, recur };
}

function lengthsOf(op: EvalContext, batch: number, steps: number): readonly number[] {
  const lengths = op.ints("sequence_lens", new Array<number>(batch).fill(steps));
  const wrong = lengths.find((length) => length < 0 || length > steps);
  return wrong === undefined ? lengths : op.fail(`sequence_lens holds ${wrong}, but there are ${steps} steps`);
}

/** Past the end of a sequence its outputs are 0, and so are the last states of an empty one. */
function run(op: EvalContext, cell: (layer: Layer) => Step): (Tensor | undefined)[] {
  const recurrence = recurrenceOf(op);
  const { batchFirst, backwards, gates } = recurrence;
  const [steps, batch, features, hidden] = concrete([
    recurrence.steps,
    recurrence.batch,
    recurrence.features,
    recurrence.hidden,
  ]);
  const [outputShape, stateShape] = [concrete(recurrence.outputShape), concrete(recurrence.stateShape)];
  const [yStrides, stateStrides] = [stridesOf(outputShape), stridesOf(stateShape)];
  const [yStep, yDirection, yBatch] = batchFirst ? [yStrides[1], yStrides[2], yStrides[0]] : yStrides;
  const [stateDirection, stateBatch] = batchFirst ? [stateStrides[1], stateStrides[0]] : stateStrides;
  const [rows, lengths] = [gates * hidden, lengthsOf(op, batch, steps)];
  const y = new Float64Array(sizeOf(outputShape));
  const states = ["initial_h", "initial_c"].map((name) =>
    op.has(name) ? doubles(op.tensor(name)) : new Float64Array(sizeOf(stateShape)),
  );
  const x = op.tensor("X").reshape([steps * batch, features]);
  for (const [direction, backward] of backwards.entries()) {
    const bias = partOf(op, "B", direction, 2 * rows);
    const w = op.tensor("W").slice(0, direction, 1).reshape([rows, features]);
    const inputs = multiplyDoubles(x, w.transpose([1, 0]), []).map((sum, i) => sum + bias[i % rows]);
    const step = cell(layerOf(op, direction, hidden, bias.subarray(rows)));
    for (const [b, length] of lengths.entries()) {
      const start = direction * stateDirection + b * stateBatch;
      const [h, c] = states.map((state) => state.subarray(start, start + hidden));
      if (length === 0) for (const state of [h, c]) state.fill(0);
      for (let done = 0; done < length; done++) {
        const t = backward ? length - 1 - done : done;
        const row = batchFirst ? b * steps + t : t * batch + b;
        step(inputs.subarray(row * rows, (row + 1) * rows), h, c);
        y.set(h, t * yStep + direction * yDirection + b * yBatch);
      }
    }
  }
  return [y, ...states].map((values, slot) => (op.wants(slot) ? op.result(values, slot) : undefined));
}

const recurrent = (type: string, cell: (layer: Layer) => Step): Definition => ({
  type,
  sensitivity: "smooth",
  arithmetic: "approximate",
  infer(op) {
    const { outputShape, stateShape } = recurrenceOf(op);
    return [outputShape, stateShape, stateShape];
  },
  evaluate: (op) => run(op, cell),
  flops(op) {
    const { outputShape, gates, features, hidden } = recurrenceOf(op);
    return D.product([2 * gates, ...outputShape, D.add(features, hidden)]);
  },
});

export const recurrents: Definition[] = [recurrent("RNN", rnn), recurrent("GRU", gru), recurrent("LSTM", lstm)];
