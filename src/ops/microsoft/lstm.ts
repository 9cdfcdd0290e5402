/** An LSTM with 8-bit weights, which quantises its input once, and the hidden state of the whole batch at each step. */
import * as D from "../../dims/index.ts";
import { Fact } from "../../graph/fact.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { concrete, type EvalContext, OpContext } from "../context.ts";
import { doubles, multiplyDoubles } from "../product/multiply.ts";
import { type Recurrence, recurrenceOf } from "../recurrent/recurrence.ts";
import { microsoft, signed } from "./domain.ts";

/** The LSTM whose weights are floats, and the transposes of these. */
export function plainLstmOf(op: OpContext): OpContext {
  const { applied } = op;
  const transposed = (slot: number) => {
    const [directions, rows, columns] = op.shape(slot, 3);
    return Fact.tensor("float32", [directions, columns, rows]);
  };
  const inputs = applied.inputs.with(1, transposed(1)).with(2, transposed(2));
  return new OpContext({ ...applied, op: { ...applied.op, type: "LSTM" }, inputs });
}

/** Scales are for each direction, or each of its columns. */
function quantisedRecurrence(op: OpContext): Recurrence {
  const plain = plainLstmOf(op);
  const recurrence = recurrenceOf(plain);
  op.requirements.push(...plain.requirements);
  const perColumn = [recurrence.backwards.length, D.mul(recurrence.hidden, 4)];
  for (const name of ["W_scale", "W_zero_point", "R_scale", "R_zero_point"]) {
    op.shaped(name, op.rank(name) === 1 ? perColumn.slice(0, 1) : perColumn);
  }
  return recurrence;
}

const roundToEven = (x: number) => (Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : Math.round(x));

/** The values that come back from DynamicQuantizeLinear and DequantizeLinear. */
function coarsened(values: Float64Array): Float64Array {
  const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((best, x) => pick(best, Math.fround(x)), 0));
  const scale = high === low ? 1 : Math.fround(Math.fround(high - low) / 255);
  const steps = (x: number) => roundToEven(Math.fround(Math.fround(x) / scale));
  const zero = steps(-low);
  return values.map((x) => Math.min(Math.max(steps(x), -zero), 255 - zero) * scale);
}

/** Multiplies row-major values, once they are quantised, by one direction of W or R. */
function multiplier(op: EvalContext, name: string, direction: number): (values: Float64Array) => Float64Array {
  const [, depth, width] = op.tensor(name).shape;
  const [weights, scales, zeros] = [name, `${name}_scale`, `${name}_zero_point`].map((input) =>
    doubles(op.tensor(input).slice(0, direction, 1)),
  );
  const real = weights.map((w, i) => (w - zeros[i % zeros.length]) * scales[i % scales.length]);
  const matrix = new Tensor("float64", [depth, width], real);
  return (values) =>
    multiplyDoubles(new Tensor("float64", [values.length / Math.max(depth, 1), depth], coarsened(values)), matrix, []);
}

function run(op: EvalContext): (Tensor | undefined)[] {
  const { backwards, activations, clip, ...sizes } = quantisedRecurrence(op);
  const [steps, batch, features, hidden] = concrete([sizes.steps, sizes.batch, sizes.features, sizes.hidden]);
  const lengths = op.ints("sequence_lens", new Array<number>(batch).fill(steps));
  const wrong = lengths.find((length) => length < 0 || length > steps);
  if (wrong !== undefined) op.fail(`sequence_lens holds ${wrong}, but there are ${steps} steps`);
  const longest = lengths.reduce((most, length) => Math.max(most, length), 0);
  const [rows, state, coupled] = [4 * hidden, batch * hidden, op.flag("input_forget")];
  const [hs, cs, biases, peepholes] = Object.entries({
    initial_h: state,
    initial_c: state,
    B: 2 * rows,
    P: 3 * hidden,
  }).map(([name, size]) => (op.has(name) ? doubles(op.tensor(name)) : new Float64Array(backwards.length * size)));
  const y = new Float64Array(steps * hs.length);
  for (const [direction, backward] of backwards.entries()) {
    const [h, c, bias, peep] = [hs, cs, biases, peepholes].map((all) => {
      const size = all.length / backwards.length;
      return all.subarray(direction * size, (direction + 1) * size);
    });
    const [f, g, squash] = activations[direction].map(({ apply }) => apply);
    const inputs = multiplier(op, "W", direction)(doubles(op.tensor("X")).subarray(0, longest * batch * features));
    const recur = multiplier(op, "R", direction);
    for (let done = 0; done < longest; done++) {
      // A sequence that has ended no longer widens the range of the others.
      const recurrent = recur(h.map((x, at) => (done > lengths[Math.floor(at / hidden)] ? 0 : x)));
      for (const [b, length] of lengths.entries()) {
        if (done >= length) continue;
        const t = backward ? length - 1 - done : done;
        const total = (row: number, extra: number) => {
          const sum = inputs[(t * batch + b) * rows + row] + recurrent[b * rows + row] + bias[row] + bias[rows + row];
          return Math.min(Math.max(sum + extra, -clip), clip);
        };
        for (let j = 0, at = b * hidden; j < hidden; j++, at++) {
          const gate = (row: number) => f(total(row, peep[row] * c[at]));
          const input = gate(j);
          c[at] = (coupled ? 1 - input : gate(2 * hidden + j)) * c[at] + input * g(total(3 * hidden + j, 0));
          h[at] = gate(hidden + j) * squash(c[at]);
          y[t * hs.length + direction * state + at] = h[at];
        }
      }
    }
    for (const [b, length] of lengths.entries()) {
      if (length === 0) for (const last of [h, c]) last.fill(0, b * hidden, (b + 1) * hidden);
    }
  }
  return [y, hs, cs].map((values, slot) => (op.wants(slot) ? op.result(values, slot) : undefined));
}

export const quantisedRecurrents = microsoft([
  {
    type: "DynamicQuantizeLSTM",
    ...signed(
      `X:T W:Q R:Q B:T? sequence_lens:int32? initial_h:T? initial_c:T? P:T?
       W_scale:T W_zero_point:Q R_scale:T R_zero_point:Q`,
      "Y:T? Y_h:T? Y_c:T?",
      {
        activation_alpha: "floats",
        activation_beta: "floats",
        activations: "strings",
        clip: "float",
        direction: ["string", "forward"],
        hidden_size: "int",
        input_forget: ["int", 0],
      },
      { T: "float32" },
    ),
    infer(op) {
      const { outputShape, stateShape } = quantisedRecurrence(op);
      return [outputShape, stateShape, stateShape];
    },
    evaluate: run,
    flops(op) {
      const { outputShape, features, hidden } = quantisedRecurrence(op);
      return D.product([8, ...outputShape, D.add(features, hidden)]);
    },
  },
]);
