/** Where the windows of a convolution or a pool lie. */
import * as D from "../../dims/index.ts";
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

/** An attribute whose default is also its least value. Some exporters write an empty list for the default. */
function listOf(op: OpContext, name: string, count: number, least: number): readonly number[] {
  const values = op.ints(name, []);
  return values.length === 0 ? new Array<number>(count).fill(least) : checked(op, name, values, count, least);
}

/** What the attributes say, before any size is known. */
function settingsOf(op: OpContext, kernel: readonly number[]) {
  const rank = kernel.length;
  if (rank === 0) op.fail("the kernel needs at least one axis");
  checked(op, "the kernel", kernel, rank, 1);
  const dilations = listOf(op, "dilations", rank, 1);
  const unset = op.string("auto_pad", "") === "";
  return {
    strides: listOf(op, "strides", rank, 1),
    dilations,
    spans: kernel.map((size, axis) => (size - 1) * dilations[axis] + 1),
    pads: listOf(op, "pads", 2 * rank, 0),
    autoPad: unset ? "NOTSET" : op.choice("auto_pad", ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]),
  };
}

interface Extent {
  readonly before: D.Dim;
  readonly after: D.Dim;
  readonly output: D.Dim;
}

/** Shares padding between both ends. SAME_UPPER puts an odd one at the end, and other modes at the start. */
function padEvenly(total: D.Dim, autoPad: string, output: D.Dim): Extent {
  const half = D.floorDiv(total, 2);
  const before = autoPad === "SAME_UPPER" ? half : D.sub(total, half);
  return { before, after: D.sub(total, before), output };
}

const columnsOf = (extents: readonly Extent[]) => ({
  padsBefore: extents.map(({ before }) => before),
  padsAfter: extents.map(({ after }) => after),
  output: extents.map(({ output }) => output),
});

/** The windows that slide over `sizes`, which are input 0's spatial sizes unless given. */
export function windowOf(
  op: OpContext,
  kernel = op.ints("kernel_shape"),
  sizes = imageShape(op, kernel.length).slice(2),
): Window {
  const { strides, dilations, spans, pads, autoPad } = settingsOf(op, kernel);
  const extents = sizes.map((size, axis): Extent => {
    const [stride, span] = [strides[axis], spans[axis]];
    if (autoPad.startsWith("SAME")) {
      const output = D.ceilDiv(size, stride);
      return padEvenly(D.max(D.sub(D.add(D.mul(output, stride), span - stride), size), 0), autoPad, output);
    }
    const [before, after] = autoPad === "VALID" ? [0, 0] : [pads[axis], pads[axis + kernel.length]];
    // Rounding up makes no window that would start in the end padding.
    const reach = op.flag("ceil_mode") ? Math.min(after + stride - 1, span - 1) : after;
    const complaint = (_: string, has: string) =>
      `the window spans ${span} on axis ${axis + 2}, but the input has only ${has} there`;
    op.atMost(span - before - reach, size, complaint);
    return { before, after, output: D.floorDiv(D.add(size, before + reach - span + stride), stride) };
  });
  const columns = columnsOf(extents);
  if (autoPad !== "NOTSET" && pads.some((pad) => pad !== 0)) {
    for (const [index, pad] of [...columns.padsBefore, ...columns.padsAfter].entries()) {
      op.equal(pad, pads[index], (a, b) => `auto_pad ${autoPad} pads by ${a}, but pads says ${b}; give only one`);
    }
  }
  return { kernel, strides, dilations, ...columns };
}

/**
 * The windows of a transposed op: there is one for each position of the input, and their taps lie in the output.
 * The output may reach beyond the last window.
 */
export function transposedWindowOf(op: OpContext, kernel: readonly number[], target?: readonly D.Dim[]): Window {
  const { strides, dilations, spans, pads, autoPad } = settingsOf(op, kernel);
  const extra = listOf(op, "output_padding", kernel.length, 0);
  const sizes = imageShape(op, kernel.length).slice(2);
  const extents = sizes.map((size, axis): Extent => {
    const full = D.add(D.mul(D.sub(size, 1), strides[axis]), spans[axis] + extra[axis]);
    const output = target?.[axis] ?? (autoPad.startsWith("SAME") ? D.mul(size, strides[axis]) : undefined);
    if (output !== undefined) return padEvenly(D.max(D.sub(full, output), 0), autoPad, op.size(output));
    const [before, after] = autoPad === "VALID" ? [0, 0] : [pads[axis], pads[axis + kernel.length]];
    return { before, after, output: op.size(D.sub(full, before + after)) };
  });
  return { kernel, strides, dilations, ...columnsOf(extents) };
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
