/** What calibration keeps of a tensor. Its size does not depend on the number of samples. */
import { at, type Channels } from "../../../passes/fold/affine.ts";
import { range, type Shape, sizeOf } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";

/** For each channel, the values beyond which a tensor's readers give the same results. They may be infinite. */
export interface Bounds {
  readonly low: Channels;
  readonly high: Channels;
}

export const UNBOUNDED: Bounds = { low: [-Infinity], high: [Infinity] };

/**
 * A bin of the histogram holds the floats that agree in their sign, their exponent and five more bits. So the bins need
 * no range in advance, and a huge value leaves the others as well resolved as they were.
 */
const DROPPED_BITS = 18;
const counts = new Uint32Array(2 ** (32 - DROPPED_BITS));
const float = new Float32Array(1);
const bits = new Uint32Array(float.buffer);

function middleOf(bin: number): number {
  bits[0] = (bin + 0.5) * 2 ** DROPPED_BITS;
  return float[0];
}

export interface Bin {
  readonly value: number;
  readonly count: number;
}

export class Statistics {
  /** How many times the tensor was computed. */
  runs = 0;
  /** How many values each channel has had. */
  count = 0;
  /** Of the last run. */
  shape: Shape = [];
  /** By channel. Zero is always within the range, as it is within that of a quantiser. */
  readonly least: Float64Array;
  readonly greatest: Float64Array;
  readonly sums: Float64Array;
  readonly squares: Float64Array;
  /** By channel, the second greatest of the peaks that the halves of the runs have had. */
  private readonly secondPeaks: Float64Array;
  private readonly bins = new Map<number, number>();

  constructor(readonly channels: number) {
    this.least = new Float64Array(channels);
    this.greatest = new Float64Array(channels);
    this.sums = new Float64Array(channels);
    this.squares = new Float64Array(channels);
    this.secondPeaks = new Float64Array(channels);
  }

  /** One run's tensor, cut to the bounds. Without an axis, it is one channel. */
  static of(tensor: Tensor, axis: number | undefined, bounds: Bounds): Statistics {
    const channels = axis === undefined ? 1 : tensor.shape[tensor.rank + axis];
    const run = axis === undefined ? tensor.size : sizeOf(tensor.shape.slice(tensor.rank + axis + 1));
    const count = tensor.size / channels;
    const made = Object.assign(new Statistics(channels), { runs: 1, count, shape: tensor.shape });
    const { least, greatest, sums, squares } = made;
    const halves = [new Float64Array(channels), new Float64Array(channels)];
    const values = tensor.numbers();
    for (let i = 0, position = 0; i < values.length; position += run) {
      for (let channel = 0; channel < channels; channel++) {
        const low = at(bounds.low, channel);
        const high = at(bounds.high, channel);
        for (let k = position; k < position + run; k++, i++) {
          const value = Math.max(low, Math.min(values[i], high));
          if (value === 0) continue;
          if (value < least[channel]) least[channel] = value;
          if (value > greatest[channel]) greatest[channel] = value;
          const peaks = halves[2 * k < count ? 0 : 1];
          if (Math.abs(value) > peaks[channel]) peaks[channel] = Math.abs(value);
          sums[channel] += value;
          squares[channel] += value * value;
          float[0] = value;
          counts[bits[0] >>> DROPPED_BITS]++;
        }
      }
    }
    made.secondPeaks.set(halves[0].map((peak, channel) => Math.min(peak, halves[1][channel])));
    for (let bin = 0; bin < counts.length; bin++) if (counts[bin] > 0) made.bins.set(bin, counts[bin]);
    counts.fill(0);
    return made;
  }

  private peakOf(channel: number): number {
    return Math.max(-this.least[channel], this.greatest[channel]);
  }

  /**
   * By what share a channel's peak would fall, on average, without the half of a run that holds it. It is near 0 where
   * the samples have shown the channels' ranges, and near 1 where another input may well exceed them.
   */
  get uncertainty(): number {
    const live = range(this.channels).filter((channel) => this.peakOf(channel) > 0);
    return 1 - live.reduce((sum, channel) => sum + this.secondPeaks[channel] / this.peakOf(channel) / live.length, 0);
  }

  get low(): number {
    return this.least.reduce((a, b) => Math.min(a, b));
  }

  get high(): number {
    return this.greatest.reduce((a, b) => Math.max(a, b));
  }

  get peak(): number {
    return Math.max(-this.low, this.high);
  }

  /** Whether no value was infinite or NaN. */
  get isFinite(): boolean {
    return this.squares.every(Number.isFinite);
  }

  /** The values other than 0, by rising magnitude. */
  histogram(): Bin[] {
    const bins = Array.from(this.bins, ([bin, count]) => ({ value: middleOf(bin), count }));
    return bins.sort((a, b) => Math.abs(a.value) - Math.abs(b.value) || a.value - b.value);
  }

  add(other: Statistics): this {
    this.runs += other.runs;
    this.count += other.count;
    this.shape = other.shape;
    for (let channel = 0; channel < this.channels; channel++) {
      const lesser = Math.min(this.peakOf(channel), other.peakOf(channel));
      this.secondPeaks[channel] = Math.max(lesser, this.secondPeaks[channel], other.secondPeaks[channel]);
      this.least[channel] = Math.min(this.least[channel], other.least[channel]);
      this.greatest[channel] = Math.max(this.greatest[channel], other.greatest[channel]);
      this.sums[channel] += other.sums[channel];
      this.squares[channel] += other.squares[channel];
    }
    for (const [bin, count] of other.bins) this.bins.set(bin, (this.bins.get(bin) ?? 0) + count);
    return this;
  }
}

/** Runs are outliers if they are this rare, or one of at least three, and all others peak this many octaves lower. */
const OUTLYING_SHARE = 0.1;
const OUTLYING_OCTAVES = 3;

/** Gathers a tensor's statistics apart for each octave of its peak, so that outlying runs can be left out afterwards. */
export class Recorder {
  private readonly byOctave = new Map<number, Statistics>();

  constructor(
    readonly axis: number | undefined,
    readonly bounds: Bounds,
  ) {}

  record(tensor: Tensor): void {
    if (tensor.size === 0) return;
    const run = Statistics.of(tensor, this.axis, this.bounds);
    const octave = run.isFinite ? Math.floor(Math.log2(run.peak)) : Infinity;
    this.byOctave.set(octave, this.byOctave.get(octave)?.add(run) ?? run);
  }

  /** Undefined if no sample reached the tensor. */
  statistics(): Statistics | undefined {
    const groups = [...this.byOctave].sort(([a], [b]) => b - a);
    const runs = groups.reduce((sum, [, group]) => sum + group.runs, 0);
    const mayDrop = runs < 3 ? 0 : Math.max(1, OUTLYING_SHARE * runs);
    let first = 0;
    for (let i = 1, above = 0; i < groups.length; i++) {
      above += groups[i - 1][1].runs;
      // Runs of nothing but zeros say nothing of the usual size, and an infinity is a mask, which must be noticed.
      const gap = groups[i - 1][0] - groups[i][0];
      if (above > mayDrop || !Number.isFinite(gap)) break;
      if (gap >= OUTLYING_OCTAVES) first = i;
    }
    const kept = groups.slice(first).map(([, group]) => group);
    return kept.length === 0
      ? undefined
      : kept.reduce((all, group) => all.add(group), new Statistics(kept[0].channels));
  }
}
