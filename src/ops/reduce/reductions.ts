/** Ops that make one value of all those along some axes. */

import * as D from "../../dims/index.ts";
import { Fact } from "../../graph/fact.ts";
import type { OutletId } from "../../graph/ids.ts";
import { type DType, isFloat, type Scalar } from "../../tensor/dtype.ts";
import { range } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { labelled, wholeAlong } from "../axes.ts";
import { type EvalContext, ifDetermined, known, type OpContext } from "../context.ts";
import type { Backward, Composer, Definition } from "../definition.ts";
import { whenConstant, whenConstantNaN } from "../disputes.ts";
import { castTo, perElement, workingFloat } from "../elementwise/operands.ts";
import { accumulation, MAX, MIN, PRODUCT, type ReductionFold, SUM } from "./folds.ts";
import { asRows } from "./rows.ts";

export interface Reduction {
  /** Counted from the front, in rising order. With none, each element is reduced on its own. */
  readonly axes: readonly number[];
  readonly keepDims: boolean;
}

const listedAxes = (op: OpContext) => (op.has("axis") ? [op.int("axis")] : op.ints("axes", []));

/** onnxruntime's kernels ignore such axes, though its shape inference refuses them. */
const listsAxesOfScalar = (op: OpContext) => op.rank(0) === 0 && listedAxes(op).length > 0;

/** Of a Reduce op, ArgMax or ArgMin. */
export function reductionOf(op: OpContext): Reduction {
  const rank = op.rank(0);
  if (listsAxesOfScalar(op)) op.lapse("it names an axis, but its input is a scalar");
  const listed = rank === 0 ? [] : listedAxes(op);
  const isAll = listed.length === 0 && !op.flag("noop_with_empty_axes");
  // Runtimes accept an axis that is listed twice.
  const counted = listed.map((axis) => op.axis(axis, rank));
  return { axes: range(rank).filter((axis) => isAll || counted.includes(axis)), keepDims: op.flag("keepdims") };
}

export const reducedShape = (shape: readonly D.Dim[], { axes, keepDims }: Reduction): D.Dim[] =>
  shape.flatMap((dim, axis) => (axes.includes(axis) ? (keepDims ? [1] : []) : [dim]));

function outputShape(op: OpContext): D.Dim[] {
  const shape = op.shape(0);
  const reduction = ifDetermined(() => reductionOf(op));
  if (reduction) return reducedShape(shape, reduction);
  if (op.flag("keepdims")) return shape.map((dim) => (dim === 1 ? 1 : D.fresh("data")));
  // Several unknown axes might be one and the same, which leaves the rank open.
  return known(op.dims("axes").length === 1 ? shape.slice(1).map(() => D.fresh("data")) : undefined);
}

/** Follows dims through the reduction of a whole tensor, as in the product of a shape. */
function foldedFact(op: OpContext, fold: ReductionFold): Fact {
  const [shape, { values, dtype }] = [outputShape(op), op.fact(0)];
  const isFollowed = dtype === "int64" && values?.length && shape.every((dim) => dim === 1);
  return { ...Fact.tensor(dtype, shape), values: isFollowed ? [values.reduce((a, b) => fold.dims(a, b))] : undefined };
}

function reduced(op: EvalContext, fold: ReductionFold, finish = (total: Scalar, _count: number) => total): Tensor {
  const rows = asRows(op.tensor(0), reductionOf(op).axes);
  const [count, width] = rows.shape;
  const { values, identity, combine } = accumulation(fold, rows);
  const totals = new Array<Scalar>(count);
  for (let row = 0; row < count; row++) {
    let total = identity;
    for (let at = row * width, end = at + width; at < end; at++) total = combine(total, values[at]);
    totals[row] = finish(total, width);
  }
  return op.result(totals);
}

/** The specification leaves the mean of nothing undefined, and onnxruntime gives 0. */
const mean = (total: Scalar, count: number) =>
  typeof total === "bigint" ? total / BigInt(count || 1) : Number(total) / (count || 1);

const flops = (op: OpContext) => D.product(op.shape(0));

/** Gives the gradient of `x`, or what broadcasts to it. `y` and `dy` have kept the reduced axes. */
type ReductionGradient = (g: Backward, values: Record<"x" | "y" | "dy", OutletId>, over: Reduction) => OutletId;

