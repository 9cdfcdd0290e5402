/** Per-channel affine maps: what BatchNormalization, Neg, and arithmetic with a constant have in common. */

import { isLayerResult } from "../../src/analysis/roundoff.ts";
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp, isStructural } from "../../src/graph/op.ts";
import { ifDetermined, known } from "../../src/ops/context.ts";
import { isTrainingBatchNorm } from "../../src/ops/normalise/batch.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import type { DType } from "../../src/tensor/dtype.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import type { Weight } from "../../src/tensor/weight.ts";
import { NUMPY_BROADCASTING } from "../fuse/fusion.ts";
import { isStreamed } from "./growth.ts";

/** A number for each channel, or one for all. */
export type Channels = readonly number[];

/** x·scale + shift */
export interface Affine {
  /** The axis of the channels. None where scale and shift are one number each. */
  readonly axis?: number;
  readonly scale: Channels;
  readonly shift: Channels;
}

export const AFFINE_OPS = ["Mul", "Div", "Add", "Sub", "Neg", "BatchNormalization"];

export const at = (values: Channels, channel: number): number => values[values.length === 1 ? 0 : channel];

export const zip = (a: Channels, b: Channels, combine: (a: number, b: number) => number): Channels =>
  (a.length === 1 ? b : a).map((_, channel) => combine(at(a, channel), at(b, channel)));

export const times = (a: Channels, b: Channels): Channels => zip(a, b, (x, y) => x * y);
export const plus = (a: Channels, b: Channels): Channels => zip(a, b, (x, y) => x + y);

export const scales = ({ scale }: Affine): boolean => scale.some((value) => value !== 1);
export const shifts = ({ shift }: Affine): boolean => shift.some((value) => value !== 0);

/** A map with no axis if it treats all channels alike. */
export function affine(axis: number | undefined, scale: Channels, shift: Channels = [0]): Affine {
  const [a, b] = [scale, shift].map((values) => (values.every((value) => value === values[0]) ? [values[0]] : values));
  return { axis: a.length > 1 || b.length > 1 ? axis : undefined, scale: a, shift: b };
}

/** The largest scale and shift that may be moved. Larger ones may be there for the overflow that they cause, as in a mask. */
const LIMITS: Partial<Record<DType, number>> = { float16: 2 ** 8, float32: 2 ** 16, float64: 2 ** 16 };

export function isModerate({ scale, shift }: Affine, dtype: DType): boolean {
  const limit = LIMITS[dtype];
  return limit !== undefined && [scale, shift].every((values) => values.every((value) => Math.abs(value) <= limit));
}

/** Below this, a number of the type has fewer digits. It is on the safe side for float64. */
export const leastNormal = (dtype: DType): number => (dtype === "float16" ? 2 ** -14 : 2 ** -126);

/** Whether a map's scale is too small for the type to hold in full, and smaller than the one that it replaces. */
export const underflows = ({ scale }: Affine, dtype: DType, before: Channels = [1]): boolean =>
  scale.some(
    (value, channel) => value !== 0 && Math.abs(value) < Math.min(leastNormal(dtype), Math.abs(at(before, channel))),
  );

/** Whether a scale is so small that it may be there to keep the next op from overflowing. */
export const shrinksFar = ({ scale }: Affine, dtype: DType): boolean =>
  scale.some((value) => Math.abs(value) * (LIMITS[dtype] ?? 0) < 1);

/** outer(inner(x)), if both have their channels on one axis. */
export function compose(inner: Affine, outer: Affine): Affine | undefined {
  const axis = inner.axis ?? outer.axis;
  if (axis !== (outer.axis ?? axis)) return undefined;
  return affine(axis, times(inner.scale, outer.scale), plus(times(inner.shift, outer.scale), outer.shift));
}

/** A constant that the file holds as it is, unlike one that is dequantised. */
export function storedAt(patch: Rewriter, outlet: OutletId | undefined): Weight | undefined {
  const maker = patch.maker(outlet);
  const weight = maker && (isStructural(maker.op) || isOp(maker.op, "Constant")) ? patch.constantAt(outlet) : undefined;
  return isStreamed(weight) ? undefined : weight;
}

/** Channels are held as plain numbers, on the JavaScript heap. */
const MAX_CHANNELS = 2 ** 20;

