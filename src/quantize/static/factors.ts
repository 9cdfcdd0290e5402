/**
 * Chooses what to divide each channel of a group by. One grid serves all the channels of an activation, so a narrow
 * channel gets few steps. Widening it narrows its weights, which then get few steps instead. The choice is made by an
 * estimate of the noise that both roundings add to the layers' results, as a share of their signal.
 */
import { channelCount, type Filter } from "../../../passes/fold/filters.ts";
import { range } from "../../tensor/shape.ts";
import { STEPS } from "./grids.ts";
import type { Bounds, Statistics } from "./statistics.ts";

/** What is expected of each channel of a tensor, on inputs that calibration has not seen too. */
export interface Spread {
  readonly least: Float64Array;
  readonly greatest: Float64Array;
  /** The mean square. */
  readonly power: Float64Array;
}

/** A channel's peak is expected to grow by up to this many times as much as the last half of a run made it grow. */
const CAUTION = 3;

/** A channel whose weights are over this many times the typical ones is widened less, in proportion. */
const MAX_GAIN = 8;

/** For each input channel of a filter, the root of the sum of the squares of its weights. */
function gainsOf(filter: Filter): Float64Array {
  const squares = new Float64Array(channelCount(filter, "input"));
  forEachPair(filter, (_output, channel, _most, sum) => {
    squares[channel] += sum;
  });
  return squares.map(Math.sqrt);
}

/**
 * A channel that was narrow on a few samples may not be on others, so each is widened towards the widest. But if the
 * `reader` has huge weights for it, as after a division by a small deviation has been folded in, it is narrow by design.
 */
export function spreadOf(statistics: Statistics, bounds: Bounds, sampleCount: number, reader?: Filter): Spread {
  const { count, squares, uncertainty } = statistics;
  const growth = (1 - Math.min(uncertainty, 0.99)) ** -CAUTION;
  // A channel that was silent gets this share of the typical one's range.
  const floor = 0.05 + 0.1 / sampleCount;
  const gains = reader && gainsOf(reader);
  const widened = (ends: Float64Array) => {
    const typical = sumOf(ends) / ends.length;
    // The mean gain, in which each channel counts by its range.
    const gain = gains ? sumOf(ends, (end, c) => end * gains[c]) / sumOf(ends) : 0;
    const share = (c: number) => (gains && gain > 0 ? Math.min(1, (MAX_GAIN * gain) / gains[c]) : 1);
    const widest = ends.reduce((most, end) => Math.max(most, Math.abs(end)), 0);
    return ends.map((end, c) => Math.max(-widest, Math.min(widest, growth * (end + floor * share(c) * typical))));
  };
  const least = widened(statistics.least.map((end) => Math.max(end, bounds.low[0])));
  const greatest = widened(statistics.greatest.map((end) => Math.min(end, bounds.high[0])));
  const power = squares.map((sum, c) => {
    const width = greatest[c] - least[c];
    return Math.min(sum / count, width ** 2) + (width / 16) ** 2;
  });
  return { least, greatest, power };
}

/** A layer that reads the group, with the spread of its input. */
export interface Sink {
  readonly filter: Filter;
  readonly input: Spread;
}

/** For each pair of an output and an input channel, the greatest square and the sum of the squares of its taps. */
function forEachPair(filter: Filter, visit: (output: number, input: number, most: number, sum: number) => void): void {
  const [rows, columns] = filter.weight.shape;
  const taps = filter.weight.size / rows / columns;
  const values = filter.weight.tensor().numbers();
  for (let row = 0, i = 0; row < rows; row++) {
    const first = Math.floor(row / (rows / filter.groups)) * columns;
    for (let column = first; column < first + columns; column++) {
      let most = 0;
      let sum = 0;
      for (const end = i + taps; i < end; i++) {
        const square = values[i] * values[i];
        if (square > most) most = square;
        sum += square;
      }
      if (filter.rows === "output") visit(row, column, most, sum);
      else visit(column, row, most, sum);
    }
  }
}

const sumOf = (values: ArrayLike<number>, term = (value: number, _index: number) => value) => {
  let sum = 0;
  for (let i = 0; i < values.length; i++) sum += term(values[i], i);
  return sum;
};

/** What noise of power 1 costs in each output channel of a sink, and in each input channel. */
function sensitivitiesOf({ filter, input }: Sink): { ofOutputs: Float64Array; ofInputs: Float64Array } {
  const signals = new Float64Array(channelCount(filter, "output"));
  forEachPair(filter, (output, channel, _, sum) => {
    signals[output] += sum * input.power[channel];
  });
  // Without a floor, the output channels that carry next to nothing would decide.
  const floor = (0.01 * sumOf(signals)) / signals.length + Number.MIN_VALUE;
  const ofOutputs = signals.map((signal) => (signal === 0 ? 0 : 1 / (signal + floor) / signals.length));
  const ofInputs = new Float64Array(input.power.length);
  forEachPair(filter, (output, channel, _, sum) => {
    ofInputs[channel] += sum * ofOutputs[output];
  });
  return { ofOutputs, ofInputs };
}