const spreading =
  (spread: ReductionGradient): Definition["gradient"] =>
  (op, g, { inputs: [x], outputs, dy }) => {
    const over = { axes: reductionOf(op).axes, keepDims: true };
    const kept = (value: OutletId) => g.reshape(value, reducedShape(op.shape(0), over));
    return [() => g.op("Expand", [spread(g, { x, y: kept(outputs[0]), dy: kept(dy) }, over), g.sizes(op.shape(0))])];
  };

const evenly: ReductionGradient = (g, { x, dy }, { axes }) =>
  perElement(
    g,
    dy,
    axes.map((axis) => g.shape(x)[axis]),
  );

/** Ties share the gradient equally. */
const toWinners: ReductionGradient = (g, { x, y, dy }, over) => {
  const wins = castTo(g, g.op("Equal", [x, y]), known(g.fact(dy).dtype));
  return g.op("Mul", [wins, g.op("Div", [dy, reduce(g, "ReduceSum", wins, over)])]);
};

/** The product of the other factors. The zeros are multiplied apart from the rest, so that nothing divides by one. */
const byOtherFactors: ReductionGradient = (g, { x, dy }, over) => {
  const isZero = g.op("Equal", [x, 0]);
  const [rest, zeros] = [g.op("Where", [isZero, 1, x]), g.op("Where", [isZero, x, 0])];
  const marks = castTo(g, isZero, known(g.fact(dy).dtype));
  const others = (values: OutletId) => g.op("Sub", [reduce(g, "ReduceSum", values, over), values]);
  // A lone zero among the others is kept as a factor, for the sake of the second derivative.
  const ofZeros = g.op("Where", [g.op("Equal", [others(marks), 1]), others(zeros), 0]);
  const factor = g.op("Where", [g.op("Equal", [others(marks), 0]), 1, ofZeros]);
  return g.op("Mul", [g.op("Mul", [dy, factor]), g.op("Div", [reduce(g, "ReduceProd", rest, over), rest])]);
};

const folding = (type: string, fold: ReductionFold, spread: ReductionGradient): Definition => ({
  type,
  shapeInputs: ["axes"],
  sensitivity: "smooth",
  gradient: spreading(spread),
  infer: (op) => [foldedFact(op, fold)],
  evaluate: (op) => [reduced(op, fold)],
  flops,
});

/** onnxruntime gives 0 for the greatest or least of no integers, and not the end of their range. */
const disputedExtreme = (op: OpContext) => (op.fact(0).constant?.size === 0 ? "values" : whenConstantNaN(op));

/** Adds a Reduce op to a composition. */
export const reduce = (graph: Composer, type: string, x: OutletId, { axes, keepDims }: Reduction): OutletId =>
  graph.op(type, [x], { axes, keepdims: keepDims, noop_with_empty_axes: axes.length === 0 || undefined });

type ComposeReduction = (graph: Composer, x: OutletId, reduction: Reduction) => OutletId;

const composed = (type: string, precision: (dtype: DType) => DType, steps: ComposeReduction): Definition => ({
  type,
  shapeInputs: ["axes"],
  infer: (op) => [outputShape(op)],
  compose(op, graph, x) {
    const result = steps(graph, castTo(graph, x, precision(op.dtype(0))), reductionOf(op));
    return [castTo(graph, result, op.dtype(0))];
  },
});

const norm = (...parts: Parameters<typeof composed>): Definition => ({
  ...composed(...parts),
  sensitivity: "smooth",
  arithmetic: "norm",
});

const exactOnIntegers = (dtype: DType) => (isFloat(dtype) ? workingFloat(dtype) : dtype);

const sumOfMagnitudes: ComposeReduction = (graph, x, reduction) =>
  reduce(graph, "ReduceSum", graph.op("Abs", [x]), reduction);

const sumOfSquares: ComposeReduction = (graph, x, reduction) =>
  reduce(graph, "ReduceSum", graph.op("Mul", [x, x]), reduction);

const logSum: ComposeReduction = (graph, x, reduction) => graph.op("Log", [reduce(graph, "ReduceSum", x, reduction)]);

