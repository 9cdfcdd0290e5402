/** Ops that work along axes: reductions, Softmax and the normalisations. */
import * as D from "../../../dims/index.ts";
import { normalise, reduce, softmax, type View } from "../../../backends/cpu/index.ts";
import type { OpContext } from "../../../ops/context.ts";
import { reductionOf } from "../../../ops/reduce/reductions.ts";
import { softmaxAxes } from "../../../ops/reduce/softmax.ts";
import * as F from "../../../tensor/formula.ts";
import { range } from "../../../tensor/shape.ts";
import { reshaped } from "../layout.ts";
import { isSingle, type Lowering, type Lowerings, perChannel, withUnitAxes } from "../../lowering.ts";
import { folding } from "./scans.ts";

const reduction =
  (kind: Parameters<typeof reduce>[1]["kind"]): Lowering =>
  (site) => {
    const { op, schedule, input, output } = site;
    if (!isSingle(op.dtype(0))) return kind === "mean" ? undefined : folding(kind)(site);
    const { axes, keepDims } = reductionOf(op);
    if (axes.length === 0) return [input(0)];
    const kept = range(op.rank(0)).filter((axis) => keepDims || !axes.includes(axis));
    const order = D.axisOrder(input(0)).filter((axis) => kept.includes(axis));
    const result = output(order.map((axis) => kept.indexOf(axis)));
    const removed = keepDims ? [] : axes.toSorted((a, b) => a - b);
    const full = removed.reduce((view, axis) => withUnitAxes(view, axis), result);
    reduce(schedule, { kind, input: input(0), axes, output: full });
    return [result];
  };

/** Several axes, as older opsets have them, are the last ones, and are taken as one. */
const softmaxOf =
  (log: boolean): Lowering =>
  ({ op, schedule, input, output }) => {
    if (!isSingle(op.dtype(0))) return undefined;
    const [axis, ...more] = softmaxAxes(op);
    const x = input(0);
    const shape = more.length > 0 ? [...x.shape.slice(0, axis), D.product(x.shape.slice(axis))] : x.shape;
    const result = more.length > 0 ? schedule.allocate(x.dtype, shape) : output(D.axisOrder(x));
    softmax(schedule, { input: more.length > 0 ? reshaped(schedule, x, shape) : x, axis, log, output: result });
    return [more.length > 0 ? reshaped(schedule, result, x.shape) : result];
  };

const normalisation =
  (
    subtractMean: boolean,
    firstAxis: (op: OpContext) => number,
    align = (view: View, _rank: number) => view,
  ): Lowering =>
  ({ op, schedule, input }) => {
    if (!isSingle(op.dtype(0)) || op.dtype(1) !== op.dtype(0) || op.wants(1) || op.wants(2)) return undefined;
    const [x, rank, epsilon] = [input(0), op.rank(0), op.float("epsilon")];
    const axes = range(rank).slice(firstAxis(op));
    const [scale, bias] = [align(input(1), rank), op.has(2) ? align(input(2), rank) : undefined];
    return {
      order: D.axisOrder(x),
      tail: (unit, operand) => (bias ? F.add(F.mul(unit, operand(scale)), operand(bias)) : F.mul(unit, operand(scale))),
      emit: (output, epilogue) => normalise(schedule, { input: x, axes, epsilon, subtractMean, output, epilogue }),
    };
  };

const fromAttribute = (op: OpContext) => op.axis(op.int("axis"), op.rank(0));

export const NORMALISATIONS: Lowerings = {
  LayerNormalization: normalisation(true, fromAttribute),
  RMSNormalization: normalisation(false, fromAttribute),
  InstanceNormalization: normalisation(true, () => 2, perChannel),
};

export const REDUCTIONS: Lowerings = {
  ReduceSum: reduction("sum"),
  ReduceMean: reduction("mean"),
  ReduceMax: reduction("max"),
  ReduceMin: reduction("min"),
  ReduceProd: reduction("prod"),
  Softmax: softmaxOf(false),
  LogSoftmax: softmaxOf(true),
};
