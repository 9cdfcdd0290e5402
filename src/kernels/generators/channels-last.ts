import * as D from "../../dims/index.ts";
import { range } from "../../tensor/shape.ts";
import type { View } from "../contract.ts";
import type { Schedule } from "../schedule.ts";
import { copy, fillWithZeros } from "./pointwise.ts";

export const channelsLastOrder = (rank: number): number[] => [0, ...range(rank).slice(2), 1];

/**
 * An [N, C, ...spatial] view with contiguous channels, copied only if need be. Given `before` and `atLeast`, each
 * spatial axis starts with that many zeros, and ends with enough to have at least that extent.
 */
export function channelsLast(
  s: Schedule,
  input: View,
  before: readonly D.Dim[] = input.shape.slice(2).fill(0),
  atLeast: readonly D.Dim[] = input.shape.slice(2),
): View {
  const [batch, channels, ...extents] = input.shape;
  const isPadded = extents.some((extent, axis) => before[axis] !== 0 || !D.knownAtMost(atLeast[axis], extent));
  if (!isPadded && (channels === 1 || input.strides[1] === 1)) return input;
  const padded = extents.map((extent, axis) => D.max(D.add(before[axis], extent), atLeast[axis]));
  const result = s.allocate(input.dtype, [batch, channels, ...padded], {
    order: channelsLastOrder(input.shape.length),
  });
  if (isPadded) fillWithZeros(s, result);
  const inside = extents.reduce<View>(
    (view, extent, axis) => D.sliceLayout(view, axis + 2, before[axis], extent),
    result,
  );
  copy(s, input, inside);
  return result;
}