/** log Σ e^x = m + log Σ e^(x - m), where m is the greatest x, or 0 if that is infinite. */
const logSumExp: ComposeReduction = (graph, x, { axes, keepDims }) => {
  const greatest = reduce(graph, "ReduceMax", x, { axes, keepDims: true });
  const shift = graph.op("Where", [graph.op("IsInf", [greatest]), 0, greatest]);
  const shifted = logSum(graph, graph.op("Exp", [graph.op("Sub", [x, shift])]), { axes, keepDims: true });
  const result = graph.op("Add", [shifted, shift]);
  return keepDims || axes.length === 0 ? result : graph.op("Squeeze", [result], { axes });
};

/** The position of the best value. NaN beats every number, as it does in ReduceMax and ReduceMin. */
const search = (type: string, beats: (a: Scalar, b: Scalar) => boolean): Definition => ({
  type,
  infer(op) {
    const [shape, reduction] = [op.shape(0), reductionOf(op)];
    if (shape.length === 0) return [{ ...Fact.tensor("int64", []), values: [0] }];
    const result = reducedShape(shape, reduction);
    const [axis] = reduction.axes;
    op.atMost(D.min(D.product(result), 1), shape[axis], () => `axis ${axis} is empty, so it has no position to give`);
    return [result];
  },
  disputed: whenConstantNaN,
  evaluate(op) {
    const { data, shape } = asRows(op.tensor(0), reductionOf(op).axes);
    const [count, width] = shape;
    const [first, step] = op.flag("select_last_index") ? [width - 1, -1] : [0, 1];
    const positions = range(count).map((row) => {
      const start = row * width;
      let best = start + first;
      for (let at = best; at >= start && at < start + width; at += step) {
        if (Number.isNaN(data[at])) return at - start;
        if (beats(data[at], data[best])) best = at;
      }
      return best - start;
    });
    return [op.result(positions)];
  },
  flops,
});

const DEFINITIONS: Definition[] = [
  { ...folding("ReduceSum", SUM, (_, { dy }) => dy), arithmetic: "sum", accumulates: true },
  { ...folding("ReduceProd", PRODUCT, byOtherFactors), accumulates: true },
  { ...folding("ReduceMax", MAX, toWinners), picks: true, disputed: disputedExtreme },
  { ...folding("ReduceMin", MIN, toWinners), picks: true, disputed: disputedExtreme },
  {
    type: "ReduceMean",
    sensitivity: "smooth",
    arithmetic: "sum",
    infer: (op) => [outputShape(op)],
    evaluate: (op) => [reduced(op, SUM, mean)],
    flops,
    gradient: spreading(evenly),
  },
  { ...norm("ReduceL1", exactOnIntegers, sumOfMagnitudes), accumulates: true },
  { ...norm("ReduceSumSquare", exactOnIntegers, sumOfSquares), accumulates: true },
  norm("ReduceL2", workingFloat, (graph, x, over) => graph.op("Sqrt", [sumOfSquares(graph, x, over)])),
  {
    ...composed("ReduceLogSum", workingFloat, logSum),
    // No integer is the logarithm of a sum below 1, and what onnxruntime gives for it depends on the processor.
    disputed: (op) => (isFloat(op.dtype(0)) ? undefined : whenConstant(op)),
  },
  composed("ReduceLogSumExp", workingFloat, logSumExp),
  search("ArgMax", (a, b) => a > b),
  search("ArgMin", (a, b) => a < b),
];

const COMMON: Omit<Definition, "type"> = {
  reduces: true,
  misleadsInference: listsAxesOfScalar,
  axes(op) {
    const { axes, keepDims } = reductionOf(op);
    const all = range(op.rank(0));
    return keepDims ? wholeAlong(op, axes) : labelled([all], [all.filter((axis) => !axes.includes(axis))]);
  },
  axisParameters(op) {
    const { axes } = reductionOf(op);
    if (axes.length === 0) return undefined;
    return [op.has("axis") ? { kind: "axis", name: "axis", axis: axes[0] } : { kind: "axes", name: "axes", axes }];
  },
};

export const reductions = DEFINITIONS.map((definition) => ({ ...definition, ...COMMON }));
