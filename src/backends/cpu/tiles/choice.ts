/** Chooses the tile for a product of bytes, from the CPU and from the size of the weights. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { Weight } from "../../../tensor/weight.ts";
import type { Schedule } from "../schedule.ts";
import type { IntegerTileName } from "./index.ts";
import { offsetOfBytes } from "./panels.ts";
import { MAX_SMALL_PAIR } from "./quads.ts";

/** Where the pairs of a view lie in its weight: each starts at a place that the loops reach, and ends `step` later. */
interface Pairs {
  readonly offset: number;
  readonly step: number;
  /** The outermost comes first. */
  readonly loops: readonly { readonly count: number; readonly stride: number }[];
}

/** Packing pairs term 2i along the axis with term 2i + 1. A last term with no partner cannot saturate. */
function pairsOf({ shape, strides, offset }: View, axis: number): Pairs | undefined {
  if (!D.isStatic(shape) || !D.isStatic(strides) || typeof offset !== "number") return undefined;
  const loops = shape
    .map((count, at) => (at === axis ? { count: count >> 1, stride: 2 * strides[at] } : { count, stride: strides[at] }))
    .sort((a, b) => Number(a.count !== 1) - Number(b.count !== 1) || Math.abs(b.stride) - Math.abs(a.stride));
  return { offset, step: strides[axis], loops };
}

/** Whether each pair has a small sum once it is packed. It stops at the first that has not. */
function areSmall(weight: Weight, { offset, step, loops }: Pairs): boolean {
  const stored = weight.read();
  const bytes = weight.dtype === "uint8" ? stored : new Int8Array(stored.buffer, stored.byteOffset, stored.length);
  const middle = 2 * offsetOfBytes(weight.dtype);
  function holdsFrom(start: number, depth: number): boolean {
    const { count, stride } = loops[depth];
    const isInnermost = depth === loops.length - 1;
    for (let i = 0, at = start; i < count; i++, at += stride) {
      const holds = isInnermost
        ? Math.abs(bytes[at] + bytes[at + step] - middle) <= MAX_SMALL_PAIR
        : holdsFrom(at, depth + 1);
      if (!holds) return false;
    }
    return true;
  }
  return holdsFrom(offset, 0);
}

const verdicts = new WeakMap<Weight, Map<string, boolean>>();

/** `axis` is that of the weights along which packing takes the neighbours of one element. */
export function integerTileFor(s: Schedule, weights: View, axis: number): IntegerTileName {
  const { integerTile, hasSmallDot } = s.target;
  const weight = s.weightIn(weights.buffer);
  const pairs = integerTile === "bytePairs" && hasSmallDot ? pairsOf(weights, axis) : undefined;
  if (!pairs || weight?.dtype !== weights.dtype) return integerTile;
  const known = verdicts.get(weight) ?? new Map<string, boolean>();
  const key = JSON.stringify(pairs);
  verdicts.set(weight, known.set(key, known.get(key) ?? areSmall(weight, pairs)));
  return known.get(key) ? "smallQuads" : integerTile;
}
