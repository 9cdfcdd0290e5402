import { DTYPES, type DType, type Scalar } from "./dtype.ts";
import { SMALL_FLOATS } from "./small-floats.ts";

/** A scalar, or a boolean as people write one. */
export type ScalarLike = Scalar | boolean;

const toBigInt = (value: ScalarLike): bigint =>
  typeof value === "number" ? (Number.isFinite(value) ? BigInt(Math.trunc(value)) : 0n) : BigInt(value);

/** The nearest float32. Going through the nearest double would round twice. */
function bigIntToFloat32(value: bigint): number {
  if (Number.isSafeInteger(Number(value))) return Math.fround(Number(value));
  const sticky = value & 0xfffn ? 0x1000n : 0n;
  return Math.fround(Number((value & ~0xfffn) | sticky));
}

/** A function that gives a value as `dtype` holds it: floats round to nearest; integers truncate, then wrap. */
export function converterTo(dtype: DType): (value: ScalarLike) => Scalar {
  const { kind, bits } = DTYPES[dtype];
  const small = SMALL_FLOATS[dtype];
  if (small) return (value) => small.decode(small.encode(Number(value)));
  if (dtype === "float32") {
    return (value) => (typeof value === "bigint" ? bigIntToFloat32(value) : Math.fround(Number(value)));
  }
  if (dtype === "int64") return (value) => BigInt.asIntN(64, toBigInt(value));
  if (dtype === "uint64") return (value) => BigInt.asUintN(64, toBigInt(value));
  const low = (value: ScalarLike) =>
    Number(typeof value === "bigint" ? BigInt.asIntN(32, value) : value) << (32 - bits);
  if (kind === "int") return (value) => low(value) >> (32 - bits);
  if (kind === "uint") return (value) => low(value) >>> (32 - bits);
  if (kind === "bool") return (value) => (Number(value) === 0 ? 0 : 1);
  return kind === "string" ? String : Number;
}
