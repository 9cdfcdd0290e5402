/** Tree ensembles, linear models and support vector machines. Each computes raw scores, which `readOut` turns into its outputs. */
import { linearModelOf } from "../../../ops/ml/linear.ts";
import type { Readout } from "../../../ops/ml/scores.ts";
import { type Machine, machineOf } from "../../../ops/ml/svm.ts";
import { ensembleOf } from "../../../ops/ml/trees.ts";
import type { View } from "../../../plan/buffers.ts";
import type { DType } from "../../../tensor/dtype.ts";
import * as F from "../../../tensor/formula.ts";
import { range } from "../../../tensor/shape.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import {
  decline,
  FormulaOperands,
  type Lowering,
  type Lowerings,
  requireType,
  type Site,
  withUnitAxes,
} from "../../lowering.ts";
import { rangeTestsOf } from "./range-tests.ts";
import { keepsScores, readOut } from "./readout.ts";
import { affine, asFloats, asSamples, computeFloats, constantColumns, unlessNaN } from "./steps.ts";

const TREE_INPUTS: readonly DType[] = ["float32", "float64", "int32", "int64"];

const AGGREGATES = { SUM: "sum", AVERAGE: "mean", MIN: "min", MAX: "max" } as const;

const treeEnsemble: Lowering = (site) => {
  const { op, plan } = site;
  requireType(op.dtype(0), (dtype) => TREE_INPUTS.includes(dtype));
  const ensemble = ensembleOf(op);
  const { forest, base, labels, needsLeaf } = ensemble;
  if (!forest.weights.every(Number.isFinite) || !base.every(Number.isFinite)) decline("a weight is not finite");
  const isFinal = keepsScores(ensemble, base.length);
  // Only this op gives scores in the type of its input.
  if (!isFinal && op.applied.op.type === "TreeEnsemble") requireType(op.dtype(0));
  const input = asSamples(site.input(0));
  const shape = [input.shape[0], base.length];
  const output = isFinal ? site.output(undefined, labels ? 1 : 0) : plan.allocate("float32", shape);
  const reached = needsLeaf ? plan.allocate("float32", shape) : undefined;
  const { branches, ranges } = rangeTestsOf(forest);
  const table = (values: Int32Array | Float64Array) => site.constant(Tensor.from(values));
  plan.add({
    kind: "trees",
    input,
    roots: table(forest.roots),
    branches: site.constant(branches),
    ranges: site.constant(ranges),
    leafStarts: table(forest.starts),
    targets: table(forest.targets),
    weights: table(forest.weights),
    aggregate: AGGREGATES[forest.aggregate],
    base: table(base),
    output,
    reached,
  });
  return readOut(site, output, ensemble, reached);
};

/** Reads out scores that may be NaN. No score beats a NaN in the first column, and any other NaN beats nothing. */
function readOutSums(site: Site, scores: View, readout: Readout): View[] {
  if (!readout.labels || readout.decision) return readOut(site, scores, readout);
  const ifNaN = range(readout.labels.size).map((column) => (column === 0 ? Infinity : -Infinity));
  return readOut(site, scores, readout, computeFloats(site, [scores, site.constant(Tensor.from(ifNaN))], unlessNaN));
}

const samplesAsFloats = (site: Site) => asFloats(site, asSamples(site.input(0)));

const linearModel: Lowering = (site) => {
  const model = linearModelOf(site.op);
  return readOutSums(site, affine(site, samplesAsFloats(site), model.coefficients, model.intercepts), model);
};

/** Differences are squared one by one. |x|² - 2x·v + |v|² would be a product, but cancels where x is near v. */
function squaredDistances(site: Site, samples: View, vectors: readonly Float64Array[]): View {
  const output = site.plan.allocate("float32", [samples.shape[0], vectors.length]);
  const operands = new FormulaOperands([...samples.shape, vectors.length]);
  const difference = F.sub(operands.of(constantColumns(site, vectors)), operands.of(withUnitAxes(samples, 2)));
  const input = { formula: F.mul(difference, difference), inputs: operands.views };
  site.plan.add({ kind: "reduce", operation: "sum", input, axes: [1], output: withUnitAxes(output, 1) });
  return output;
}

/** [sample, support vector] */
function kernelValues(site: Site, samples: View, { vectors, kernel }: NonNullable<Machine["support"]>): View {
  const { type, gamma, offset, degree } = kernel;
  if (type === "RBF")
    return computeFloats(site, [squaredDistances(site, samples, vectors)], (x) => F.exp(F.mul(x, -gamma)));
  return affine(site, samples, vectors, undefined, (dot) => {
    const scaled = F.add(F.mul(dot, gamma), offset);
    return { LINEAR: dot, POLY: F.pow(scaled, degree), SIGMOID: F.tanh(scaled) }[type];
  });
}

/** Each pair weighs every support vector here, though most by 0. */
const MAX_PAIRS = 500;

const supportVectorMachine: Lowering = (site) => {
  const machine = machineOf(site.op);
  const { support, rho, pairs, labels, isOneClass } = machine;
  if (machine.isCalibrated) decline("its kernels do not turn decisions into probabilities");
  if (pairs && pairs.length > MAX_PAIRS) decline(`it has more than ${MAX_PAIRS} pairs of classes`);
  const samples = samplesAsFloats(site);
  const sign = (x: F.Formula) => F.select(F.lt(0, x), F.constant(1, "float32"), -1);
  const terms = support ? kernelValues(site, samples, support) : samples;
  const decisions = affine(site, terms, range(rho.length).map(machine.weightsOf), rho, isOneClass ? sign : undefined);
  if (!pairs || !labels) return readOutSums(site, decisions, machine);
  // Every class is in as many pairs, so its wins less its losses rank it as its wins do.
  const sides = range(labels.size).map((own) =>
    pairs.map(([first, second]) => Number(own === first) - Number(own === second)),
  );
  return readOut(site, decisions, machine, affine(site, computeFloats(site, [decisions], sign), sides));
};

export const PREDICTORS: Lowerings = {
  "ai.onnx.ml.TreeEnsemble": treeEnsemble,
  "ai.onnx.ml.TreeEnsembleClassifier": treeEnsemble,
  "ai.onnx.ml.TreeEnsembleRegressor": treeEnsemble,
  "ai.onnx.ml.LinearClassifier": linearModel,
  "ai.onnx.ml.LinearRegressor": linearModel,
  "ai.onnx.ml.SVMClassifier": supportVectorMachine,
  "ai.onnx.ml.SVMRegressor": supportVectorMachine,
};
