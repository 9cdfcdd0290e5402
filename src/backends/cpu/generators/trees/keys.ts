/**
 * Features are compared as keys: integers that are ordered as the floats are, with one key for both zeros. NaN's key is
 * the greatest integer. Integers wrap, so NaN lies between +∞ and -∞, and a range that reaches either can take it in.
 * Every test of a branch is then one addition and one comparison.
 */
import type { KernelBuilder } from "../../ir/builder.ts";
import { constant, type IrValue } from "../../ir/value.ts";

/** A key is as wide as the float that it stands for. */
export type KeyBits = 32 | 64;

export const greatestKey = (bits: KeyBits): bigint => (bits === 32 ? 0x7fff_ffffn : 0x7fff_ffff_ffff_ffffn);

const cell = new DataView(new ArrayBuffer(8));

/** The key of the float of this width that is nearest to a number. */
function nearestKey(value: number, bits: KeyBits): bigint {
  if (bits === 32) cell.setFloat32(0, Math.abs(value));
  else cell.setFloat64(0, Math.abs(value));
  const size = bits === 32 ? BigInt(cell.getInt32(0)) : cell.getBigInt64(0);
  return value < 0 ? -size : size;
}

/** The key of a float, from the float's bits as an i32 or an i64. */
export function emitKey(k: KernelBuilder, floatBits: IrValue, bits: KeyBits): IrValue {
  const { type } = floatBits;
  const greatest = constant(greatestKey(bits), type);
  const size = k.let(floatBits.and(greatest));
  const signed = floatBits.lt(0).select(constant(0, type).sub(size), size);
  return constant(nearestKey(Infinity, bits), type).lt(size).select(greatest, signed);
}

/** A key passes if key + bias ≤ limit, where the sum wraps. */
export interface KeyTest {
  readonly bias: bigint;
  readonly limit: bigint;
}

/** The test for the floats of this width that lie in [low, high]. NaN may be added only next to an infinity. */
export function keyTest(low: number, high: number, takesNaN: boolean, bits: KeyBits): KeyTest {
  const nan = greatestKey(bits);
  const least = -nan - 1n;
  let first = nearestKey(low, bits);
  let last = nearestKey(high, bits);
  if (bits === 32 && Math.fround(low) < low) first++;
  if (bits === 32 && Math.fround(high) > high) last--;
  // No float has the least integer as its key, so that stands for an empty range.
  if (first > last) first = last = least;
  if (takesNaN && low === -Infinity) first = nan;
  else if (takesNaN) last = nan;
  const bias = BigInt.asIntN(bits, least - first);
  return { bias, limit: BigInt.asIntN(bits, last + bias) };
}