/** The steps up to a channel's largest weight. The bound on pairs leaves about this many of the 127. */
const WEIGHT_STEPS = 100;

/** The noise from rounding a sink's weights, for each choice of factors. */
function weightNoises({ filter, input }: Sink, ofOutputs: Float64Array, choices: readonly Float64Array[]): number[] {
  const outputs = ofOutputs.length;
  const largest = choices.map(() => new Float64Array(outputs));
  forEachPair(filter, (output, channel, most) => {
    for (let k = 0; k < choices.length; k++) {
      const square = most * choices[k][channel] * choices[k][channel];
      if (square > largest[k][output]) largest[k][output] = square;
    }
  });
  const taps = filter.weight.size / filter.weight.shape[0] / filter.weight.shape[1];
  const width = input.power.length / filter.groups;
  return choices.map((factors, k) => {
    const powers = range(filter.groups).map((group) =>
      sumOf(
        input.power.subarray(group * width, (group + 1) * width),
        (power, c) => power / factors[group * width + c] ** 2,
      ),
    );
    const noise = (square: number, output: number) =>
      square * ofOutputs[output] * powers[Math.floor(output / (outputs / filter.groups))];
    return (taps * sumOf(largest[k], noise)) / WEIGHT_STEPS ** 2 / 12;
  });
}

function activationNoise({ least, greatest }: Spread, sensitivities: Float64Array, factors: Float64Array): number {
  const extreme = (ends: Float64Array) => ends.reduce((most, end, c) => Math.max(most, Math.abs(end) / factors[c]), 0);
  const step = (extreme(least) + extreme(greatest)) / STEPS;
  return (step ** 2 / 12) * sumOf(sensitivities, (sensitivity, c) => sensitivity * factors[c] ** 2);
}

/** At 1 all channels of the activation get one width. At 0.5 it shares their differences evenly with the weights. */
const STRENGTHS = [0.5, 0.75, 1];
/** No factor is further than this from 1. */
const MAX_FACTOR = 2 ** 8;

/** The factors, with a geometric mean of about 1 so that values keep their size. */
function factorsFor(widths: Float64Array, sensitivities: Float64Array, strength: number): Float64Array {
  const floor = (1e-4 * sumOf(sensitivities)) / sensitivities.length;
  const logs = widths.map(
    (width, c) => strength * Math.log(width) - ((1 - strength) / 2) * Math.log(sensitivities[c] + floor),
  );
  const mean = sumOf(logs) / logs.length;
  return logs.map((log) => Math.fround(Math.max(1 / MAX_FACTOR, Math.min(MAX_FACTOR, Math.exp(log - mean)))));
}

export interface Choice {
  readonly factors: Float64Array;
  /** The estimated noise, with the channels as they are and with the factors. */
  readonly before: number;
  readonly after: number;
}

/** `rounded` are the group's tensors that become bytes. The sinks' inputs are among them. */
export function chooseFactors(rounded: readonly Spread[], sinks: readonly Sink[]): Choice {
  const ofSinks = sinks.map(sensitivitiesOf);
  const { power } = rounded[0];
  // Where no layer reads the group, each channel is taken to matter alike.
  const typical = power.map((own, c) =>
    sinks.length === 0
      ? 1 / own / power.length
      : ofSinks.reduce((sum, { ofInputs }) => sum + ofInputs[c], 0) / sinks.length,
  );
  const sensitivities = rounded.map((spread) => {
    const readers = ofSinks.filter((_, index) => sinks[index].input === spread);
    return readers.length === 0
      ? typical
      : power.map((_, c) => readers.reduce((sum, { ofInputs }) => sum + ofInputs[c], 0));
  });

  const widths = new Float64Array(power.length);
  for (const { least, greatest } of rounded) {
    const own = greatest.map((end, c) => Math.max(end, -least[c]));
    const mean = sumOf(own) / own.length;
    for (let c = 0; c < own.length; c++) widths[c] = Math.max(widths[c], own[c] / mean);
  }
  const choices = [power.map(() => 1), ...STRENGTHS.map((strength) => factorsFor(widths, typical, strength))];
  const ofWeights = sinks.map((sink, index) => weightNoises(sink, ofSinks[index].ofOutputs, choices));
  const noises = choices.map(
    (factors, k) =>
      rounded.reduce((sum, spread, index) => sum + activationNoise(spread, sensitivities[index], factors), 0) +
      ofWeights.reduce((sum, noise) => sum + noise[k], 0),
  );
  const best = noises.reduce((least, noise, k) => (noise < noises[least] ? k : least), 0);
  return { factors: choices[best], before: noises[0], after: noises[best] };
}