/** The contents of a constant that varies along one axis at most, which is counted for a tensor of this rank. */
export function channelsAt(patch: Rewriter, outlet: OutletId | undefined, rank: number) {
  const weight = storedAt(patch, outlet);
  if (!weight || weight.size === 0 || (weight.size > 1 && !weight.shape.includes(weight.size))) return undefined;
  if (weight.size > MAX_CHANNELS) return undefined;
  const axis = weight.shape.indexOf(weight.size) + rank - weight.shape.length;
  return { axis: weight.size > 1 ? axis : undefined, values: Array.from(weight.tensor().numbers()) };
}

/** The values along an axis, as a constant that broadcasts against `like`. */
export function along(patch: Rewriter, like: OutletId, axis: number | undefined, values: Channels): Tensor {
  const shape =
    values.length > 1
      ? patch
          .shape(like)
          .slice(axis)
          .map((_, i) => (i === 0 ? values.length : 1))
      : [];
  return Tensor.from(values, shape, patch.dtype(like));
}

/** A node as a map of its one variable input. */
export interface AffineNode {
  readonly x: OutletId;
  readonly map: Affine;
}

/** As a map, a BatchNormalization scales x and its mean apart. That cancels digits if the mean is more deviations than this. */
const MAX_DEVIATIONS = 16;

function batchNormOf(node: Node, patch: Rewriter): AffineNode | undefined {
  const op = patch.read(node);
  if (isTrainingBatchNorm(op) || op.rank(0) < 2 || op.int("spatial", 1) === 0) return undefined;
  const [gain, bias, mean, variance] = [1, 2, 3, 4].map(
    (slot) => known(channelsAt(patch, node.inputs[slot], 1)).values,
  );
  const epsilon = op.float("epsilon");
  const deviations = zip(mean, variance, (m, v) => Math.abs(m) / Math.sqrt(v + epsilon));
  const isCentred = deviations.every((count) => count <= MAX_DEVIATIONS);
  if (!isCentred && !isLayerResult(patch.model, node.input(), 1)) return undefined;
  const scale = zip(gain, variance, (g, v) => g / Math.sqrt(v + epsilon));
  return {
    x: node.input(),
    map: affine(
      1,
      scale,
      zip(bias, times(mean, scale), (b, m) => b - m),
    ),
  };
}

function arithmeticOf(node: Node, patch: Rewriter): AffineNode | undefined {
  const slot = patch.constantAt(node.input(1)) ? 1 : 0;
  const [x, { type }] = [node.input(1 - slot), node.op];
  if (!patch.constantAt(node.input(slot)) || (type === "Div" && slot === 0)) return undefined;
  const shape = patch.shape(x);
  if (!D.sameDims(shape, patch.shape(node.output()))) return undefined;
  const channels = channelsAt(patch, node.input(slot), shape.length);
  if (!channels?.values.every(Number.isFinite)) return undefined;
  const { axis, values } = channels;
  if (type === "Add") return { x, map: affine(axis, [1], values) };
  if (type === "Sub") return { x, map: slot ? affine(axis, [1], times(values, [-1])) : affine(axis, [-1], values) };
  return { x, map: affine(axis, type === "Mul" ? values : values.map((value) => 1 / value)) };
}

/** Undefined also for a node on constants alone, which folds by itself. */
export function affineOf(node: Node, patch: Rewriter): AffineNode | undefined {
  if (!isOp(node.op, ...AFFINE_OPS) || node.op.version < NUMPY_BROADCASTING || node.unsupported !== undefined) return;
  const { dtype } = patch.fact(node.output());
  if (!dtype || !LIMITS[dtype]) return undefined;
  const read = isOp(node.op, "BatchNormalization") ? batchNormOf : arithmeticOf;
  const found = isOp(node.op, "Neg")
    ? { x: node.input(), map: affine(0, [-1]) }
    : ifDetermined(() => read(node, patch));
  return found && !patch.constantAt(found.x) && isModerate(found.map, dtype) ? found : undefined;
}

/** map(x), as at most a Mul and an Add. Undefined if that takes more than `budget` nodes. */
export function applyAffine(patch: Rewriter, x: OutletId, map: Affine, budget: number): OutletId | undefined {
  const [scale, shift] = [map.scale, map.shift].map((values) => along(patch, x, map.axis, values));
  if (budget > 0 && shifts(map) && map.scale.every((value) => value === -1)) return patch.op("Sub", [shift, x]);
  if (Number(scales(map)) + Number(shifts(map)) > budget) return undefined;
  if (underflows(map, patch.dtype(x))) return undefined;
  const scaled = scales(map) ? patch.op("Mul", [x, scale]) : x;
  return shifts(map) ? patch.op("Add", [scaled, shift]) : scaled;
}
