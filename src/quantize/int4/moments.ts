/**
 * What the samples say about a product's input x, and what follows for rounding its weights.
 *
 * Errors e in a column of weights change the result by x·e, whose mean square is eᵀHe, where H is the mean of xxᵀ. All of
 * H would take memory for each pair of channels. So only the pairs within each span of neighbouring channels are kept.
 */
import type { Tensor } from "../../tensor/tensor.ts";

export const SPAN = 64;

/** The rows of the input that are summed at a time. */
const BATCH = 64;

/** Where the pair of a channel and one that is not after it in its span lies. `other` counts from the span's start. */
export const pairAt = (channel: number, other: number): number => channel * SPAN + other;

/** Sums of products of an input's channels, over all the rows that it has had. */
export class Moments {
  rows = 0;
  readonly sums: Float32Array;

  constructor(readonly channels: number) {
    this.sums = new Float32Array(channels * SPAN);
  }

  /** Adds a value of the input, whose last axis holds the channels. */
  add(input: Tensor): void {
    const { channels, sums } = this;
    const values = input.numbers();
    const rows = input.size / channels;
    const batch = new Float64Array(SPAN * BATCH);
    for (let firstRow = 0; firstRow < rows; firstRow += BATCH) {
      const count = Math.min(BATCH, rows - firstRow);
      for (let channel = 0; channel < channels; channel++) {
        const place = channel % SPAN;
        const own = place * BATCH;
        for (let row = 0; row < count; row++) batch[own + row] = values[(firstRow + row) * channels + channel];
        for (let other = 0; other <= place; other++) {
          let sum = 0;
          for (let row = 0; row < count; row++) sum += batch[own + row] * batch[other * BATCH + row];
          sums[pairAt(channel, other)] += sum;
        }
      }
    }
    this.rows += rows;
  }
}

/** How to round a column of weights so that eᵀHe is small. */
export interface Weighting {
  /** For each channel, how much an error in its weight counts. */
  readonly importance: Float64Array;
  /** At `pairAt`, how much of an earlier channel's error is added to a channel's weight before that is rounded. */
  readonly feedback?: Float64Array;
}

/** Each channel is taken to have had this many more rows of noise, so that a few rows decide little. */
const ROWS_OF_NOISE = 16;

/**
 * The weighting for a matrix that multiplies these inputs. `floor` is what each channel counts for at the least, as a
 * share of the mean. With no usable moments all channels count alike.
 */
export function weightingOf(channels: number, inputs: readonly Moments[], floor: number): Weighting {
  const importance = new Float64Array(channels).fill(1);
  if (inputs.length === 0) return { importance };
  const pairs = new Float64Array(channels * SPAN);
  for (const { sums } of inputs) for (let i = 0; i < pairs.length; i++) pairs[i] += sums[i];
  const diagonalAt = (channel: number) => pairAt(channel, channel % SPAN);
  const mean = importance.reduce((sum, _, channel) => sum + pairs[diagonalAt(channel)], 0) / channels;
  if (!(mean > 0 && Number.isFinite(mean))) return { importance };

  const rows = inputs.reduce((sum, moments) => sum + moments.rows, 0);
  for (let channel = 0; channel < channels; channel++) {
    const at = diagonalAt(channel);
    pairs[at] += pairs[at] * (ROWS_OF_NOISE / rows) + mean * (floor + 1 / rows);
    importance[channel] = pairs[at] / mean;
  }
  for (let first = 0; first < channels; first += SPAN) factorise(pairs, first, Math.min(SPAN, channels - first));
  return { importance, feedback: pairs };
}

/**
 * Turns a span of H into L, where H = LᵀDL, L is lower triangular with ones on its diagonal, and D is diagonal. Then
 * eᵀHe = Σᵢ Dᵢ (eᵢ + Σⱼ Lᵢⱼ eⱼ)² over j < i, and rounding the weights in order can keep each term small. That is the
 * method of GPTQ.
 */
function factorise(pairs: Float64Array, first: number, count: number): void {
  for (let last = count - 1; last > 0; last--) {
    const row = pairAt(first + last, 0);
    for (let i = last - 1; i >= 0; i--) {
      const share = pairs[row + i] / pairs[row + last];
      for (let j = 0; j <= i; j++) pairs[pairAt(first + i, j)] -= share * pairs[row + j];
      pairs[row + i] = share;
    }
  }
}
