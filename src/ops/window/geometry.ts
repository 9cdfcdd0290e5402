/** Where the windows of a convolution or a pool lie. */

import * as D from "../../dims/index.ts";
import { range } from "../../tensor/shape.ts";
import { type AxisMap, EACH, labelled, type Passage } from "../axes.ts";
import { concrete, type OpContext } from "../context.ts";

/** On each spatial axis, tap `t` of window `o` lies at `o * stride + t * dilation - padBefore`. */
export interface Window {
  readonly kernel: readonly number[];
  readonly strides: readonly number[];
  readonly dilations: readonly number[];
  readonly padsBefore: readonly D.Dim[];
  /** With ceil_mode, the last window may reach beyond this padding. */
  readonly padsAfter: readonly D.Dim[];
  /** The spatial sizes of the op's output. */
  readonly output: readonly D.Dim[];
}

/** Input 0's shape, as [batch, channels, ...spatial]. */
export function imageShape(op: OpContext, spatialRank?: number): readonly D.Dim[] {
  const shape = op.shape(0, spatialRank === undefined ? undefined : spatialRank + 2);
  if (shape.length < 3) op.fail(`the input needs batch, channel and spatial axes, but has only ${shape.length} axes`);
  return shape;
}

function checked(op: OpContext, name: string, values: readonly number[], count: number, least: number) {
  if (values.length !== count) op.fail(`${name} must have ${count} entries, not ${values.length}`);
  if (values.some((value) => value < least)) op.fail(`${name} [${values.join(", ")}] has an entry below ${least}`);
  return values;
}

/** The entries of an attribute. onnxruntime's convolutions, which have a weight, ignore any beyond `count`. */
function listOf(op: OpContext, name: string, count: number): readonly number[] {
  const values = op.ints(name, []);
  if (values.length <= count || !op.has("W")) return values;
  op.lapse(`${name} must have ${count} entries, not ${values.length}`);
  return values.slice(0, count);
}

/** Whether a convolution has such entries, which ONNX's shape inference refuses wherever it knows the ranks. */
export function hasSurplusEntries(op: OpContext, spatialRank: number): boolean {
  const lengthOf = (name: string) => op.ints(name, []).length;
  return Math.max(lengthOf("strides"), lengthOf("dilations"), lengthOf("pads") / 2) > spatialRank;
}

/** Strides or dilations. Some exporters write an empty list for the default. */
function stepsOf(op: OpContext, name: string, count: number): readonly number[] {
  const values = listOf(op, name, count);
  return values.length === 0 ? new Array<number>(count).fill(1) : checked(op, name, values, count, 1);
}

/** Amounts of padding. A negative one does the opposite of a positive one. */
function paddingOf(op: OpContext, name: string, count: number): readonly number[] {
  const values = listOf(op, name, count);
  if (values.length === 0) return new Array<number>(count).fill(0);
  if (values.some((value) => value < 0)) op.lapse(`${name} [${values.join(", ")}] has an entry below 0`);
  return checked(op, name, values, count, -D.MAX_SIZE);
}

/** What the attributes say of one spatial axis, before any size is known. */
interface AxisAttributes {
  readonly stride: number;
  /** From a window's first tap to its last, both included. */
  readonly span: number;
  /** The stated padding. It is 0 where `autoPad` is set, as that wins over `pads`. */
  readonly before: number;
  readonly after: number;
  readonly autoPad: "NOTSET" | "VALID" | "SAME_UPPER" | "SAME_LOWER";
}

interface PaddedAxis {
  readonly before: D.Dim;
  readonly after: D.Dim;
  readonly output: D.Dim;
}

const autoPadOf = (op: OpContext): AxisAttributes["autoPad"] =>
  op.string("auto_pad", "") === "" ? "NOTSET" : op.choice("auto_pad", ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]);

export const padsToSame = (op: OpContext): boolean => autoPadOf(op).startsWith("SAME");

