/** Resize. Along time, each frame of the result is a blend of a few input frames, in a pattern that repeats. */
import * as D from "../../../dims/index.ts";
import { gcd } from "../../../dims/integers.ts";
import type { OutletId } from "../../../graph/ids.ts";
import { resizeOf } from "../../../ops/resample/resize.ts";
import { axisTable, type Resize } from "../../../ops/resample/tables.ts";
import { isFloat } from "../../../tensor/dtype.ts";
import { range } from "../../../tensor/shape.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import { marginDelay, readFrames, type Signal, withMargins } from "../signal.ts";
import type { Result, Site, StreamOp } from "../site.ts";
import { refuse } from "../timeline.ts";
import { aligned, framewise, soleSignal } from "./frames.ts";

interface Tap {
  readonly frame: number;
  readonly weight: number;
}

/** `up` frames of the result for every `down` of the input, in lowest terms. */
interface Ratio {
  readonly up: number;
  readonly down: number;
}

/** The taps of any frame of the result, as if the signal had no ends. None has the weight 0. */
function patternOf(resize: Resize, axis: number, { up, down }: Ratio): (frame: number) => Tap[] {
  // No filter is as wide as this many periods, so the one in the middle is clear of both ends.
  const middle = 4;
  const periods = 2 * middle + 1;
  const { taps, indices, weights } = axisTable(resize, {
    axis,
    size: periods * down,
    length: periods * up,
    scale: up / down,
  });
  return (frame) => {
    const period = Math.floor(frame / up) - middle;
    const row = (frame - period * up) * taps;
    const all = range(taps).map((tap) => ({ frame: indices[row + tap] + period * down, weight: weights[row + tap] }));
    return all.filter(({ weight }) => weight !== 0);
  };
}

/** Refuses a Resize whose pattern would not repeat, and notes the lengths at which it does. */
function requireSteadyPattern({ op, step, extent }: Site, resize: Resize, signal: Signal, { up, down }: Ratio): void {
  const { transform, mode, scales } = resize;
  const { length } = extent();
  if (transform === "align_corners" || transform === "tf_crop_and_resize") {
    refuse(`with ${transform}, where each frame is sampled depends on the length of the whole signal`);
  }
  if (mode !== "nearest" && !isFloat(op.dtype(0))) refuse("tgc interpolates only floats along time");
  if (resize.excludeOutside && (mode === "cubic" || resize.antialias)) refuse("tgc cannot stream exclude_outside");
  if (mode === "nearest" && Math.fround(up / down) !== up / down) {
    refuse(
      `at a scale of ${up}/${down}, rounding decides which frame is the nearest, and does so in no steady pattern`,
    );
  }
  if (!scales || transform === "half_pixel_symmetric") {
    const slack = step.timeline.fixed(D.sub(D.mul(signal.length, up), D.mul(length, down)));
    if (slack !== 0) refuse("its scale depends on the length of the whole signal");
  }
  if (transform === "pytorch_half_pixel") step.timeline.require({ relation: "atMost", left: 2, right: length });
}

function resampled(site: Site, resize: Resize, given: Signal): Result {
  const { step } = site;
  const { axis, shape } = site.extent();
  const frames = shape[axis];
  const common = gcd(frames, given.frames);
  const ratio = { up: frames / common, down: given.frames / common };
  requireSteadyPattern(site, resize, given, ratio);
  const tapsOf = patternOf(resize, axis, ratio);
  // A frame that falls on an input frame has only that tap, so its neighbour may reach further.
  const reachOf = (...pair: number[]) => pair.flatMap(tapsOf).map((tap) => tap.frame);
  const firstTap = (frame: number) => reachOf(frame, frame + 1).reduce((a, b) => Math.min(a, b));
  const lastTap = (frame: number) => reachOf(frame - 1, frame).reduce((a, b) => Math.max(a, b));
  const overhangs = range(ratio.down).map((size) => lastTap(Math.floor((size * ratio.up) / ratio.down) - 1) + 1 - size);
  const before = Math.max(-firstTap(0), 0);
  const after = overhangs.reduce((most, overhang) => Math.max(most, overhang), 0);
  const signal = withMargins(step, given, "edge", before, after);
  // The first frame of the result that has to wait for the first chunk.
  const arrived = -signal.delay - before;
  let waiting = (Math.floor(arrived / ratio.down) - 4) * ratio.up;
  while (lastTap(waiting) < arrived) waiting++;
  const delay = Math.max(0 - waiting, marginDelay(signal, frames), site.earliest);
  const rows = range(frames).map((offset) => tapsOf(offset - delay));
  const first = firstTap(-delay);
  const run = readFrames(step, signal, -first - before, lastTap(frames - 1 - delay) + 1 - first);
  const width = rows.reduce((most, { length }) => Math.max(most, length), 0);
  const terms = range(width).map((tap) => {
    const picked = step.op("Gather", [run, rows.map((row) => (row[tap] ?? row[0]).frame - first)], { axis });
    if (width === 1) return picked;
    const weights = rows.map((row) => row[tap]?.weight ?? 0);
    const factors = step.graph.constant(Tensor.from(weights, undefined, step.dtype(run)));
    return step.op("Mul", [picked, step.along(factors, picked, axis)]);
  });
  return { tensor: terms.reduce((sum, term) => step.op("Add", [sum, term])), delay };
}

/** The node itself, on all axes but time. */
function resizeOtherAxes(site: Site, { scales, region }: Resize, { tensor, axis }: Signal): OutletId {
  const { node, step } = site;
  const input = step.shape(tensor);
  const sizes = site.extent().shape.with(axis, input[axis]);
  const factors = scales?.with(axis, 1);
  if (!region && (factors ? factors.every((factor) => factor === 1) : D.sameDims(input, sizes))) return tensor;
  const constant = (values: readonly number[], dtype: "float32" | "int64") =>
    step.graph.constant(Tensor.from(values, undefined, dtype));
  const roi = region && constant([...region.map(([start]) => start), ...region.map(([, end]) => end)], "float32");
  const target = factors ? [constant(factors, "float32")] : [undefined, constant(sizes, "int64")];
  const attributes = new Map(node.op.attributes);
  attributes.delete("axes");
  return site.copy([tensor, roi, ...target], { ...node.op, attributes })[0];
}

export const resize: StreamOp = (site) => {
  const settings = resizeOf(site.op);
  if (site.path?.passage.kind === "each") {
    const [signal] = aligned(site, [site.signal(0)]);
    return [framewise(signal, resizeOtherAxes(site, settings, signal))];
  }
  const signal = soleSignal(site);
  const tensor = resizeOtherAxes(site, settings, signal);
  return [resampled(site, settings, { ...signal, tensor, fill: undefined })];
};
