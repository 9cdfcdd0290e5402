/**
 * Rounding errors e of a layer's weights move its result by Σ e·x. The mean of the inputs x turns that into a bias, which
 * no pooling averages away. So the weights of a channel are rounded in turn, and each makes up for the bias so far.
 */
import { channelCount, type Filter } from "../../passes/fold/filters.ts";
import { isOp } from "../graph/op.ts";
import { range, sizeOf } from "../tensor/shape.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Site } from "./form.ts";
import { readNode } from "./weights.ts";

/** The samples may be few, so inputs are taken to vary by at least this share of their mean square. */
const LEAST_VARIANCE = 0.25;

/** So many channels are rounded side by side, which suits the cache in either layout. */
const BLOCK = 64;

/** The axis of a layer's first input along which it sums. It may count from the end. */
export function summedAxisOf(site: Site): number {
  if (isOp(site.node.op, "Conv")) return 1;
  return isOp(site.node.op, "Gemm") && readNode(site)?.flag("transA") ? 0 : -1;
}

/** How the weights of one output channel make up for each other's errors. Each list has an entry for each term. */
interface Compensation {
  /** Terms with great means come first, as later ones must make up for them. */
  readonly order: readonly number[];
  readonly means: Float64Array;
  /** A weight is moved by -gain × the bias so far, and then rounded. */
  readonly gains: Float64Array;
}

/** The mean of each input channel of a layer, over all that it has been shown. */
export class InputMeans {
  private readonly sums: Float64Array;
  private readonly squares: Float64Array;
  private count = 0;

  constructor(channels: number) {
    this.sums = new Float64Array(channels);
    this.squares = new Float64Array(channels);
  }

  add(input: Tensor, axis: number): void {
    const { sums, squares } = this;
    const values = input.numbers();
    const run = sizeOf(input.shape.slice(axis).slice(1));
    for (let i = 0; i < values.length; ) {
      for (let channel = 0; channel < sums.length; channel++) {
        for (const end = i + run; i < end; i++) {
          sums[channel] += values[i];
          squares[channel] += values[i] * values[i];
        }
      }
    }
    this.count += values.length / sums.length;
  }

  /** For a sum over some of the channels, each with `taps` terms. Without finite samples, no weight is moved. */
  compensation(first: number, channels: number, taps: number): Compensation {
    const total = this.squares.subarray(first, first + channels).reduce((a, b) => a + b, 0);
    const meanSquare = total / this.count / channels;
    const means = new Float64Array(channels * taps);
    const gains = new Float64Array(means.length);
    const order = range(means.length);
    if (!(meanSquare > 0 && Number.isFinite(meanSquare))) return { order, means, gains };
    for (const term of order) means[term] = this.sums[first + Math.floor(term / taps)] / this.count;
    order.sort((a, b) => Math.abs(means[b]) - Math.abs(means[a]));
    const variance = meanSquare - means.reduce((sum, mean) => sum + mean * mean, 0) / means.length;
    // These gains minimise variance × Σ e² + (Σ e × mean)² over the terms that are not yet rounded.
    let rest = Math.max(variance, LEAST_VARIANCE * meanSquare);
    for (const term of order.toReversed()) {
      rest += means[term] ** 2;
      gains[term] = means[term] / rest;
    }
    return { order, means, gains };
  }
}

/** Stores the number nearest to `wanted` as element `at` of the new weight, and returns the value that it stands for. */
export type Rounder = (wanted: number, at: number, channel: number, term: number) => number;

/** Has each element of a matrix or of a Conv's filter rounded, except for zeros, which are to stay zeros. */
export function roundBalanced(filter: Filter, inputs: InputMeans, round: Rounder): void {
  const { weight, groups, rows } = filter;
  const values = weight.tensor().numbers();
  const channels = channelCount(filter, "output");
  const terms = weight.size / channels;
  const inputsPerGroup = channelCount(filter, "input") / groups;
  const termStride = rows === "input" ? channels : 1;
  const channelStride = rows === "input" ? 1 : terms;
  const biases = new Float64Array(channels);
  for (let group = 0; group < groups; group++) {
    const { order, means, gains } = inputs.compensation(group * inputsPerGroup, inputsPerGroup, terms / inputsPerGroup);
    const groupEnd = ((group + 1) * channels) / groups;
    for (let first = (group * channels) / groups; first < groupEnd; first += BLOCK) {
      const end = Math.min(first + BLOCK, groupEnd);
      for (const term of order) {
        for (let channel = first; channel < end; channel++) {
          const at = term * termStride + channel * channelStride;
          const exact = values[at];
          if (exact === 0) continue;
          const rounded = round(exact - gains[term] * biases[channel], at, channel, term);
          if (Number.isFinite(exact)) biases[channel] += (rounded - exact) * means[term];
        }
      }
    }
  }
}
