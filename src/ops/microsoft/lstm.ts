/** An LSTM with 8-bit weights, which quantises its input once, and the hidden state of the whole batch at each step. */
import * as D from "../../dims/index.ts";
import { Fact } from "../../graph/fact.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { type EvalContext, OpContext } from "../context.ts";
import { doubles, multiplyDoubles } from "../product/multiply.ts";
import { H, QUANTISED_H, QUANTISED_LSTM } from "../recurrent/cells.ts";
import { evaluateRecurrence } from "../recurrent/evaluate.ts";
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

/** One direction of W or R, dequantised. */
function realWeights(op: EvalContext, name: string, direction: number): Tensor {
  const [weights, scales, zeros] = [name, `${name}_scale`, `${name}_zero_point`].map((input) =>
    doubles(op.tensor(input).slice(0, direction, 1)),
  );
  const real = weights.map((w, i) => (w - zeros[i % zeros.length]) * scales[i % scales.length]);
  return new Tensor("float64", op.tensor(name).shape.slice(1), real);
}

function run(op: EvalContext): (Tensor | undefined)[] {
  const [, batch, features] = op.tensor("X").shape;
  const [, hidden] = op.tensor("R").shape;
  return evaluateRecurrence(op, {
    cell: QUANTISED_LSTM,
    settings: plainLstmOf(op),
    projections(direction, steps) {
      const x = coarsened(doubles(op.tensor("X")).subarray(0, steps * batch * features));
      return multiplyDoubles(new Tensor("float64", [steps * batch, features], x), realWeights(op, "W", direction), []);
    },
    recurrentWeights: (direction) => doubles(realWeights(op, "R", direction).transpose([1, 0])),
    beforeStep(states, done, lengths) {
      // A sequence that has ended does not widen the range of the others.
      const running = states[H].map((x, at) => (done > lengths[Math.floor(at / hidden)] ? 0 : x));
      states[QUANTISED_H].set(coarsened(running));
    },
  });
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
