/** Ops that go along a line an element at a time. */
import * as D from "../../../dims/index.ts";
import { rank, type ScanSpec, scan, type View } from "../../../backends/cpu/index.ts";
import { indexedAxis } from "../../../ops/index/indices.ts";
import { type Reduction, reductionOf } from "../../../ops/reduce/reductions.ts";
import { type DType, isInteger } from "../../../tensor/dtype.ts";
import { isSingle, type Lowering, type Lowerings, withUnitAxes } from "../../lowering.ts";

const fitsInt64 = (dtype: DType) => dtype === "bool" || (isInteger(dtype) && dtype !== "uint64");
const isScalar = (dtype: DType) => isSingle(dtype) || fitsInt64(dtype);

const withReducedAxes = (result: View, { axes, keepDims }: Reduction) =>
  keepDims ? result : axes.reduce((view, axis) => withUnitAxes(view, axis), result);

const running =
  (operation: ScanSpec["operation"]): Lowering =>
  ({ op, schedule, input, output }) => {
    if (!isScalar(op.dtype(0))) return undefined;
    const [axis, x] = [indexedAxis(op), input(0)];
    const result = output(D.axisOrder(x));
    const directed = (view: View) =>
      op.flag("reverse") ? D.sliceLayout(view, axis, D.sub(x.shape[axis], 1), x.shape[axis], -1) : view;
    const keeps = op.flag("exclusive") ? "before" : "after";
    scan(schedule, { operation, input: directed(x), axes: [axis], keeps, output: directed(result) });
    return [result];
  };

/** A reduction of integers or bools. */
export const folding =
  (operation: ScanSpec["operation"]): Lowering =>
  ({ op, schedule, input, output }) => {
    if (!fitsInt64(op.dtype(0))) return undefined;
    const [reduction, result] = [reductionOf(op), output()];
    const { axes } = reduction;
    scan(schedule, { operation, input: input(0), axes, keeps: "last", output: withReducedAxes(result, reduction) });
    return [result];
  };

const search =
  (largest: boolean): Lowering =>
  ({ op, schedule, input, output }) => {
    if (!isScalar(op.dtype(0))) return undefined;
    const [reduction, x, result] = [reductionOf(op), input(0), output()];
    const positions = withReducedAxes(result, reduction);
    const values = schedule.allocate(x.dtype, positions.shape);
    const [[axis], fromEnd] = [reduction.axes, op.flag("select_last_index")];
    rank(schedule, { input: x, axis, largest, nanWins: true, fromEnd, values, positions });
    return [result];
  };

const topK: Lowering = ({ op, schedule, input, output }) => {
  const axis = indexedAxis(op);
  if (!isScalar(op.dtype(0)) || !op.wants(0) || !op.wants(1)) return undefined;
  const [values, positions, largest] = [output(), output(undefined, 1), op.int("largest", 1) !== 0];
  rank(schedule, { input: input(0), axis, largest, nanWins: largest, fromEnd: false, values, positions });
  return [values, positions];
};

export const SCANS: Lowerings = {
  CumSum: running("sum"),
  CumProd: running("prod"),
  ArgMax: search(true),
  ArgMin: search(false),
  TopK: topK,
};
