/** RNN, GRU and LSTM. */
import * as D from "../../dims/index.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { EvalContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { doubles, multiplyDoubles } from "../product/multiply.ts";
import { GRU, LSTM, type RecurrentCell, RNN } from "./cells.ts";
import { evaluateRecurrence } from "./evaluate.ts";
import { recurrenceOf, recurrentAxes } from "./recurrence.ts";

function evaluate(op: EvalContext, cell: RecurrentCell): (Tensor | undefined)[] {
  const [first, second, features] = op.tensor("X").shape;
  const x = op.tensor("X").reshape([first * second, features]);
  const weightsOf = (name: string, direction: number) => {
    const weights = op.tensor(name);
    return weights.slice(0, direction, 1).reshape(weights.shape.slice(1));
  };
  return evaluateRecurrence(op, {
    cell,
    settings: op,
    projections: (direction) => multiplyDoubles(x, weightsOf("W", direction).transpose([1, 0]), []),
    recurrentWeights: (direction) => doubles(weightsOf("R", direction)),
  });
}

const recurrent = (type: string, cell: RecurrentCell): Definition => ({
  type,
  sensitivity: "smooth",
  arithmetic: "approximate",
  countInputs: [4],
  axes: recurrentAxes,
  infer(op) {
    const { outputShape, stateShape } = recurrenceOf(op);
    return [outputShape, stateShape, stateShape];
  },
  evaluate: (op) => evaluate(op, cell),
  flops(op) {
    const { outputShape, gates, features, hidden } = recurrenceOf(op);
    return D.product([2 * gates, ...outputShape, D.add(features, hidden)]);
  },
});

export const recurrents: Definition[] = [recurrent("RNN", RNN), recurrent("GRU", GRU), recurrent("LSTM", LSTM)];
