/** How far a weight has moved. Stored weights are read a piece at a time. */
import { tensorFromBytes } from "../../tensor/bytes.ts";
import { byteLengthOf, type DType, type Elements } from "../../tensor/dtype.ts";
import { sameShape } from "../../tensor/shape.ts";
import type { Weight } from "../../tensor/weight.ts";
import type { WeightDistance } from "./result.ts";

/** Elements in a piece. It is a multiple of 8, so each piece starts on a byte whatever the type. */
export const PIECE = 2 ** 18;

/** A complex number is compared as its two parts. */
const PARTS: Partial<Record<DType, DType>> = { complex64: "float32", complex128: "float64" };

export const countOf = ({ dtype, size }: Weight) => (PARTS[dtype] ? 2 * size : size);

export function pieceReader(weight: Weight): (start: number, count: number) => Elements {
  const dtype = PARTS[weight.dtype] ?? weight.dtype;
  const read = weight.reader();
  return (start, count) =>
    tensorFromBytes(dtype, [count], read(byteLengthOf(dtype, start), byteLengthOf(dtype, count))).data;
}

function textDistance(before: Weight, after: Weight): WeightDistance {
  const ours: Elements = before.tensor().data;
  const theirs: Elements = after.tensor().data;
  let changed = 0;
  for (let at = 0; at < ours.length; at++) if (ours[at] !== theirs[at]) changed++;
  return { elements: ours.length, changed, nonFinite: 0 };
}

/** Undefined where the elements cannot be compared one by one. The types may differ, as float32 and float16 do. */
export function distanceBetween(before: Weight, after: Weight): WeightDistance | undefined {
  const elements = countOf(before);
  if (!sameShape(before.shape, after.shape) || elements !== countOf(after)) return undefined;
  if (before.dtype === "string" || after.dtype === "string") {
    return before.dtype === after.dtype ? textDistance(before, after) : undefined;
  }
  const readOurs = pieceReader(before);
  const readTheirs = pieceReader(after);
  let changed = 0;
  let nonFinite = 0;
  let maxChange = 0;
  let changeSquares = 0;
  let squares = 0;
  for (let start = 0; start < elements; start += PIECE) {
    const count = Math.min(PIECE, elements - start);
    const ours = readOurs(start, count);
    const theirs = readTheirs(start, count);
    for (let at = 0; at < count; at++) {
      const a = ours[at];
      const b = theirs[at];
      const x = Number(a);
      const y = Number(b);
      if (Number.isFinite(x)) squares += x * x;
      // Two large 64-bit integers may round to one number.
      const change = Math.abs(typeof a === "bigint" && typeof b === "bigint" ? Number(a - b) : x - y);
      if (Object.is(x, y) && !(change > 0)) continue;
      changed++;
      if (Number.isFinite(x) && Number.isFinite(y)) {
        maxChange = Math.max(maxChange, change);
        changeSquares += change * change;
      } else nonFinite++;
    }
  }
  return {
    elements,
    changed,
    nonFinite,
    maxChange,
    relativeChange: changeSquares && Math.sqrt(changeSquares / squares),
  };
}
