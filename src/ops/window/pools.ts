/** Pools, over windows and over whole planes. */

import * as D from "../../dims/index.ts";
import type { Fact } from "../../graph/fact.ts";
import { DTYPES, integerRange, isInteger } from "../../tensor/dtype.ts";
import { range, sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { EACH, wholeAlong } from "../axes.ts";
import { concrete, type EvalContext, known, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { whenConstant, whenConstantNaN } from "../disputes.ts";
import { imageShape, padsToSame, poolWindowOf, tapFinder, type Window, windowAxes } from "./geometry.ts";
import { averagePoolGradient, lpPoolGradient, maxPoolGradient } from "./gradients.ts";
import { misjudgesPool } from "./onnx-sizes.ts";

const powerOf = (op: OpContext) => (op.float("p") > 0 ? op.float("p") : op.fail("p must be above 0"));

function pooledShape(op: OpContext): D.Dim[] {
  if (op.has("p")) powerOf(op);
  const { kernel, output } = poolWindowOf(op);
  return [...imageShape(op, kernel.length).slice(0, 2), ...output];
}

/** The indices of a MaxPool count through the whole input, so they are on no path. */
const poolAxes = (op: OpContext) => windowAxes(poolWindowOf(op), EACH);

const poolFlops = (op: OpContext, [y]: readonly Fact[]) => D.product([...known(y.shape), ...op.ints("kernel_shape")]);

/** Gives one window's result from `x[base + taps[i]]`, for the first `count` taps: those that are not padding. */
type Reduce = (base: number, taps: Int32Array, count: number, position: number) => number;

function pool(op: EvalContext, reduce: Reduce): Float64Array {
  const window = poolWindowOf(op);
  const [batch, channels, ...sizes] = op.tensor(0).shape;
  const counts = concrete(window.output);
  const [plane, windows] = [sizeOf(sizes), sizeOf(counts)];
  const find = tapFinder(window, counts, sizes);
  const taps = new Int32Array(sizeOf(window.kernel));
  const y = new Float64Array(batch * channels * windows);
  for (let position = 0; position < windows; position++) {
    find(position, taps);
    let count = 0;
    for (let t = 0; t < taps.length; t++) if (taps[t] >= 0) taps[count++] = taps[t];
    for (let p = 0; p < batch * channels; p++) y[p * windows + position] = reduce(p * plane, taps, count, position);
  }
  return y;
}

/** A row-major index, with its spatial part counted in column-major order instead. */
function columnMajor(index: number, sizes: readonly number[]): number {
  let [rest, within] = [index, 0];
  for (const size of sizes.toReversed()) {
    within = within * size + (rest % size);
    rest = Math.floor(rest / size);
  }
  return rest * sizeOf(sizes) + within;
}

/** The first greatest tap wins, and NaN is the greatest. A window wholly in the padding has the index -1. */
function maxPool(op: EvalContext): (Tensor | undefined)[] {
  const image = op.tensor(0);
  const x = image.numbers();
  const winners = pool(op, (base, taps, count) => {
    let best = count > 0 ? base + taps[0] : -1;
    for (let t = 1; t < count && !Number.isNaN(x[best]); t++)
      if (!(x[base + taps[t]] <= x[best])) best = base + taps[t];
    return best;
  });
  const lowest = isInteger(image.dtype) ? Number(integerRange(image.dtype)[0]) : -Infinity;
  const y = op.result(winners.map((at) => (at < 0 ? lowest : x[at])));
  if (!op.wants(1)) return [y];
  const sizes = image.shape.slice(2);
  const indices = op.flag("storage_order") ? winners.map((at) => (at < 0 ? at : columnMajor(at, sizes))) : winners;
  return [y, op.result(indices, 1)];
}

/**
 * How far beyond the input's end an AveragePool with count_include_pad counts taps. The overhang of ceil_mode never
 * counts. That of a window which is larger than its input counts before opset 19, as in onnxruntime.
 */
export const countedPadsAfter = (op: OpContext, { padsAfter, strides }: Window): readonly D.Dim[] =>
  op.version < 19 && !op.flag("ceil_mode") ? padsAfter.map((pad, axis) => D.add(pad, strides[axis] - 1)) : padsAfter;

/** How many taps of each window lie in the input or its padding. */
function paddedCounts(op: OpContext, sizes: readonly number[]): Float64Array {
  const window = poolWindowOf(op);
  const counts = concrete(window.output);
  const after = countedPadsAfter(op, window);
  const padded = concrete(sizes.map((size, axis) => D.add(size, window.padsBefore[axis], after[axis])));
  const find = tapFinder({ ...window, padsBefore: sizes.map(() => 0) }, counts, padded);
  const taps = new Int32Array(sizeOf(window.kernel));
  return new Float64Array(sizeOf(counts)).map((_, position) => {
    find(position, taps);
    return taps.reduce((count, tap) => count + Number(tap >= 0), 0);
  });
}

function averagePool(op: EvalContext): Float64Array {
  const image = op.tensor(0);
  const x = image.numbers();
  const divisors = op.flag("count_include_pad") ? paddedCounts(op, image.shape.slice(2)) : undefined;
  return pool(op, (base, taps, count, position) => {
    let sum = 0;
    for (let t = 0; t < count; t++) sum += x[base + taps[t]];
    return sum / Math.max(divisors ? divisors[position] : count, 1);
  });
}

function lpPool(op: EvalContext): Float64Array {
  const [x, p] = [op.tensor(0).numbers(), powerOf(op)];
  return pool(op, (base, taps, count) => {
    let sum = 0;
    for (let t = 0; t < count; t++) sum += Math.abs(x[base + taps[t]]) ** p;
    return sum ** (1 / p);
  });
}

const isDilated = (op: OpContext) => op.ints("dilations", []).some((dilation) => dilation > 1);

/** onnxruntime forgets the dilations when it works out SAME padding, and so gives too few outputs. */
const dilatedSame = (op: OpContext) => (padsToSame(op) && isDilated(op) ? "shape" : undefined);

/** Some releases of onnxruntime count the overhang of ceil_mode as padding. */
const countsOverhang = (op: OpContext) =>
  op.version < 19 && op.flag("ceil_mode") && op.flag("count_include_pad") ? "values" : undefined;

/** The shape and the reduction of a pool over whole planes. */
const globalShape = (op: OpContext) => [imageShape(op).map((size, axis) => (axis < 2 ? size : 1))];
const overPlanes = (op: OpContext) => ({ axes: range(op.rank(0)).slice(2), keepdims: true });
const globalAxes = (op: OpContext) => wholeAlong(op, overPlanes(op).axes);

export const pools: Definition[] = [
  {
    type: "MaxPool",
    axes: poolAxes,
    picks: true,
    misleadsInference: misjudgesPool,
    sensitivity: "smooth",
    infer(op) {
      const shape = pooledShape(op);
      return [shape, shape];
    },
    evaluate: maxPool,
    // A dilated window may miss the input altogether. onnxruntime then gives the least finite number, not -∞.
    disputed: (op) => dilatedSame(op) ?? (isDilated(op) ? whenConstant(op) : whenConstantNaN(op)),
    gradient: maxPoolGradient,
    flops: poolFlops,
  },
  {
    type: "AveragePool",
    axes: poolAxes,
    misleadsInference: misjudgesPool,
    sensitivity: "smooth",
    arithmetic: "sum",
    infer: (op) => [pooledShape(op)],
    evaluate: (op) => [op.result(averagePool(op))],
    disputed: (op) => dilatedSame(op) ?? countsOverhang(op),
    gradient: averagePoolGradient,
    flops: poolFlops,
  },
  {
    type: "LpPool",
    axes: poolAxes,
    misleadsInference: misjudgesPool,
    sensitivity: "smooth",
    arithmetic: "norm",
    infer: (op) => [pooledShape(op)],
    evaluate: (op) => [op.result(lpPool(op))],
    disputed: dilatedSame,
    gradient: lpPoolGradient,
    flops: poolFlops,
  },
  {
    type: "GlobalMaxPool",
    axes: globalAxes,
    picks: true,
    infer: globalShape,
    compose: (op, g, x) => [g.op("ReduceMax", [x], overPlanes(op))],
  },
  {
    type: "GlobalAveragePool",
    axes: globalAxes,
    sensitivity: "smooth",
    arithmetic: "sum",
    infer: globalShape,
    compose: (op, g, x) => [g.op("ReduceMean", [x], overPlanes(op))],
  },
  {
    type: "GlobalLpPool",
    axes: globalAxes,
    infer: globalShape,
    compose(op, g, x) {
      const p = powerOf(op);
      if (p === 1 || p === 2) return [g.op(`ReduceL${p}`, [x], overPlanes(op))];
      // Powers overflow a narrow type long before the result does.
      const wide = g.op("Cast", [g.op("Abs", [x])], { to: DTYPES.float64.code });
      const sum = g.op("ReduceSum", [g.op("Pow", [wide, p])], overPlanes(op));
      return [g.op("CastLike", [g.op("Pow", [sum, Tensor.scalar(1 / p, "float64")]), x])];
    },
  },
];
