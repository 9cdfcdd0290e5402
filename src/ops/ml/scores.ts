/** What the predictors share: samples in, and transformed scores and class labels out. */

import * as D from "../../dims/index.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { type AxisMap, leadingAxes } from "../axes.ts";
import type { EvalContext, OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { whenConstant } from "../disputes.ts";
import { softmax } from "../reduce/softmax.ts";
import { oncePerOp, requiredList } from "../tables.ts";

export const domain = "ai.onnx.ml";

/** In the order of TreeEnsemble's codes. */
export const TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"] as const;
export type ScoreTransform = (typeof TRANSFORMS)[number];

export const transformOf = (op: OpContext): ScoreTransform => op.choice("post_transform", TRANSFORMS);

export const logistic = (x: number): number => 1 / (1 + Math.exp(-x));

/** The constant of Winitzki's approximation. */
export const WINITZKI = 0.147;

/** SOFTMAX_ZERO leaves out the scores that are this close to 0. */
export const NEARLY_ZERO = 1e-7;

/** √2 · erf⁻¹(2p - 1), by Winitzki's approximation, which both onnxruntime and ONNX's reference use. */
function probit(p: number): number {
  const log = Math.log(4 * p * (1 - p));
  const b = 2 / (Math.PI * WINITZKI) + log / 2;
  return Math.sign(p - 0.5) * Math.sqrt(2 * (Math.sqrt(b * b - log / WINITZKI) - b));
}

function mapInPlace(row: Float64Array, change: (x: number) => number): void {
  for (let i = 0; i < row.length; i++) row[i] = change(row[i]);
}

/** A lone score is changed only by PROBIT, as in onnxruntime. */
export function transformRow(row: Float64Array, transform: ScoreTransform): void {
  if (transform === "PROBIT") mapInPlace(row, probit);
  if (row.length === 1) return;
  if (transform === "LOGISTIC") mapInPlace(row, logistic);
  if (transform === "SOFTMAX_ZERO") mapInPlace(row, (x) => (Math.abs(x) <= NEARLY_ZERO ? Number.NEGATIVE_INFINITY : x));
  if (transform === "SOFTMAX" || transform === "SOFTMAX_ZERO") softmax(row);
}

/** Spreads the one score of a binary classifier, `row[0]`, over both classes. */
export function spreadBinary(row: Float64Array, transform: ScoreTransform, isProbability: boolean): void {
  row[1] = row[0];
  row[0] = isProbability ? 1 - row[1] : -row[1];
  if (transform === "PROBIT" || (transform === "LOGISTIC" && !isProbability)) transformRow(row, transform);
}

/** The first of the greatest. Scores are compared as float32, so that those that look equal are a tie. */
export function topOf(row: Float64Array, candidates?: Uint8Array): number {
  let top = Math.max(candidates?.indexOf(1) ?? 0, 0);
  for (let i = top + 1; i < row.length; i++) {
    if (candidates?.[i] !== 0 && Math.fround(row[i]) > Math.fround(row[top])) top = i;
  }
  return top;
}

/** How a model's raw scores become its outputs. */
export interface Readout {
  readonly transform: ScoreTransform;
  /** A classifier has them. */
  readonly labels?: Tensor;
  /** A binary classifier may decide by one score: it gives the second label if that score is above the threshold. */
  readonly decision?: { readonly column: number; readonly threshold: number };
  /** Set if the first score is spread over both classes. It says what kind of score that is. */
  readonly spread?: "probability" | "margin";
}

/** Transforms raw scores in place. For a classifier, it returns the position of the label. */
export function readOut(row: Float64Array, readout: Readout, candidates?: Uint8Array): number | undefined {
  const { transform, labels, decision, spread } = readout;
  const top = decision
    ? Number(Math.fround(row[decision.column]) > decision.threshold)
    : labels && topOf(row, candidates);
  if (spread) spreadBinary(row, transform, spread === "probability");
  else transformRow(row, transform);
  return top;
}

/** The numbers of samples and features. A vector is one sample. */
export function samplesOf(op: OpContext, slot = 0): [samples: D.Dim, features: D.Dim] {
  const shape = op.shape(slot);
  if (shape.length !== 1 && shape.length !== 2) op.fail(`input ${slot} must have 1 or 2 axes, not ${shape.length}`);
  return shape.length === 1 ? [1, shape[0]] : [shape[0], shape[1]];
}

/** The attribute that holds an op's labels if they are integers. */
export const integerLabelsName = (op: OpContext): string =>
  op.applied.signature.attributes.has("classlabels_ints") ? "classlabels_ints" : "classlabels_int64s";

export function labelsOf(op: OpContext): Tensor {
  const labels = requiredList(op, integerLabelsName(op), "classlabels_strings");
  return labels.size > 0 ? labels : op.fail("it has no class labels");
}

/** A trained model, parsed from attributes. */
export interface Predictor {
  readonly features: number;
  /** Whether a sample may have more features than the model reads. */
  readonly ignoresRest?: boolean;
  /** The scores of one sample. */
  readonly width: number;
  /** Arithmetic for one sample. */
  readonly flops: number;
  /** A classifier has them. */
  readonly labels?: Tensor;
  /** Fills `scores`, which start as zeros. A classifier gives the position of the label. */
  predict(sample: Float64Array, scores: Float64Array): number | undefined;
}

function predictAll(op: EvalContext, { predict, width, labels }: Predictor): Tensor[] {
  const [samples, features] = samplesOf(op).map(Number);
  const x = op.tensor(0).numbers();
  const [sample, row, scores] = [features, width, samples * width].map((length) => new Float64Array(length));
  const classes = new Int32Array(samples);
  for (let n = 0; n < samples; n++) {
    for (let i = 0; i < features; i++) sample[i] = x[n * features + i];
    classes[n] = predict(sample, row.fill(0)) ?? 0;
    scores.set(row, n * width);
  }
  if (!labels) return [op.result(scores)];
  const names = labels.data;
  return [op.result(Array.from(classes, (position) => names[position])), op.result(scores, 1)];
}

/** For an op that takes each sample alone. A vector is one sample. */
export const sampleAxes = (op: OpContext): AxisMap => leadingAxes(op, op.rank(0) - 1);

export function predictor(type: string, parse: (op: OpContext) => Predictor): Definition {
  const modelOf = oncePerOp(parse);
  return {
    type,
    domain,
    axes: sampleAxes,
    // onnxruntime scores some binary classifiers, and some transforms, against the specification.
    disputed: whenConstant,
    dtypes: (op) => [modelOf(op).labels?.dtype],
    infer(op) {
      const { features, ignoresRest, width, labels } = modelOf(op);
      const [samples, given] = samplesOf(op);
      const complaint = (wanted: string, found: string) => `it reads ${wanted} features, but a sample has ${found}`;
      op[ignoresRest ? "atMost" : "equal"](features, given, complaint);
      return [...(labels ? [[samples]] : []), [samples, width]];
    },
    evaluate: (op) => predictAll(op, modelOf(op)),
    flops: (op) => D.mul(samplesOf(op)[0], modelOf(op).flops),
  };
}
