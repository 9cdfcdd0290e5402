/** The range and the histogram of a weight, which is read a piece at a time. */
import { describeAttribute } from "../../surgery/diff/describe.ts";
import { countOf, PIECE, pieceReader } from "../../surgery/diff/distance.ts";
import type { Elements } from "../../tensor/dtype.ts";
import type { Weight } from "../../tensor/weight.ts";
import type { WeightData } from "../protocol.ts";
import { shortened } from "./attributes.ts";

const BINS = 48;
const FIRST_ELEMENTS = 16;

const firstOf = (elements: Elements): string[] =>
  Array.from({ length: Math.min(elements.length, FIRST_ELEMENTS) }, (_, at) =>
    shortened(describeAttribute(elements[at]) ?? ""),
  );

export function weightData(weight: Weight): WeightData {
  if (weight.dtype === "string") {
    return { elements: weight.size, first: firstOf(weight.tensor().data), zeros: 0, nonFinite: 0 };
  }
  const elements = countOf(weight);
  const read = pieceReader(weight);
  function* pieces() {
    for (let start = 0; start < elements; start += PIECE) yield read(start, Math.min(PIECE, elements - start));
  }

  let min = Number.POSITIVE_INFINITY;
  let max = Number.NEGATIVE_INFINITY;
  let zeros = 0;
  let finite = 0;
  for (const piece of pieces()) {
    for (let at = 0; at < piece.length; at++) {
      const x = Number(piece[at]);
      if (!Number.isFinite(x)) continue;
      finite++;
      if (x === 0) zeros++;
      if (x < min) min = x;
      if (x > max) max = x;
    }
  }
  const first = firstOf(read(0, Math.min(elements, FIRST_ELEMENTS)));
  const counts = { elements, first, zeros, nonFinite: elements - finite };
  if (finite === 0) return counts;

  // The sums are of each element's place between min and max, so that they cannot overflow.
  const halfWidth = max / 2 - min / 2;
  const histogram = new Array<number>(BINS).fill(0);
  let sum = 0;
  let squares = 0;
  for (const piece of pieces()) {
    for (let at = 0; at < piece.length; at++) {
      const x = Number(piece[at]);
      if (!Number.isFinite(x)) continue;
      const place = halfWidth > 0 ? (x / 2 - min / 2) / halfWidth : 0;
      histogram[Math.min(Math.floor(place * BINS), BINS - 1)]++;
      sum += place;
      squares += place * place;
    }
  }
  const meanPlace = sum / finite;
  const mean = min * (1 - meanPlace) + max * meanPlace;
  const deviation = 2 * Math.sqrt(Math.max(0, squares / finite - meanPlace ** 2)) * halfWidth;
  return { ...counts, range: { min, max, mean, deviation, histogram } };
}
