/** Linear models: scores = coefficients · sample + intercepts. */
import type { OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { numbersOf, oncePerOp } from "../tables.ts";
import { labelsOf, type Predictor, predictor, type Readout, readOut, transformOf } from "./scores.ts";

/** The rows of a matrix that an attribute holds flat. */
export function matrixOf(op: OpContext, name: string, rows: number): Float64Array[] {
  const flat = Float64Array.from(op.floats(name));
  const columns = flat.length / rows;
  if (!Number.isInteger(columns) || columns < 1)
    op.fail(`the ${flat.length} values of ${name} do not make ${rows} rows`);
  return Array.from({ length: rows }, (_, row) => flat.subarray(row * columns, (row + 1) * columns));
}

export function dot(a: Float64Array, b: Float64Array, start = 0, end = a.length): number {
  let sum = 0;
  for (let i = start; i < end; i++) sum += a[i] * b[i];
  return sum;
}

export interface LinearModel extends Readout {
  /** A row for each raw score. */
  readonly coefficients: readonly Float64Array[];
  readonly intercepts: Float64Array;
}

const affine = (op: OpContext, rows: number) => ({
  coefficients: matrixOf(op, "coefficients", rows),
  intercepts: numbersOf(op, "intercepts", rows, 0),
  transform: transformOf(op),
});

/** `multi_class` tells how the model was trained, and has no bearing on the scores. */
function classifier(op: OpContext): LinearModel {
  const labels = labelsOf(op);
  const isBinary = labels.size === 2 && op.floats("intercepts", []).length === 1;
  if (!isBinary) return { ...affine(op, labels.size), labels };
  return { ...affine(op, 1), labels, decision: { column: 0, threshold: 0 }, spread: "probability" };
}

export const linearModelOf = oncePerOp(
  (op): LinearModel => (op.applied.op.type === "LinearClassifier" ? classifier(op) : affine(op, op.int("targets"))),
);

function predictorOf(op: OpContext): Predictor {
  const model = linearModelOf(op);
  const { coefficients, intercepts, labels } = model;
  const rows = coefficients.length;
  const features = coefficients[0].length;
  return {
    features,
    width: labels?.size ?? rows,
    flops: 2 * rows * features,
    labels,
    predict(sample, scores) {
      for (let i = 0; i < rows; i++) scores[i] = dot(coefficients[i], sample) + intercepts[i];
      return readOut(scores, model);
    },
  };
}

export const linearModels: Definition[] = [
  predictor("LinearRegressor", predictorOf),
  predictor("LinearClassifier", predictorOf),
];
