/**
 * A chain of cheap convolutions can run on a strip of rows at a time. The images between them, such as the wide ones of a
 * MobileNet block, are then read while they are in the L2 cache, and never exist whole unless other calls need them.
 * This file works out which rows each convolution reads and writes for each strip.
 */
import type { View } from "../../../plan/buffers.ts";
import type { KernelCall } from "../../../plan/plan.ts";
import { range } from "../../../tensor/shape.ts";

export type ConvCall = Extract<KernelCall, { kind: "conv" }>;

/** Each convolution reads the output of the one before it. */
export interface Chain {
  readonly kind: "chain";
  readonly convs: readonly ConvCall[];
  /** For each output but the last, whether other calls need it too, so that its strips are written in their places. */
  readonly keeps: readonly boolean[];
  /** The rows of the last output that one strip has. */
  readonly height: number;
}

/** Convolutions that fill alternate rows or pixels of one image, as the phases of a ConvTranspose do. */
export interface Phases {
  readonly kind: "phases";
  readonly convs: readonly ConvCall[];
  /** The rows of each convolution's output that one strip has. */
  readonly height: number;
}

export const ROW_AXIS = 2;

export const rowsOf = ({ shape }: View) => Number(shape[ROW_AXIS]);

/** How many rows of its input a convolution reads for `rows` of its output, with those of the padding. */
const spanOf = ({ weights, strides, dilations }: ConvCall, rows: number) =>
  (rows - 1) * strides[0] + (Number(weights.shape[ROW_AXIS]) - 1) * dilations[0] + 1;

export const isPointwise = ({ weights, strides, padsBefore }: ConvCall) =>
  `${weights.shape.slice(2)} ${strides} ${padsBefore}` === "1,1 1,1 0,0";

/** The rows that each convolution of a chain writes, at most, for `height` rows of the last. */
export function heightsOf(convs: readonly ConvCall[], height: number): number[] {
  const heights = [height];
  for (const conv of convs.slice(1).reverse()) heights.unshift(spanOf(conv, heights[0]));
  return heights;
}

/** Where a strip of one convolution lies. `pad` is the number of rows of padding above its input. */
export const PLACES = ["firstInput", "inputs", "pad", "firstOutput", "outputs"] as const;
export type Strip<T> = Record<(typeof PLACES)[number], T>;

/** The strip of each convolution of a chain, for some rows of the last output. */
function stripsOf(convs: readonly ConvCall[], first: number, count: number): Strip<number>[] {
  let rows = { firstOutput: first, outputs: count };
  const strips = convs.toReversed().map((conv) => {
    const origin = rows.firstOutput * conv.strides[0] - Number(conv.padsBefore[0]);
    const inside = (row: number) => Math.min(Math.max(row, 0), rowsOf(conv.input));
    const firstInput = inside(origin);
    const inputs = rows.outputs === 0 ? 0 : inside(origin + spanOf(conv, rows.outputs)) - firstInput;
    const strip = { ...rows, firstInput, inputs, pad: Math.max(-origin, 0) };
    rows = { firstOutput: firstInput, outputs: inputs };
    return strip;
  });
  return strips.reverse();
}

/** For each strip of a chain, from the top, its place in each convolution. */
export function allStripsOf({ convs, height }: Chain): Strip<number>[][] {
  const rows = rowsOf(convs[convs.length - 1].output);
  const firstRows = range(Math.ceil(rows / height)).map((number) => number * height);
  return firstRows.map((first) => stripsOf(convs, first, Math.min(height, rows - first)));
}
