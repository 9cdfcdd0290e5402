/** The weight of a Conv, a ConvTranspose or a matrix product, seen as [groups, rows, columns, taps]. */
import { Tensor } from "../../src/tensor/tensor.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { at, type Channels, leastNormal, times } from "./affine.ts";

export interface Filter {
  readonly weight: Weight;
  readonly groups: number;
  /** Whether the rows are the input or the output channels. The columns are the other ones. */
  readonly rows: Side;
}

export type Side = "input" | "output";

type Factors = Readonly<Record<Side, Channels>>;

export const channelCount = ({ weight, groups, rows }: Filter, side: Side): number =>
  side === rows ? weight.shape[0] : weight.shape[1] * groups;

const opposite = (side: Side): Side => (side === "input" ? "output" : "input");

/** A number for each channel of a side, in one kind of array so that the loops below stay fast. */
const spread = (filter: Filter, side: Side, values: Channels) =>
  Float64Array.from({ length: channelCount(filter, side) }, (_, channel) => at(values, channel));

function multiplied(filter: Filter, factors: Factors): Tensor {
  const { dtype, shape, size } = filter.weight;
  const [byRow, byColumn] = [filter.rows, opposite(filter.rows)].map((side) => spread(filter, side, factors[side]));
  const [rows, columns] = shape;
  const taps = size / rows / columns;
  const from = filter.weight.tensor().numbers();
  const to = dtype === "float32" ? new Float32Array(size) : new Float64Array(size);
  for (let row = 0, i = 0; row < rows; row++) {
    const first = Math.floor(row / (rows / filter.groups)) * columns;
    for (let column = 0; column < columns; column++) {
      const factor = byRow[row] * byColumn[first + column];
      for (const end = i + taps; i < end; i++) to[i] = from[i] * factor;
    }
  }
  return Tensor.from(to, shape, dtype);
}

/** For each output channel, the sum of term(weight) · values[input channel]. */
export function response(filter: Filter, values: Channels, term: (weight: number) => number = (w) => w): Channels {
  const [rows, columns] = filter.weight.shape;
  const taps = filter.weight.size / rows / columns;
  const inputs = spread(filter, "input", values);
  const sums = spread(filter, "output", [0]);
  const from = filter.weight.tensor().numbers();
  const rowsAreInputs = filter.rows === "input";
  for (let row = 0, i = 0; row < rows; row++) {
    const first = Math.floor(row / (rows / filter.groups)) * columns;
    for (let column = first; column < first + columns; column++) {
      let sum = 0;
      for (const end = i + taps; i < end; i++) sum += term(from[i]);
      sums[rowsAreInputs ? column : row] += sum * inputs[rowsAreInputs ? row : column];
    }
  }
  return Array.from(sums);
}

/** Whether the type holds each output channel's weights about as well after scaling as before. */
function survives(filter: Filter, scaled: Weight, scale: Channels): boolean {
  const before = response(filter, [1], Math.abs);
  const after = response({ ...filter, weight: scaled }, [1], Math.abs);
  // Below this mean size, subnormal weights round more coarsely than the typical one.
  const least = (leastNormal(scaled.dtype) * scaled.size) / after.length;
  // Training leaves a dead float32 channel with subnormal weights, which have nothing to lose.
  const isDead = (c: number) => at(scale, c) === 0 || (scaled.dtype !== "float16" && before[c] < least);
  return after.every((sum, c) => Number.isFinite(sum) && (isDead(c) || sum >= Math.min(least, before[c])));
}

/** A weight of more elements than this is not read to check a factor within `SAFE_FACTOR` of 1, unless it is float16. */
const MAX_CHECKED = 2 ** 12;
const SAFE_FACTOR = 2 ** 24;

const isSafe = (factor: number) => factor === 0 || Math.abs(Math.log2(Math.abs(factor))) <= Math.log2(SAFE_FACTOR);

/** A filter times a factor for each channel. It keeps both, so that scaling it again still rounds only once. */
class ScaledWeight extends Weight {
  constructor(
    readonly filter: Filter,
    readonly factors: Factors,
  ) {
    super(filter.weight.dtype, filter.weight.shape, { recipe: () => multiplied(filter, factors) });
  }
}

/** The weight with the channels of one side scaled. Undefined where it would overflow or lose precision. */
export function scaleFilter(filter: Filter, side: Side, scale: Channels): Weight | undefined {
  const { dtype } = filter.weight;
  if (dtype === "float16" && side === "input") return undefined;
  const earlier = filter.weight instanceof ScaledWeight ? filter.weight : undefined;
  const isSameView = earlier?.filter.rows === filter.rows && earlier.filter.groups === filter.groups;
  const origin = isSameView ? earlier : { filter, factors: { input: [1], output: [1] } };
  const factors = { ...origin.factors, [side]: times(origin.factors[side], scale) };
  const weight = new ScaledWeight(origin.filter, factors);
  const areSafe = factors.input.every(isSafe) && factors.output.every(isSafe);
  if (areSafe && dtype !== "float16" && weight.size > MAX_CHECKED) return weight;
  // The sums that `survives` compares would hide the loss of one input channel.
  if (!areSafe && side === "input") return undefined;
  return survives(filter, weight, side === "output" ? scale : [1]) ? weight : undefined;
}
