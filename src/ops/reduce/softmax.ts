/** Ops that weigh each element against the greatest of its row. */

import * as D from "../../dims/index.ts";
import { range } from "../../tensor/shape.ts";
import { type AxisParameter, wholeAlong } from "../axes.ts";
import type { OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { mapRows } from "./rows.ts";

/** The axes that make up a row. Before opset 13 the input is seen as a matrix, whose rows start at `axis`. */
export function softmaxAxes(op: OpContext): number[] {
  const [axis, rank] = [op.int("axis"), op.rank(0)];
  if (op.version >= 13) return [op.axis(axis, rank)];
  return op.version < 11 && axis === rank ? [] : range(rank).slice(op.axis(axis, rank));
}

function greatestOf(row: Float64Array): number {
  let greatest = Number.NEGATIVE_INFINITY;
  for (let i = 0; i < row.length; i++) greatest = Math.max(greatest, row[i]);
  return greatest;
}

export function softmax(row: Float64Array): void {
  const greatest = greatestOf(row);
  let sum = 0;
  for (let i = 0; i < row.length; i++) {
    row[i] = Math.exp(row[i] - greatest);
    sum += row[i];
  }
  for (let i = 0; i < row.length; i++) row[i] /= sum;
}

function logSoftmax(row: Float64Array): void {
  const greatest = greatestOf(row);
  let sum = 0;
  for (let i = 0; i < row.length; i++) sum += Math.exp(row[i] - greatest);
  const logSum = Math.log(sum);
  for (let i = 0; i < row.length; i++) row[i] = row[i] - greatest - logSum;
}

function hardmax(row: Float64Array): void {
  const greatest = greatestOf(row);
  const first = row.findIndex((value) => value === greatest || Number.isNaN(value));
  row.fill(0)[first] = 1;
}

function rowParameters(op: OpContext): AxisParameter[] | undefined {
  const [axis] = softmaxAxes(op);
  return axis === undefined ? undefined : [{ kind: op.version >= 13 ? "axis" : "tail", name: "axis", axis }];
}

const rowwise = (type: string, change: (row: Float64Array) => void, flopsEach: number): Definition => ({
  type,
  axes: (op) => wholeAlong(op, softmaxAxes(op)),
  axisParameters: rowParameters,
  infer(op) {
    softmaxAxes(op);
    return [op.shape(0)];
  },
  evaluate: (op) => [mapRows(op.tensor(0), softmaxAxes(op), change)],
  flops: (op) => D.product([flopsEach, ...op.shape(0)]),
});

export const softmaxes: Definition[] = [
  {
    ...rowwise("Softmax", softmax, 5),
    sensitivity: "smooth",
    arithmetic: "approximate",
    gradient: (op, g, { outputs: [y], dy }) => [
      () => g.op("Mul", [y, g.op("Sub", [dy, g.innerProducts(y, dy, softmaxAxes(op))])]),
    ],
  },
  {
    ...rowwise("LogSoftmax", logSoftmax, 5),
    sensitivity: "smooth",
    arithmetic: "approximate",
    gradient: (op, g, { outputs: [y], dy }) => [
      () => g.op("Sub", [dy, g.op("Mul", [g.op("Exp", [y]), g.op("ReduceSum", [dy, softmaxAxes(op)])])]),
    ],
  },
  { ...rowwise("Hardmax", hardmax, 1), gradient: (_, g, { dy }) => [() => g.filled(dy, 0)] },
];
