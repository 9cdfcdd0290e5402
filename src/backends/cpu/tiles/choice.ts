/** Chooses the tile for a product of bytes, from the CPU and from the size of the weights. */
import type { View } from "../../../plan/buffers.ts";
import type { Weight } from "../../../tensor/weight.ts";
import type { Schedule } from "../schedule.ts";
import type { IntegerTileName } from "./index.ts";
import { offsetOfBytes } from "./panels.ts";
import { MAX_SMALL_WEIGHT } from "./quads.ts";

/** Bytes of a weight that are read at a time. */
const CHUNK = 1 << 16;

const verdicts = new WeakMap<Weight, boolean>();

/** Whether each of a weight's bytes is small once it is packed. It stops reading at the first that is not. */
function isSmall(weight: Weight): boolean {
  const shift = MAX_SMALL_WEIGHT - offsetOfBytes(weight.dtype);
  for (const bytes of weight.chunks(CHUNK, new Uint8Array(CHUNK))) {
    let slack = 0;
    for (let i = 0; i < bytes.length; i++) slack |= 2 * MAX_SMALL_WEIGHT - ((bytes[i] + shift) & 0xff);
    if (slack < 0) return false;
  }
  return true;
}

export function integerTileFor(s: Schedule, weights: View): IntegerTileName {
  const { integerTile, hasSmallDot } = s.target;
  const weight = s.weightIn(weights.buffer);
  if (integerTile !== "bytePairs" || !hasSmallDot || weight?.dtype !== weights.dtype) return integerTile;
  if (!verdicts.has(weight)) verdicts.set(weight, isSmall(weight));
  return verdicts.get(weight) ? "smallQuads" : integerTile;
}
