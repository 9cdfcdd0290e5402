/** Ops that go along a line an element at a time. */
import * as D from "../../../dims/index.ts";
import { indexedAxis } from "../../../ops/index/indices.ts";
import { type Reduction, reductionOf } from "../../../ops/reduce/reductions.ts";
import type { View } from "../../../plan/buffers.ts";
import type { ScanSpec } from "../../../plan/kernel-calls.ts";
import { type DType, isInteger } from "../../../tensor/dtype.ts";
import { decline, isSingle, type Lowering, type Lowerings, requireType, withUnitAxes } from "../../lowering.ts";

const fitsInt64 = (dtype: DType) => dtype === "bool" || (isInteger(dtype) && dtype !== "uint64");
const isScalar = (dtype: DType) => isSingle(dtype) || fitsInt64(dtype);

const withReducedAxes = (result: View, { axes, keepDims }: Reduction) =>
  keepDims ? result : axes.reduce((view, axis) => withUnitAxes(view, axis), result);

const running =
  (operation: ScanSpec["operation"]): Lowering =>
  ({ op, plan, input, output }) => {
    requireType(op.dtype(0), isScalar);
    const axis = indexedAxis(op);
    const x = input(0);
    const result = output(D.axisOrder(x));
    const directed = (view: View) =>
      op.flag("reverse") ? D.sliceLayout(view, axis, D.sub(x.shape[axis], 1), x.shape[axis], -1) : view;
    const keeps = op.flag("exclusive") ? "before" : "after";
    plan.add({ kind: "scan", operation, input: directed(x), axes: [axis], keeps, output: directed(result) });
    return [result];
  };

/** A reduction of integers or bools. */
export const folding =
  (operation: ScanSpec["operation"]): Lowering =>
  ({ op, plan, input, output }) => {
    requireType(op.dtype(0), fitsInt64);
    const reduction = reductionOf(op);
    const result = output();
    const { axes } = reduction;
    plan.add({
      kind: "scan",
      operation,
      input: input(0),
      axes,
      keeps: "last",
      output: withReducedAxes(result, reduction),
    });
    return [result];
  };

const search =
  (largest: boolean): Lowering =>
  ({ op, plan, input, output }) => {
    requireType(op.dtype(0), isScalar);
    const reduction = reductionOf(op);
    const x = input(0);
    const result = output();
    const positions = withReducedAxes(result, reduction);
    const [axis] = reduction.axes;
    const fromEnd = op.flag("select_last_index");
    plan.add({ kind: "rank", input: x, axis, largest, nanWins: true, fromEnd, positions });
    return [result];
  };

const topK: Lowering = ({ op, plan, input, output }) => {
  const axis = indexedAxis(op);
  requireType(op.dtype(0), isScalar);
  if (!op.wants(0) || !op.wants(1)) decline("its kernel needs both of its outputs");
  const values = output();
  const positions = output(undefined, 1);
  const largest = op.int("largest", 1) !== 0;
  plan.add({ kind: "rank", input: input(0), axis, largest, nanWins: largest, fromEnd: false, values, positions });
  return [values, positions];
};

export const SCANS: Lowerings = {
  CumSum: running("sum"),
  CumProd: running("prod"),
  ArgMax: search(true),
  ArgMin: search(false),
  TopK: topK,
};
