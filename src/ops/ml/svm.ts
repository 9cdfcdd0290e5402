/** Support vector machines, laid out as libsvm has them. Without support vectors they are linear models. */
import { range } from "../../tensor/shape.ts";
import type { OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { numbersOf, oncePerOp } from "../tables.ts";
import { dot, matrixOf } from "./linear.ts";
import {
  labelsOf,
  logistic,
  type Predictor,
  predictor,
  type Readout,
  spreadBinary,
  topOf,
  transformOf,
  transformRow,
} from "./scores.ts";

function squaredDistance(a: Float64Array, b: Float64Array): number {
  let sum = 0;
  for (let i = 0; i < a.length; i++) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return sum;
}

/** The function of a sample and a support vector. */
export interface KernelFunction {
  readonly type: "LINEAR" | "POLY" | "RBF" | "SIGMOID";
  readonly gamma: number;
  readonly offset: number;
  readonly degree: number;
}

/** Each decision is `rho` plus a weighted sum: of the kernels with the support vectors if there are any, or else of the features. */
export interface Machine extends Predictor, Readout {
  readonly support?: { readonly vectors: readonly Float64Array[]; readonly kernel: KernelFunction };
  /** One for each decision. */
  readonly rho: ArrayLike<number>;
  weightsOf(decision: number): Float64Array;
  /** The two classes between which each decision votes. */
  readonly pairs?: readonly (readonly number[])[];
  /** Whether the scores are probabilities that are made from the decisions. */
  readonly isCalibrated?: boolean;
  /** Whether the score is only the sign of the decision. */
  readonly isOneClass?: boolean;
}

function kernelOf(op: OpContext): KernelFunction {
  const [gamma, offset, degree] = numbersOf(op, "kernel_params", 3, 0);
  return { type: op.choice("kernel_type", ["LINEAR", "POLY", "RBF", "SIGMOID"]), gamma, offset, degree };
}

function evaluatorOf({ type, gamma, offset, degree }: KernelFunction): (a: Float64Array, b: Float64Array) => number {
  switch (type) {
    case "LINEAR":
      return dot;
    case "POLY":
      return (a, b) => (gamma * dot(a, b) + offset) ** degree;
    case "RBF":
      return (a, b) => Math.exp(-gamma * squaredDistance(a, b));
    case "SIGMOID":
      return (a, b) => Math.tanh(gamma * dot(a, b) + offset);
  }
}

/** `expand` gives a sample's kernel with each support vector, in an array that the next call overwrites. */
function supportOf(op: OpContext, count: number) {
  const vectors = matrixOf(op, "support_vectors", count);
  const kernel = kernelOf(op);
  const evaluate = evaluatorOf(kernel);
  const kernels = new Float64Array(count);
  const expand = (sample: Float64Array) => {
    for (let i = 0; i < count; i++) kernels[i] = evaluate(vectors[i], sample);
    return kernels;
  };
  return { vectors, kernel, features: vectors[0].length, flops: 2 * count * vectors[0].length, expand };
}

function regressor(op: OpContext): Machine {
  const [count, isOneClass, rho] = [op.int("n_supports"), op.flag("one_class"), op.float("rho")];
  const transform = transformOf(op);
  const support = count > 0 ? supportOf(op, count) : undefined;
  const weights = support ? numbersOf(op, "coefficients", count) : matrixOf(op, "coefficients", 1)[0];
  return {
    features: support?.features ?? weights.length,
    width: 1,
    transform,
    support,
    rho: [rho],
    weightsOf: () => weights,
    isOneClass,
    flops: (support?.flops ?? 0) + 2 * weights.length,
    predict(sample, scores): undefined {
      const score = dot(weights, support?.expand(sample) ?? sample) + rho;
      scores[0] = isOneClass ? (score > 0 ? 1 : -1) : score;
      transformRow(scores, transform);
    },
  };
}

/**
 * Class probabilities p from pairwise ones, r[i][j] = P(i | i or j), by the second method of Wu, Lin and Weng (2004):
 * minimise pᵀQp with Σp = 1. It stops as early as libsvm does, since trained models were measured that way.
 */
function couple(r: readonly Float64Array[], p: Float64Array): void {
  const q = r.map((row, i) =>
    row.map((_, j) => (i === j ? r.reduce((sum, other) => sum + other[i] ** 2, 0) : -r[j][i] * row[j])),
  );
  p.fill(1 / p.length);
  const objective = () => q.reduce((sum, row, i) => sum + p[i] * dot(row, p), 0);
  for (let round = 0; round < 100; round++) {
    let level = objective();
    if (q.every((row) => Math.abs(dot(row, p) - level) < 0.005 / p.length)) return;
    for (const [i, row] of q.entries()) {
      const slope = dot(row, p);
      const step = (level - slope) / row[i];
      level = (level + step * (step * row[i] + 2 * slope)) / (1 + step) ** 2;
      p[i] += step;
      for (let j = 0; j < p.length; j++) p[j] /= 1 + step;
    }
  }
}

/** Platt's scaling of each pair's decision, coupled into a probability for each class. */
function calibrationOf(op: OpContext, pairs: readonly number[][], classes: number) {
  if (op.floats("prob_a", []).length === 0) return undefined;
  const [slopes, offsets] = ["prob_a", "prob_b"].map((name) => numbersOf(op, name, pairs.length));
  const pairwise = range(classes).map(() => new Float64Array(classes));
  return (decisions: Float64Array, probabilities: Float64Array) => {
    for (const [pair, [i, j]] of pairs.entries()) {
      pairwise[i][j] = Math.min(Math.max(logistic(-decisions[pair] * slopes[pair] - offsets[pair]), 1e-7), 1 - 1e-7);
      pairwise[j][i] = 1 - pairwise[i][j];
    }
    couple(pairwise, probabilities);
  };
}

/** Each pair of classes has a decision, and votes for its first class if that is positive. */
function oneAgainstOne(op: OpContext): Machine {
  const [labels, transform] = [labelsOf(op), transformOf(op)];
  const classes = labels.size;
  const starts = [0];
  for (const count of numbersOf(op, "vectors_per_class", classes)) {
    starts.push(count < 0 ? op.fail(`vectors_per_class holds ${count}`) : starts[starts.length - 1] + count);
  }
  const support = supportOf(op, starts[classes]);
  numbersOf(op, "coefficients", (classes - 1) * starts[classes]);
  const weights = matrixOf(op, "coefficients", classes - 1);
  const pairs = range(classes).flatMap((i) => range(classes - i - 1).map((step) => [i, i + step + 1]));
  const rho = numbersOf(op, "rho", pairs.length);
  const calibrate = calibrationOf(op, pairs, classes);
  const [decisions, votes] = [new Float64Array(pairs.length), new Float64Array(classes)];
  const kind = transform === "NONE" ? "margin" : "probability";
  const spread = calibrate || classes > 2 ? undefined : kind;
  return {
    labels,
    transform,
    spread,
    support,
    rho,
    pairs,
    isCalibrated: calibrate !== undefined,
    weightsOf(pair) {
      const [i, j] = pairs[pair];
      const row = new Float64Array(starts[classes]);
      row.set(weights[j - 1].subarray(starts[i], starts[i + 1]), starts[i]);
      row.set(weights[i].subarray(starts[j], starts[j + 1]), starts[j]);
      return row;
    },
    features: support.features,
    width: calibrate ? classes : Math.max(pairs.length, 2),
    flops: support.flops + 2 * (classes - 1) * starts[classes],
    predict(sample, scores) {
      const kernels = support.expand(sample);
      votes.fill(0);
      for (const [pair, [i, j]] of pairs.entries()) {
        const first = dot(weights[j - 1], kernels, starts[i], starts[i + 1]);
        decisions[pair] = first + dot(weights[i], kernels, starts[j], starts[j + 1]) + rho[pair];
        votes[decisions[pair] > 0 ? i : j]++;
      }
      if (calibrate) calibrate(decisions, scores);
      else scores.set(decisions);
      if (spread) spreadBinary(scores, transform, spread === "probability");
      else transformRow(scores, transform);
      return topOf(votes);
    },
  };
}

function oneAgainstRest(op: OpContext): Machine {
  const [labels, transform, [rho = op.fail("rho is empty")]] = [labelsOf(op), transformOf(op), op.floats("rho")];
  const weights = matrixOf(op, "coefficients", labels.size);
  const features = weights[0].length;
  return {
    labels,
    transform,
    rho: weights.map(() => rho),
    weightsOf: (decision) => weights[decision],
    features,
    width: labels.size,
    flops: 2 * labels.size * features,
    predict(sample, scores) {
      for (let i = 0; i < weights.length; i++) scores[i] = dot(weights[i], sample) + rho;
      const top = topOf(scores);
      transformRow(scores, transform);
      return top;
    },
  };
}

export const machineOf = oncePerOp((op): Machine => {
  if (op.applied.op.type === "SVMRegressor") return regressor(op);
  return op.ints("vectors_per_class", []).some((count) => count !== 0) ? oneAgainstOne(op) : oneAgainstRest(op);
});

export const supportVectorMachines: Definition[] = [
  predictor("SVMRegressor", machineOf),
  predictor("SVMClassifier", machineOf),
];
