/** A window that slides over a channels-last image, a vector of channels at a time. */
import * as D from "../../dims/index.ts";
import { range, sizeOf } from "../../tensor/shape.ts";
import type { View } from "../contract.ts";
import type { Builder } from "../ir/builder.ts";
import { lift, type Value } from "../ir/value.ts";
import { type Axis, advance, blockOf, itemsPerTask, unravel } from "./axes.ts";
import { forEachVector, type Lanes, type Stream, streamsAlong } from "./lanes.ts";
import { Pointer } from "./pointer.ts";

/** Each list has an entry for each spatial axis. Tap t of output o is input o * stride - padBefore + t * dilation. */
export interface Sliding {
  readonly window: readonly number[];
  readonly strides: readonly number[];
  readonly dilations: readonly number[];
  /** Never negative. */
  readonly padsBefore: readonly D.Dim[];
}

/** Where a window lies along one axis: its first tap's place, and the taps in [from, to) that are inside the input. */
export interface Span {
  readonly origin: Value;
  readonly from: Value;
  readonly to: Value;
}

/** One vector of channels at one output position. */
export interface Window {
  readonly lanes: Lanes;
  /** The output, and the views that go with it. */
  readonly streams: readonly Stream[];
  /** Visits the taps that are inside the input. `tap` is a row-major position in the window. */
  forEachTap(body: (element: Value, tap: Value) => void): void;
}

const MAX_UNROLLED_TAPS = 32;

/** How many taps from `origin` lie before `limit`. */
export const tapsBefore = (limit: Value, origin: Value, { window, dilations }: Sliding, axis: number): Value =>
  limit
    .sub(origin)
    .max(0)
    .add(dilations[axis] - 1)
    .div(dilations[axis])
    .min(window[axis]);

/**
 * `input` has contiguous channels. `results` are the output and views of its shape. `atPosition` runs once for each
 * output position, and what it returns for each vector of channels there. Gives the number of tasks.
 */
export function slideWindow(
  k: Builder,
  input: View,
  results: readonly View[],
  sliding: Sliding,
  atPosition: (spans: readonly Span[]) => (window: Window) => void,
): D.Dim {
  const { window, strides, dilations, padsBefore } = sliding;
  const [batch, channels, ...extents] = results[0].shape;
  const last = extents.length - 1;
  const axisOf = (axis: number): Axis => ({
    extent: results[0].shape[axis],
    strides: results.map((view) => view.strides[axis]),
  });
  const inputStep = (axis: number) => k.size(input.strides[axis + 2]);
  const width = itemsPerTask(channels);
  const grid = [batch, ...extents.with(last, D.ceilDiv(extents[last], width))];

  function spanOf(position: Value, axis: number): Span {
    const origin = k.let(position.mul(strides[axis]).sub(k.size(padsBefore[axis])));
    const from = padsBefore[axis] === 0 ? lift(0) : k.let(tapsBefore(lift(0), origin, sliding, axis));
    return { origin, from, to: k.let(tapsBefore(k.size(input.shape[axis + 2]), origin, sliding, axis)) };
  }

  const [image, ...index] = unravel(k, k.task, grid);
  const outerSpans = index.slice(0, last).map(spanOf);
  const inputImage = Pointer.to(k, "read", input).plus(image.mul(k.size(input.strides[0])));
  const origins = results.map((view, i) => Pointer.to(k, i === 0 ? "write" : "read", view));
  const resultImages = advance(k, origins, axisOf(0), image);
  const resultRows = range(last).reduce((at, axis) => advance(k, at, axisOf(axis + 2), index[axis]), resultImages);
  const [start, count] = blockOf(k, extents[last], width, index[last]);

  k.for(start, start.add(count), 1, (x) => {
    const spans = [...outerSpans, spanOf(x, last)];
    // Starts at the first tap inside the input, because a place in the padding may be no valid address.
    const toFirstTap = ({ origin, from }: Span, axis: number) =>
      origin.add(from.mul(dilations[axis])).mul(inputStep(axis));
    const corner = spans
      .map(toFirstTap)
      .reduce((at, distance) => at.plus(distance), inputImage)
      .pin(k);
    const streams = streamsAlong(k, advance(k, resultRows, axisOf(last + 2), x), axisOf(1));
    const atVector = atPosition(spans);

    const sweep = (unrolled: boolean) =>
      forEachVector(k, channels, k.size(channels), (lanes) => {
        const forEachTap: Window["forEachTap"] = (body) => {
          const visit = (axis: number, at: Pointer, tap: Value): void => {
            if (axis > last) {
              body(at.load("vf32"), tap);
              return;
            }
            const { from, to } = spans[axis];
            const firstTap = tap.mul(window[axis]).add(unrolled ? 0 : from);
            const stride = inputStep(axis).mul(dilations[axis]);
            const step = (t: Value) => visit(axis + 1, at.plus(t.mul(stride)).pin(k), firstTap.add(t));
            if (unrolled) for (const t of range(window[axis])) step(lift(t));
            else k.for(0, to.sub(from), 1, step);
          };
          visit(0, corner.plus(lanes.start).pin(k), lift(0));
        };
        atVector({ lanes, streams, forEachTap });
      });
    const isWhole = spans.map(({ from, to }, axis) => to.sub(from).eq(window[axis])).reduce((a, b) => a.and(b));
    if (sizeOf(window) > MAX_UNROLLED_TAPS) sweep(false);
    else
      k.if(
        isWhole,
        () => sweep(true),
        () => sweep(false),
      );
  });
  return D.product(grid);
}
