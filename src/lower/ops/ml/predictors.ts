/** Tree ensembles and linear models. Each computes raw scores, which `readOut` turns into its outputs. */
import { linearModelOf } from "../../../ops/ml/linear.ts";
import { ensembleOf } from "../../../ops/ml/trees.ts";
import type { DType } from "../../../tensor/dtype.ts";
import * as F from "../../../tensor/formula.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import { decline, FormulaOperands, type Lowering, type Lowerings, requireType } from "../../lowering.ts";
import { rangeTestsOf } from "./range-tests.ts";
import { keepsScores, readOut } from "./readout.ts";
import { asFloats, asSamples, computeFloats, unlessNaN } from "./steps.ts";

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

const linearModel: Lowering = (site) => {
  const { op, plan } = site;
  const model = linearModelOf(op);
  const { coefficients, intercepts, labels, decision } = model;
  const a = asFloats(site, asSamples(site.input(0)));
  const matrix = Tensor.from(
    coefficients.flatMap((row) => [...row]),
    [coefficients.length, coefficients[0].length],
  );
  const b = site.constant(matrix.transpose([1, 0]).copy());
  const output = plan.allocate("float32", [a.shape[0], coefficients.length]);
  const operands = new FormulaOperands(output.shape);
  const formula = F.add(
    operands.result("float32"),
    operands.of(site.constant(Tensor.from(intercepts).cast("float32"))),
  );
  plan.add({ kind: "matmul", a, b, output, epilogue: { formula, inputs: operands.views } });
  if (!labels || decision) return readOut(site, output, model);
  // No score beats a NaN in the first column, and a NaN in any other column beats nothing.
  const ifNaN = site.constant(Tensor.from(coefficients.map((_, column) => (column === 0 ? Infinity : -Infinity))));
  return readOut(site, output, model, computeFloats(site, [output, ifNaN], unlessNaN));
};

export const PREDICTORS: Lowerings = {
  "ai.onnx.ml.TreeEnsemble": treeEnsemble,
  "ai.onnx.ml.TreeEnsembleClassifier": treeEnsemble,
  "ai.onnx.ml.TreeEnsembleRegressor": treeEnsemble,
  "ai.onnx.ml.LinearClassifier": linearModel,
  "ai.onnx.ml.LinearRegressor": linearModel,
};
