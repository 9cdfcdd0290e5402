/** Ops that work along axes: reductions, Softmax and the normalisations. */
import * as D from "../../../dims/index.ts";
import type { OpContext } from "../../../ops/context.ts";
import { reductionOf } from "../../../ops/reduce/reductions.ts";
import { softmaxAxes } from "../../../ops/reduce/softmax.ts";
import type { View } from "../../../plan/buffers.ts";
import type { ReduceSpec } from "../../../plan/kernel-calls.ts";
import * as F from "../../../tensor/formula.ts";
import { range } from "../../../tensor/shape.ts";
import {
  decline,
  isSingle,
  type Lowering,
  type Lowerings,
  perChannel,
  requireType,
  withUnitAxes,
} from "../../lowering.ts";
import { reshaped } from "../../views.ts";
import { folding } from "./scans.ts";

const reduction =
  (operation: ReduceSpec["operation"]): Lowering =>
  (site) => {
    const { op, plan, input, output } = site;
    if (!isSingle(op.dtype(0)) && operation !== "mean") return folding(operation)(site);
    requireType(op.dtype(0));
    const { axes, keepDims } = reductionOf(op);
    if (axes.length === 0) return [input(0)];
    const kept = range(op.rank(0)).filter((axis) => keepDims || !axes.includes(axis));
    const order = D.axisOrder(input(0)).filter((axis) => kept.includes(axis));
    const result = output(order.map((axis) => kept.indexOf(axis)));
    const removed = keepDims ? [] : axes.toSorted((a, b) => a - b);
    const full = removed.reduce((view, axis) => withUnitAxes(view, axis), result);
    plan.add({ kind: "reduce", operation, input: input(0), axes, output: full });
    return [result];
  };

/** Several axes, as older opsets have them, are the last ones, and are taken as one. */
const softmaxOf =
  (log: boolean): Lowering =>
  ({ op, plan, input, output }) => {
    requireType(op.dtype(0));
    const [axis, ...more] = softmaxAxes(op);
    const x = input(0);
    const shape = more.length > 0 ? [...x.shape.slice(0, axis), D.product(x.shape.slice(axis))] : x.shape;
    const result = more.length > 0 ? plan.allocate(x.dtype, shape) : output(D.axisOrder(x));
    plan.add({ kind: "softmax", input: more.length > 0 ? reshaped(plan, x, shape) : x, axis, log, output: result });
    return [more.length > 0 ? reshaped(plan, result, x.shape) : result];
  };

const normalisation =
  (
    subtractMean: boolean,
    firstAxis: (op: OpContext) => number,
    align = (view: View, _rank: number) => view,
  ): Lowering =>
  ({ op, plan, input }) => {
    requireType(op.dtype(0));
    if (op.dtype(1) !== op.dtype(0)) decline("its scale has another type than its input");
    if (op.wants(1) || op.wants(2)) decline("its kernel does not give the mean or the deviation");
    const x = input(0);
    const rank = op.rank(0);
    const epsilon = op.float("epsilon");
    const axes = range(rank).slice(firstAxis(op));
    const scale = align(input(1), rank);
    const bias = op.has(2) ? align(input(2), rank) : undefined;
    return {
      uses: ["normalise"],
      order: D.axisOrder(x),
      tail: (unit, operand) => (bias ? F.add(F.mul(unit, operand(scale)), operand(bias)) : F.mul(unit, operand(scale))),
      emit: (output, epilogue) =>
        plan.add({ kind: "normalise", input: x, axes, epsilon, subtractMean, output, epilogue }),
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