function windowBy(
  op: OpContext,
  kernel: readonly number[],
  extentOf: (axis: AxisAttributes, index: number) => PaddedAxis,
): Window {
  const rank = kernel.length;
  if (rank === 0) op.fail("the kernel needs at least one axis");
  checked(op, "the kernel", kernel, rank, 1);
  const dilations = stepsOf(op, "dilations", rank);
  const strides = stepsOf(op, "strides", rank);
  const pads = paddingOf(op, "pads", 2 * rank);
  const autoPad = autoPadOf(op);
  const extents = kernel.map((size, index) => {
    const [before, after] = autoPad === "NOTSET" ? [pads[index], pads[index + rank]] : [0, 0];
    return extentOf({ stride: strides[index], span: (size - 1) * dilations[index] + 1, before, after, autoPad }, index);
  });
  return {
    kernel,
    strides,
    dilations,
    padsBefore: extents.map(({ before }) => before),
    padsAfter: extents.map(({ after }) => after),
    output: extents.map(({ output }) => output),
  };
}

/** Shares padding between both ends. SAME_UPPER puts an odd one at the end, and other modes at the start. */
function padEvenly(total: D.Dim, autoPad: string, output: D.Dim): PaddedAxis {
  const half = D.floorDiv(total, 2);
  const before = autoPad === "SAME_UPPER" ? half : D.sub(total, half);
  return { before, after: D.sub(total, before), output };
}

/**
 * SAME padding. With a stride beyond the span, the windows may leave entries over, and the specification does not say
 * where. onnxruntime leaves `slack` of them at the end, one more for SAME_LOWER, and shares the rest between both ends.
 */
function sameExtent({ stride, span, autoPad }: AxisAttributes, size: D.Dim, slack: number): PaddedAxis {
  const output = D.ceilDiv(size, stride);
  const needed = D.sub(D.add(D.mul(output, stride), span - stride), size);
  const padded = padEvenly(D.max(needed, 0), autoPad, output);
  const atEnd = slack + Number(autoPad === "SAME_LOWER");
  if (stride - span - atEnd < 2) return padded;
  const skipped = D.floorDiv(D.max(D.sub(-atEnd, needed), 0), 2);
  return { ...padded, before: D.sub(padded.before, skipped) };
}

const tooSmall = (span: number, index: number) => (_: string, has: string) =>
  `the window spans ${span} on axis ${index + 2}, but the input has only ${has} there`;

/** The windows of a convolution. They slide over `sizes`, which are input 0's spatial sizes unless given. */
export function windowOf(
  op: OpContext,
  kernel: readonly number[],
  sizes = imageShape(op, kernel.length).slice(2),
): Window {
  return windowBy(op, kernel, (axis, index) => {
    const { stride, span, before, after } = axis;
    if (padsToSame(op)) return sameExtent(axis, sizes[index], 1);
    op.atMost(span - before - after, sizes[index], tooSmall(span, index));
    return { before, after, output: D.floorDiv(D.add(sizes[index], before + after - span + stride), stride) };
  });
}

/**
 * A pool's window may be larger than its padded input. onnxruntime counts the windows with a division that rounds
 * towards zero, so a window that is too large by less than a stride is still taken once, and cut to the input.
 */
function poolExtent(
  op: OpContext,
  { stride, span, before, after }: AxisAttributes,
  size: D.Dim,
  index: number,
): PaddedAxis {
  const roundsUp = op.flag("ceil_mode");
  // Rounding up makes no window that would start in the end padding.
  const reach = roundsUp ? Math.min(after + stride - 1, span - 1) : after;
  const least = span - before - reach;
  const output = D.floorDiv(D.add(size, stride - least), stride);
  const complaint = tooSmall(span, index);
  const tolerated = Math.max(least - (roundsUp ? stride : 2 * stride - 1), Math.min(least, 1));
  op.atMost(tolerated, size, complaint);
  if (tolerated === least || op.assumeAtMost(least, size, complaint)) return { before, after, output };
  if (D.knownAtMost(size, least - 1)) op.lapse(complaint("", D.format(size)));
  if (roundsUp || stride === 1) return { before, after, output };
  const fewest = least <= stride ? 1 : D.clamp(D.add(size, stride - least), 0, 1);
  return { before, after, output: D.max(output, fewest) };
}

