/** The calls from which the lowerings of `ai.onnx.ml` are put together. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { ReduceSpec } from "../../../plan/kernel-calls.ts";
import * as F from "../../../tensor/formula.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import { FormulaOperands, type Site, withUnitAxes } from "../../lowering.ts";

/** Fills `output` with a formula over views that broadcast to its shape, and returns it. */
export function compute(
  { plan }: Site,
  output: View,
  views: readonly View[],
  build: (...operands: F.Formula[]) => F.Formula,
): View {
  const operands = new FormulaOperands(output.shape);
  const formula = build(...views.map(operands.of));
  plan.requireFormula(formula);
  plan.add({ kind: "pointwise", formula, inputs: operands.views, output });
  return output;
}

/** As `compute`, into a new float32 view with the shape of the first operand. */
export const computeFloats = (
  site: Site,
  views: readonly View[],
  build: (...operands: F.Formula[]) => F.Formula,
): View => compute(site, site.plan.allocate("float32", views[0].shape), views, build);

export const asFloats = (site: Site, view: View): View =>
  view.dtype === "float32" ? view : computeFloats(site, [view], (x) => F.cast(x, "float32"));

/** A view as [samples, features]. A vector is one sample. */
export const asSamples = (view: View): View => (view.shape.length === 1 ? withUnitAxes(view, 0) : view);

export const columnOf = (matrix: View, column: number): View => D.sliceLayout(matrix, 1, column, 1);

/** Reduces each row of a matrix of floats, with `term` applied to its elements. The result is a column. */
export function reduceRows(
  { plan }: Site,
  operation: ReduceSpec["operation"],
  rows: View,
  term: (x: F.Formula) => F.Formula,
): View {
  const output = plan.allocate("float32", [rows.shape[0], 1]);
  const input = { formula: term(F.input(0, "float32")), inputs: [rows] };
  plan.add({ kind: "reduce", operation, input, axes: [1], output });
  return output;
}

/** Lists of one length as the columns of a constant matrix. */
export function constantColumns(site: Site, columns: readonly ArrayLike<number>[]): View {
  const values = new Float32Array(columns.length * columns[0].length);
  for (const [at, column] of columns.entries()) values.set(column, at * column.length);
  return site.constant(Tensor.from(values, [columns.length, columns[0].length]).transpose([1, 0]).copy());
}

/** output[sample, i] = finish(rows[sample] · weights[i] + intercepts[i]) */
export function affine(
  site: Site,
  rows: View,
  weights: readonly ArrayLike<number>[],
  intercepts?: ArrayLike<number>,
  finish = (sum: F.Formula) => sum,
): View {
  const output = site.plan.allocate("float32", [rows.shape[0], weights.length]);
  const operands = new FormulaOperands(output.shape);
  const sum = operands.result("float32");
  const formula = finish(
    intercepts ? F.add(sum, operands.of(site.constant(Tensor.from(Float32Array.from(intercepts))))) : sum,
  );
  site.plan.requireFormula(formula);
  const b = constantColumns(site, weights);
  site.plan.add({ kind: "matmul", a: rows, b, output, epilogue: { formula, inputs: operands.views } });
  return output;
}

export const unlessNaN = (x: F.Formula, fallback: F.FormulaOperand): F.Formula => F.select(F.eq(x, x), x, fallback);
