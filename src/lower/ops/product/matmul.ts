import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import * as F from "../../../tensor/formula.ts";
import { range } from "../../../tensor/shape.ts";
import { type Lowering, type Lowerings, rearranged, requireType, withUnitAxes } from "../../lowering.ts";

/**
 * A vector on the left is a row, and one on the right a column. `asMatrices` restores the axes that the result lacks
 * for them.
 */
export function matricesOf(left: View, right: View): { a: View; b: View; asMatrices: (result: View) => View } {
  const isRow = left.shape.length === 1;
  const isColumn = right.shape.length === 1;
  const asMatrices = (view: View) => {
    const wide = isColumn ? withUnitAxes(view, view.shape.length) : view;
    return isRow ? withUnitAxes(wide, wide.shape.length - 1) : wide;
  };
  return { a: isRow ? withUnitAxes(left, 0) : left, b: isColumn ? withUnitAxes(right, 1) : right, asMatrices };
}

/** Where both operands are contiguous along one axis of their batch, so is the result. */
function orderOfBatch(a: View, b: View): number[] | undefined {
  const rank = a.shape.length;
  if (rank < 3 || b.shape.length !== rank) return undefined;
  const isContiguous = (axis: number) => [a, b].every(({ shape, strides }) => strides[axis] === 1 && shape[axis] !== 1);
  const inner = range(rank - 2).find(isContiguous);
  return inner === undefined ? undefined : [...range(rank).filter((axis) => axis !== inner), inner];
}

const matMul: Lowering = ({ op, plan, input }) => {
  requireType(op.dtype(0));
  const { a, b, asMatrices } = matricesOf(input(0), input(1));
  return {
    uses: ["matmul"],
    order: orderOfBatch(input(0), input(1)),
    emit(result, epilogue) {
      const output = asMatrices(result);
      const batched = (view: View) => D.broadcastLayout(view, [...output.shape.slice(0, -2), ...view.shape.slice(-2)]);
      plan.add({ kind: "matmul", a: batched(a), b: batched(b), output, epilogue: rearranged(epilogue, asMatrices) });
    },
  };
};

const gemm: Lowering = ({ op, plan, input }) => {
  requireType(op.dtype(0));
  const [a, b] = ["transA", "transB"].map((flag, slot) =>
    D.permuteLayout(input(slot), op.flag(flag) ? [1, 0] : [0, 1]),
  );
  const scaled = (x: F.Formula, factor: string) => (op.float(factor) === 1 ? x : F.mul(x, op.float(factor)));
  const addend = op.has(2) && op.float("beta") !== 0 ? input(2) : undefined;
  return {
    uses: ["matmul"],
    tail: (sum, operand) =>
      addend ? F.add(scaled(sum, "alpha"), scaled(operand(addend), "beta")) : scaled(sum, "alpha"),
    emit: (output, epilogue) => plan.add({ kind: "matmul", a, b, output, epilogue }),
  };
};

export const PRODUCTS: Lowerings = { MatMul: matMul, Gemm: gemm };