export function poolWindowOf(op: OpContext): Window {
  const kernel = op.ints("kernel_shape");
  const sizes = imageShape(op, kernel.length).slice(2);
  if (autoPadOf(op) !== "NOTSET" && op.ints("pads", []).some((pad) => pad !== 0)) {
    op.lapse("it has both pads and auto_pad, and pads is ignored");
  }
  return windowBy(op, kernel, (axis, index) =>
    padsToSame(op) ? sameExtent(axis, sizes[index], 0) : poolExtent(op, axis, sizes[index], index),
  );
}

/**
 * The windows of a transposed op: there is one for each position of the input, and their taps lie in the output.
 * The output may reach beyond the windows at either end.
 */
export function transposedWindowOf(op: OpContext, kernel: readonly number[], target?: readonly D.Dim[]): Window {
  const extra = paddingOf(op, "output_padding", kernel.length);
  const sizes = imageShape(op, kernel.length).slice(2);
  return windowBy(op, kernel, ({ stride, span, before, after, autoPad }, index) => {
    const reach = span + extra[index];
    const full = D.add(D.mul(D.sub(sizes[index], 1), stride), reach);
    if (target) return padEvenly(D.max(D.sub(full, target[index]), 0), autoPad, op.size(target[index]));
    if (!padsToSame(op)) return { before, after, output: op.size(D.sub(full, before + after)) };
    if (reach < stride) {
      op.lapse(`its stride of ${stride} is beyond its kernel, so ${autoPad} gives less than input × stride outputs`);
    }
    const total = Math.max(reach - stride, 0);
    return padEvenly(total, autoPad, op.size(D.sub(full, total)));
  });
}

/** How spatial axis `index` passes through the windows. */
function windowPassage(window: Window, index: number, isTransposed: boolean): Passage {
  const [taps, stride, dilation] = [window.kernel[index], window.strides[index], window.dilations[index]];
  const [before, after] = [window.padsBefore[index], window.padsAfter[index]];
  const isPointwise = !isTransposed && taps === 1 && stride === 1 && before === 0 && after === 0;
  return isPointwise ? EACH : { kind: "window", taps, stride, dilation, before, after, isTransposed };
}

/** The map from input 0 to output 0 of a convolution or a pool. */
export function windowAxes(window: Window, channels: Passage, isTransposed = false): AxisMap {
  const axes = range(window.kernel.length + 2);
  const passages = [EACH, channels, ...window.kernel.map((_, index) => windowPassage(window, index, isTransposed))];
  return labelled([axes], [axes], { passage: (axis) => passages[Number(axis)] });
}

/** Writes where each tap of a window lies in a row-major plane, or -1 for one in the padding. */
export type FindTaps = (position: number, taps: Int32Array) => void;

/** For a grid of `counts` windows, numbered in row-major order, over a plane of `sizes`. */
export function tapFinder(window: Window, counts: readonly number[], sizes: readonly number[]): FindTaps {
  const { kernel, strides, dilations } = window;
  const before = concrete(window.padsBefore);
  return (position, taps) => {
    taps[0] = 0;
    // Each axis repeats the taps of the axes after it. The first copy is written last, as it is also the source.
    for (let axis = kernel.length - 1, rest = position, found = 1, step = 1; axis >= 0; axis--) {
      const start = (rest % counts[axis]) * strides[axis] - before[axis];
      for (let tap = kernel[axis] - 1; tap >= 0; tap--) {
        const at = start + tap * dilations[axis];
        const inside = at >= 0 && at < sizes[axis];
        for (let i = 0; i < found; i++) taps[tap * found + i] = inside && taps[i] >= 0 ? taps[i] + at * step : -1;
      }
      rest = Math.floor(rest / counts[axis]);
      found *= kernel[axis];
      step *= sizes[axis];
    }
  };
}
