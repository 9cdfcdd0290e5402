/** Div and Mod of integers by a divisor that may be 0. With any other they are formulas like the rest. */
import * as D from "../../dims/index.ts";
import { present } from "../../errors.ts";
import { DIVIDED_BY_ZERO } from "../../ops/formula/primitives.ts";
import { definitionOf } from "../../ops/registry.ts";
import { isInteger } from "../../tensor/dtype.ts";
import * as F from "../../tensor/formula.ts";
import { decline, FormulaOperands, type Lowering, type Lowerings, requireType } from "../lowering.ts";
import { checked } from "../views.ts";

const division: Lowering = ({ op, plan, input, output, outputShape }) => {
  requireType(op.dtype(0), isInteger);
  if (plan.isAtLoad) decline("it is for a run to report a division by 0");
  const shape = outputShape();
  // Only a divisor that meets a dividend is checked, and once however often it is repeated.
  const repeated = D.broadcastLayout(input(1), shape);
  const isRepeat = (axis: number) => repeated.strides[axis] === 0;
  const distinct = { ...repeated, shape: shape.map((extent, axis) => (isRepeat(axis) ? D.min(extent, 1) : extent)) };
  const safe = checked(plan, distinct, "nonZero", () => DIVIDED_BY_ZERO);
  const { of, views } = new FormulaOperands(shape);
  const divisor = of({ ...safe, shape, strides: safe.strides.map((stride, axis) => (isRepeat(axis) ? 0 : stride)) });
  // A backend divides only by what it can see is not 0.
  const visiblySafe = F.select(F.eq(divisor, 0), 1, divisor);
  const formula = present(definitionOf(op.applied.op)?.formula)(op, of(input(0)), visiblySafe);
  plan.requireFormula(formula);
  const result = output(D.axisOrder(D.broadcastLayout(input(0), shape)));
  plan.add({ kind: "pointwise", formula, inputs: views, output: result });
  return [result];
};

export const DIVISIONS: Lowerings = { Div: division, Mod: division };
