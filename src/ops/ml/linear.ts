/** Linear models: scores = coefficients · sample + intercepts. */
import type { OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { numbersOf } from "../tables.ts";
import { labelsOf, type Predictor, predictor, spreadBinary, topOf, transformOf, transformRow } from "./scores.ts";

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

function affine(op: OpContext, rows: number) {
  const coefficients = matrixOf(op, "coefficients", rows);
  const intercepts = numbersOf(op, "intercepts", rows, 0);
  const features = coefficients[0].length;
  const score = (sample: Float64Array, scores: Float64Array) => {
    for (let i = 0; i < rows; i++) scores[i] = dot(coefficients[i], sample) + intercepts[i];
  };
  return { features, width: rows, flops: 2 * rows * features, score };
}

function regressor(op: OpContext): Predictor {
  const [model, transform] = [affine(op, op.int("targets")), transformOf(op)];
  return {
    ...model,
    predict(sample, scores): undefined {
      model.score(sample, scores);
      transformRow(scores, transform);
    },
  };
}

/** `multi_class` tells how the model was trained, and has no bearing on the scores. */
function classifier(op: OpContext): Predictor {
  const [labels, transform] = [labelsOf(op), transformOf(op)];
  const isBinary = labels.size === 2 && op.floats("intercepts", []).length === 1;
  const model = affine(op, isBinary ? 1 : labels.size);
  return {
    ...model,
    labels,
    width: labels.size,
    predict(sample, scores) {
      model.score(sample, scores);
      const top = isBinary ? Number(scores[0] > 0) : topOf(scores);
      if (isBinary) spreadBinary(scores, transform, true);
      else transformRow(scores, transform);
      return top;
    },
  };
}

export const linearModels: Definition[] = [
  predictor("LinearRegressor", regressor),
  predictor("LinearClassifier", classifier),
];
