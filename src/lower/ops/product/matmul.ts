import * as D from "../../../dims/index.ts";
import { matmul, type Schedule, type View } from "../../../backends/cpu/index.ts";
import * as F from "../../../tensor/formula.ts";
import { isSingle, type Lowering, type Lowerings, type Producer, rearranged, withUnitAxes } from "../../lowering.ts";

/** A vector on the left is a row, and one on the right a column. */
export function productOfViews(schedule: Schedule, left: View, right: View): Producer {
  const [isRow, isColumn] = [left.shape.length === 1, right.shape.length === 1];
  const a = isRow ? withUnitAxes(left, 0) : left;
  const b = isColumn ? withUnitAxes(right, 1) : right;
  const asMatrices = (view: View) => {
    const wide = isColumn ? withUnitAxes(view, view.shape.length) : view;
    return isRow ? withUnitAxes(wide, wide.shape.length - 1) : wide;
  };
  return {
    emit(result, epilogue) {
      const output = asMatrices(result);
      const batched = (view: View) => D.broadcastLayout(view, [...output.shape.slice(0, -2), ...view.shape.slice(-2)]);
      matmul(schedule, { a: batched(a), b: batched(b), output, epilogue: rearranged(epilogue, asMatrices) });
    },
  };
}

const matMul: Lowering = ({ op, schedule, input }) =>
  isSingle(op.dtype(0)) ? productOfViews(schedule, input(0), input(1)) : undefined;

const gemm: Lowering = ({ op, schedule, input }) => {
  if (!isSingle(op.dtype(0))) return undefined;
  const [a, b] = ["transA", "transB"].map((flag, slot) =>
    D.permuteLayout(input(slot), op.flag(flag) ? [1, 0] : [0, 1]),
  );
  const scaled = (x: F.Formula, factor: string) => (op.float(factor) === 1 ? x : F.mul(x, op.float(factor)));
  const addend = op.has(2) && op.float("beta") !== 0 ? input(2) : undefined;
  return {
    tail: (sum, operand) =>
      addend ? F.add(scaled(sum, "alpha"), scaled(operand(addend), "beta")) : scaled(sum, "alpha"),
    emit: (output, epilogue) => matmul(schedule, { a, b, output, epilogue }),
  };
};

export const PRODUCTS: Lowerings = { MatMul: matMul, Gemm: gemm };
