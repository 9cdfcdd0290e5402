/**
 * When a shift may be moved. x + t is exact where x is near -t, so a model can rely on a small difference of large
 * numbers. If t is first scaled, or added to another constant, it is rounded, and that error may exceed the difference.
 */
import { isApproximate, isLayerResult } from "../../src/analysis/roundoff.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { converterTo } from "../../src/tensor/convert.ts";
import type { DType } from "../../src/tensor/dtype.ts";
import { type Affine, type AffineNode, affineOf, at, type Channels, plus, shifts, times } from "./affine.ts";

/** The largest shift that may be rounded anew, in the units before and after any scale. */
const largestShift = (dtype: DType) => (dtype === "float16" ? 2 ** 3 : 2 ** 8);

/** A constant that is smaller than another by more than this would lose half of its digits in their sum. */
const widestRatio = (dtype: DType) => (dtype === "float16" ? 2 ** 5 : 2 ** 12);

/** Rounding a shift costs little beside rounding a second one that is at most this many times smaller. */
const SIMILAR = 4;

export const areSmallShifts = (values: Channels, dtype: DType): boolean =>
  values.every((value) => Math.abs(value) <= largestShift(dtype));

const scalesExactly = (factor: number) => Number.isInteger(Math.log2(Math.abs(factor)));

/** Whether what the shift is added to has just been rounded, so that the difference has that error already. */
function isRoundedAlready(patch: Rewriter, { x, map }: AffineNode): boolean {
  const before = affineOf(patch.node(x.node), patch)?.map.scale ?? [1];
  return [map.scale, before].some((scale) => !scale.every(scalesExactly)) || isApproximate(patch.model, x);
}

/** A layer's rounding errors are as large as any shift that could cancel its result. */
const followsLayer = (patch: Rewriter, x: OutletId) => isLayerResult(patch.model, x, 1);

/** Whether a node's shift may be rounded anew, as it is when it moves across a scale or into a layer. */
export function mayRoundShift(patch: Rewriter, node: AffineNode): boolean {
  if (!shifts(node.map)) return true;
  const isSmall = areSmallShifts(node.map.shift, patch.dtype(node.x));
  return (isSmall && isRoundedAlready(patch, node)) || followsLayer(patch, node.x);
}

/** Whether outer(inner(x)) may be computed as one map, without absorbing a constant or creating a cancellation. */
export function mayCompose(patch: Rewriter, inner: AffineNode, outer: Affine): boolean {
  if (!shifts(inner.map)) return true;
  const dtype = patch.dtype(inner.x);
  const moved = times(inner.map.shift, outer.scale);
  const sums = plus(moved, outer.shift);
  const isSmall = areSmallShifts(inner.map.shift, dtype) && areSmallShifts(moved, dtype);
  const dwarfs = (channel: number, ratio: number) =>
    Math.abs(at(moved, channel)) > ratio * Math.abs(at(outer.shift, channel));
  const absorbs = sums.some((_, channel) => at(outer.shift, channel) !== 0 && dwarfs(channel, widestRatio(dtype)));
  // (x + c) - c drops the low digits of x, which may be what it is there for.
  const undoes = sums.some((sum, channel) => Math.abs(at(moved, channel)) > widestRatio(dtype) * Math.abs(sum));
  const convert = converterTo(dtype);
  const isHarmless = (sum: number, channel: number) =>
    !dwarfs(channel, SIMILAR) || (scalesExactly(at(outer.scale, channel)) && convert(sum) === sum);
  const keepsDigits = isSmall && !absorbs && !undoes && (sums.every(isHarmless) || isRoundedAlready(patch, inner));
  return keepsDigits || followsLayer(patch, inner.x);
}
