/** What is unusual among a weight's values. It is read a piece at a time, so it may be larger than memory. */
import { tensorFromBytes } from "../tensor/bytes.ts";
import { DTYPES } from "../tensor/dtype.ts";
import { SMALL_FLOATS } from "../tensor/small-floats.ts";
import type { Weight } from "../tensor/weight.ts";

export interface Extremes {
  nan: boolean;
  positiveInfinity: boolean;
  negativeInfinity: boolean;
  /** The finite value that is farthest from 0. */
  largest: number;
  /** Whether some value is subnormal in the type that it is computed in. */
  subnormal: boolean;
}

const CHUNK = 1 << 20;

function scan(values: ArrayLike<number>, leastNormal: number, found: Extremes): void {
  let bound = Math.abs(found.largest);
  for (let i = 0; i < values.length; i++) {
    const value = values[i];
    if (Math.abs(value) < leastNormal && value !== 0) found.subnormal = true;
    if (Math.abs(value) <= bound) continue;
    if (Number.isNaN(value)) found.nan = true;
    else if (value === Number.POSITIVE_INFINITY) found.positiveInfinity = true;
    else if (value === Number.NEGATIVE_INFINITY) found.negativeInfinity = true;
    else [found.largest, bound] = [value, Math.abs(value)];
  }
}

const chunksOf = (weight: Weight) => weight.chunks(CHUNK, new Uint8Array(Math.min(CHUNK, weight.byteLength)));

/** Decoding a narrow float is slow, and there are few of them, so each that occurs is decoded once. */
function distinctCodes(weight: Weight, width: number): number[] {
  const occurs = new Uint8Array(256 ** width);
  const codes: number[] = [];
  for (const bytes of chunksOf(weight)) {
    for (let i = 0; i < bytes.length; i += width) {
      const code = width === 1 ? bytes[i] : bytes[i] | (bytes[i + 1] << 8);
      if (occurs[code]) continue;
      occurs[code] = 1;
      codes.push(code);
    }
  }
  return codes;
}

function findExtremes(weight: Weight): Extremes {
  const found = { nan: false, positiveInfinity: false, negativeInfinity: false, largest: 0, subnormal: false };
  const { dtype } = weight;
  const [width, decode] = [DTYPES[dtype].bits / 8, SMALL_FLOATS[dtype]?.decode];
  const leastNormal = dtype === "float64" ? 2 ** -1022 : 2 ** -126;
  if (!weight.isStored) scan(weight.tensor().numbers(), leastNormal, found);
  else if (decode && width >= 1) scan(distinctCodes(weight, width).map(decode), leastNormal, found);
  else
    for (const bytes of chunksOf(weight))
      scan(tensorFromBytes(dtype, [bytes.length / width], bytes).numbers(), leastNormal, found);
  return found;
}

const known = new WeakMap<Weight, Extremes>();

/** For a weight of numbers. It is read once, however many rules ask. */
export function extremesOf(weight: Weight): Readonly<Extremes> {
  const extremes = known.get(weight) ?? findExtremes(weight);
  known.set(weight, extremes);
  return extremes;
}
