/**
 * Rounding errors e of a layer's weights move its result by Σ e·x. The mean of the inputs x turns that into a bias, which
 * no pooling averages away. So weights are rounded one after another, and each makes up for the bias so far.
 */
import { range, sizeOf } from "../tensor/shape.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** How the weights of one output channel make up for each other's errors. Each list has an entry for each term. */
export interface Compensation {
  /** The order in which to round the terms. Those with great means come first, as later ones must make up for them. */
  readonly order: readonly number[];
  readonly means: Float64Array;
  /** A weight is moved by -gain × the bias so far, and then rounded. */
  readonly gains: Float64Array;
}

/** The samples may be few, so inputs are taken to vary by at least this share of their mean square. */
const LEAST_VARIANCE = 0.25;

export class InputMeans {
  private readonly sums: Float64Array;
  private squares = 0;
  private count = 0;

  constructor(terms: number) {
    this.sums = new Float64Array(terms);
  }

  /** The terms lie along `axis`, which may count from the end. */
  add(input: Tensor, axis: number): void {
    const { sums } = this;
    const values = input.numbers();
    const run = sizeOf(input.shape.slice(axis).slice(1));
    let squares = 0;
    for (let i = 0; i < values.length; ) {
      for (let term = 0; term < sums.length; term++) {
        for (const end = i + run; i < end; i++) {
          sums[term] += values[i];
          squares += values[i] * values[i];
        }
      }
    }
    this.squares += squares;
    this.count += values.length / sums.length;
  }

  /** Without finite samples, it leaves each weight to be rounded to the nearest. */
  compensation(): Compensation {
    const { sums, squares, count } = this;
    const isKnown = squares > 0 && Number.isFinite(squares);
    const means = sums.map((sum) => (isKnown ? sum / count : 0));
    const order = range(means.length).sort((a, b) => Math.abs(means[b]) - Math.abs(means[a]));
    const gains = new Float64Array(means.length);
    if (!isKnown) return { order, means, gains };
    const meanSquare = squares / count / means.length;
    const ofMeans = means.reduce((total, mean) => total + mean * mean, 0) / means.length;
    // This minimises variance × Σ e² + (Σ e × mean)² over the terms that are not yet rounded.
    let rest = Math.max(meanSquare - ofMeans, LEAST_VARIANCE * meanSquare);
    for (const term of order.toReversed()) {
      rest += means[term] ** 2;
      gains[term] = means[term] / rest;
    }
    return { order, means, gains };
  }
}
