/** An image with room around it for the zeros that a convolution's padding asks for. */
import * as D from "../dims/index.ts";
import type { View } from "./buffers.ts";
import type { ConvSpec } from "./kernel-calls.ts";

/** A convolution whose operands have no buffers yet. */
export interface ConvShape extends Pick<ConvSpec, "strides" | "dilations" | "padsBefore" | "groups"> {
  /** It has strides if it has been placed already. */
  readonly input: Pick<View, "dtype" | "shape"> & Partial<Pick<View, "strides">>;
  readonly weights: Pick<View, "shape">;
  readonly output: Pick<View, "shape">;
}

/** Each spatial axis starts with `before` zeros, and ends with enough to have `atLeast` that extent. */
export interface Margins {
  readonly before: readonly D.Dim[];
  readonly atLeast: readonly D.Dim[];
}

/** The padded input must reach as far as the last window. */
export function marginsOf({ weights, output, strides, dilations, padsBefore }: ConvShape): Margins {
  const reach = (extent: D.Dim, i: number) =>
    D.add(D.mul(D.sub(extent, 1), strides[i]), D.mul(D.sub(weights.shape[i + 2], 1), dilations[i]), 1);
  return { before: padsBefore, atLeast: output.shape.slice(2).map(reach) };
}

export const hasMargins = (shape: readonly D.Dim[], { before, atLeast }: Margins): boolean =>
  shape.slice(2).some((extent, axis) => before[axis] !== 0 || !D.knownAtMost(atLeast[axis], extent));

export const paddedShape = ([batch, channels, ...extents]: readonly D.Dim[], { before, atLeast }: Margins): D.Dim[] => [
  batch,
  channels,
  ...extents.map((extent, axis) => D.max(D.add(before[axis], extent), atLeast[axis])),
];

/** The image of this shape, within the view of it and its margins. */
export const insideOf = (whole: View, shape: readonly D.Dim[], { before }: Margins): View =>
  shape.slice(2).reduce<View>((view, extent, axis) => D.sliceLayout(view, axis + 2, before[axis], extent), whole);
