/** The reference evaluation of a recurrent op: it runs a cell over directions, steps and sequences, in doubles. */
import { range, sizeOf, stridesOf } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { concrete, type EvalContext, type OpContext } from "../context.ts";
import { bindFormula } from "../formula/evaluate.ts";
import { doubles } from "../product/multiply.ts";
import { H, type RecurrentCell, stagesOf } from "./cells.ts";
import { recurrenceOf } from "./recurrence.ts";

/** What differs between recurrent ops. */
export interface RecurrentLayer {
  readonly cell: RecurrentCell;
  /** The node read as an RNN, GRU or LSTM, for its sizes and attributes. */
  readonly settings: OpContext;
  /** W·x, with a row for each row of X. Only the rows of the first `steps` steps are read. */
  projections(direction: number, steps: number): Float64Array;
  /** R as a row-major matrix of [gates · hidden, hidden]. */
  recurrentWeights(direction: number): Float64Array;
  /** May set states, each of [batch, hidden], when `done` steps have been taken. */
  beforeStep?(states: readonly Float64Array[], done: number, lengths: readonly number[]): void;
}

const rowOf = (matrix: Float64Array, row: number, width: number) => matrix.subarray(row * width, (row + 1) * width);

const rowsOf = (matrix: Float64Array, count: number) =>
  range(count).map((row) => rowOf(matrix, row, matrix.length / count));

/** Gives a function that takes one step of one sequence: given W·x, it updates that sequence's row of each state. */
function stepFunction(op: EvalContext, layer: RecurrentLayer, direction: number) {
  const recurrence = recurrenceOf(layer.settings);
  const { gates } = recurrence;
  const [hidden] = concrete([recurrence.hidden]);
  const weights = layer.recurrentWeights(direction);
  const parameter = (name: string, blocks: number) =>
    op.has(name) ? rowsOf(doubles(op.tensor(name).slice(0, direction, 1)), blocks) : [];
  const own = range(layer.cell.states).map(() => new Float64Array(hidden));
  const projected = new Float64Array(gates * hidden);
  const products = new Float64Array(gates * hidden);
  const parameters = [...parameter("B", 2 * gates), ...parameter("P", 3)];
  const inputs = [...own, ...rowsOf(projected, gates), ...parameters, ...rowsOf(products, gates)];
  const stages = stagesOf(layer.cell, layer.settings, direction, "float64").map((stage) => ({
    source: own[stage.source],
    rows: weights.subarray(stage.gates[0] * hidden * hidden, stage.gates[1] * hidden * hidden),
    updates: stage.updates.map(({ state, formula }) => ({ state: own[state], compute: bindFormula(formula, inputs) })),
  }));
  return (projection: Float64Array, states: readonly Float64Array[], sequence: number) => {
    projected.set(projection);
    for (const [index, state] of states.entries()) own[index].set(rowOf(state, sequence, hidden));
    for (const { source, rows, updates } of stages) {
      multiplyVector(rows, source, products);
      for (const { state, compute } of updates) state.set(compute());
    }
    for (const [index, state] of states.entries()) state.set(own[index], sequence * hidden);
  };
}

function multiplyVector(matrix: Float64Array, vector: Float64Array, into: Float64Array): void {
  for (let row = 0, start = 0; start < matrix.length; row++, start += vector.length) {
    let sum = 0;
    for (let j = 0; j < vector.length; j++) sum += matrix[start + j] * vector[j];
    into[row] = sum;
  }
}

function lengthsOf(op: EvalContext, batch: number, steps: number): readonly number[] {
  const lengths = op.ints("sequence_lens", new Array<number>(batch).fill(steps));
  const wrong = lengths.find((length) => length < 0 || length > steps);
  return wrong === undefined ? lengths : op.fail(`sequence_lens holds ${wrong}, but there are ${steps} steps`);
}

/** Past the end of a sequence its outputs are 0, and so are the last states of an empty one. */
export function evaluateRecurrence(op: EvalContext, layer: RecurrentLayer): (Tensor | undefined)[] {
  const recurrence = recurrenceOf(layer.settings);
  const { batchFirst, backwards, gates } = recurrence;
  const [steps, batch, hidden] = concrete([recurrence.steps, recurrence.batch, recurrence.hidden]);
  const outputShape = concrete(recurrence.outputShape);
  const stateShape = concrete(recurrence.stateShape);
  const [yStrides, stateStrides] = [outputShape, stateShape].map((shape) => stridesOf(shape));
  const [yStep, yDirection, yBatch] = batchFirst ? [yStrides[1], yStrides[2], yStrides[0]] : yStrides;
  const [stateDirection, stateBatch] = batchFirst ? [stateStrides[1], stateStrides[0]] : stateStrides;
  const lengths = lengthsOf(op, batch, steps);
  const longest = lengths.reduce((most, length) => Math.max(most, length), 0);
  const y = new Float64Array(sizeOf(outputShape));
  // These hold the initial states, until the final ones take their place.
  const ends = ["initial_h", "initial_c"]
    .slice(0, layer.cell.states)
    .map((name) => (op.has(name) ? doubles(op.tensor(name)) : new Float64Array(sizeOf(stateShape))));
  for (const [direction, backward] of backwards.entries()) {
    const endOf = (end: Float64Array, b: number) =>
      end.subarray(direction * stateDirection + b * stateBatch).subarray(0, hidden);
    const states = range(layer.cell.states).map(() => new Float64Array(batch * hidden));
    for (const [index, end] of ends.entries()) {
      for (let b = 0; b < batch; b++) states[index].set(endOf(end, b), b * hidden);
    }
    const projections = layer.projections(direction, longest);
    const step = stepFunction(op, layer, direction);
    for (let done = 0; done < longest; done++) {
      layer.beforeStep?.(states, done, lengths);
      for (const [b, length] of lengths.entries()) {
        if (done >= length) continue;
        const t = backward ? length - 1 - done : done;
        step(rowOf(projections, batchFirst ? b * steps + t : t * batch + b, gates * hidden), states, b);
        y.set(rowOf(states[H], b, hidden), t * yStep + direction * yDirection + b * yBatch);
      }
    }
    for (const [index, end] of ends.entries()) {
      for (const [b, length] of lengths.entries()) {
        if (length === 0) endOf(end, b).fill(0);
        else endOf(end, b).set(rowOf(states[index], b, hidden));
      }
    }
  }
  return [y, ...ends].map((values, slot) => (op.wants(slot) ? op.result(values, slot) : undefined));
}
