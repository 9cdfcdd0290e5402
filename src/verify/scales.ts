/** The magnitude against which the error of each element of a float tensor is judged. */
import type { Shape } from "../tensor/shape.ts";

/**
 * How many times its own magnitude the scale of a slice may be. A slice of one element is often small by chance, as one
 * logit among many is. A slice of five hardly ever is.
 */
const headroomFor = (elements: number) => Math.max(1, 128 / elements ** 3);

/** The largest magnitude, unless that dwarfs most of the others, as the -1e9 of a mask does. */
function magnitudeOf(data: ArrayLike<number>): number {
  const step = Math.ceil(data.length / 4096) | 1;
  const sample = Array.from({ length: Math.ceil(data.length / step) }, (_, i) => Math.abs(data[i * step]));
  const sorted = sample.filter((x) => x > 0 && Number.isFinite(x)).sort((a, b) => a - b);
  return sorted.length > 0 ? Math.min(sorted[sorted.length - 1], 100 * sorted[sorted.length >> 2]) : 0;
}

/** For each index of an axis, the largest finite magnitude in the slice at that index. A slice of zeros counts as 1. */
function sliceMagnitudes(data: ArrayLike<number>, extent: number, stride: number): Float64Array {
  const largest = new Float64Array(extent);
  for (let start = 0, index = 0; start < data.length; start += stride, index = (index + 1) % extent) {
    for (let at = start; at < start + stride; at++) {
      const magnitude = Math.abs(data[at]);
      if (magnitude > largest[index] && magnitude !== Number.POSITIVE_INFINITY) largest[index] = magnitude;
    }
  }
  return largest.map((magnitude) => magnitude || 1);
}

/**
 * A model does not say which axis holds its channels, so every axis is taken as one that might. An element's scale is
 * that of the smallest slice through it: a score is judged among the scores, whatever the coordinates beside it.
 */
export function scalesOf(data: ArrayLike<number>, shape: Shape): Float64Array {
  const scales = new Float64Array(data.length).fill(magnitudeOf(data));
  let stride = data.length;
  for (const extent of shape) {
    stride /= extent;
    if (extent === 1) continue;
    const headroom = headroomFor(data.length / extent);
    const magnitudes = sliceMagnitudes(data, extent, stride);
    for (let start = 0, index = 0; start < data.length; start += stride, index = (index + 1) % extent) {
      const scale = headroom * magnitudes[index];
      for (let at = start; at < start + stride; at++) if (scale < scales[at]) scales[at] = scale;
    }
  }
  return scales;
}
