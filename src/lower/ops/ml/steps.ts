/** The calls from which the lowerings of `ai.onnx.ml` are put together. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { ReduceSpec } from "../../../plan/kernel-calls.ts";
import * as F from "../../../tensor/formula.ts";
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

/** Reduces each row of a matrix of floats, and gives a column. */
export function reduceRows({ plan }: Site, operation: ReduceSpec["operation"], input: View): View {
  const output = plan.allocate("float32", [input.shape[0], 1]);
  plan.add({ kind: "reduce", operation, input, axes: [1], output });
  return output;
}

export const unlessNaN = (x: F.Formula, fallback: F.FormulaOperand): F.Formula => F.select(F.eq(x, x), x, fallback);
