/** Chooses the 256 values to which an activation is rounded. */
import { MAX_SCALE } from "../../../passes/runtime/quantisers.ts";
import { range } from "../../tensor/shape.ts";
import type { Bin, Bounds, Statistics } from "./statistics.ts";

/** A uint8 `q` stands for (q - zero) × scale. */
export interface Grid {
  readonly scale: number;
  readonly zero: number;
}

export const STEPS = 255;

/** No value lies between a magnitude and this multiple of it, where a mask or an outlier stands apart from the rest. */
const GAP = 32;
/** Masks are at least this large, and may be most of a tensor. Outliers are no more than this share of it. */
const LEAST_MASK = 999;
const MAX_OUTLIERS = 0.01;
/** The share of the values that must lie below a mask. */
const LEAST_UNMASKED = 0.01;

/** Whether a range that reached the largest values would leave too few steps for the others. */
function hasGap(bins: readonly Bin[]): boolean {
  const total = bins.reduce((sum, { count }) => sum + count, 0);
  let below = 0;
  return bins.slice(1).some(({ value }, i) => {
    below += bins[i].count;
    if (Math.abs(value) < GAP * Math.abs(bins[i].value)) return false;
    return below >= total * (Math.abs(value) >= LEAST_MASK ? LEAST_UNMASKED : 1 - MAX_OUTLIERS);
  });
}

/** The ends that are tried on each side of zero shrink by an eighth of an octave each. */
const CANDIDATES = 24;

/** The ends that a range may have on one side, each with the squared error of the values that it cuts off. */
function endsTowards(extreme: number, bins: readonly Bin[]): { end: number; error: number }[] {
  return range(extreme === 0 ? 1 : CANDIDATES).map((k) => {
    const end = extreme * 2 ** (-k / 8);
    let error = 0;
    for (let i = bins.length - 1; k > 0 && i >= 0 && Math.abs(bins[i].value) > Math.abs(end); i--) {
      if (bins[i].value * end > 0) error += bins[i].count * (bins[i].value - end) ** 2;
    }
    return { end, error };
  });
}

/** Rounding errors are independent, and partly cancel in a sum. Those of clipping all point one way, so they count more. */
const CLIPPING_COST = 4;

/** The range with the least squared error, from rounding and from clipping together. */
function bestRange(statistics: Statistics, bins: readonly Bin[]): [low: number, high: number] {
  const total = bins.reduce((sum, { count }) => sum + count, 0);
  const highs = endsTowards(statistics.high, bins);
  let best: [number, number] = [statistics.low, statistics.high];
  let least = Infinity;
  for (const low of endsTowards(statistics.low, bins)) {
    for (const high of highs) {
      const error = (total * ((high.end - low.end) / STEPS) ** 2) / 12 + CLIPPING_COST * (low.error + high.error);
      if (error >= least) continue;
      least = error;
      best = [low.end, high.end];
    }
  }
  return best;
}

/**
 * How far beyond the samples' values those of other inputs are taken to reach. It falls towards 1 as the samples grow.
 * Too much of it costs a decibel or two, and too little can cost ten.
 */
const headroom = ({ uncertainty, count }: Statistics, sampleCount: number) =>
  1 + 0.2 / sampleCount + 0.5 * uncertainty + 1 / Math.sqrt(count);

/** Undefined where bytes cannot hold the tensor: it has a mask or outliers, or was only seen as zeros. */
export function gridFor(statistics: Statistics, bounds: Bounds, sampleCount: number): Grid | undefined {
  const bins = statistics.histogram();
  if (!statistics.isFinite || hasGap(bins)) return undefined;
  const [least, greatest] = bestRange(statistics, bins).map((end) => end * headroom(statistics, sampleCount));
  const low = Math.max(
    least,
    bounds.low.reduce((a, b) => Math.min(a, b), 0),
  );
  const high = Math.min(
    greatest,
    bounds.high.reduce((a, b) => Math.max(a, b), 0),
  );
  // onnxruntime drops a Clip only if the grid lies within its limits, so the scale must not round up.
  const scale = Math.fround(((high - low) / STEPS) * (1 - 2 ** -23));
  return scale >= 1 / MAX_SCALE && scale <= MAX_SCALE ? { scale, zero: Math.round(-low / scale) || 0 } : undefined;
}
