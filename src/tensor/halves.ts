/** Converts whole arrays between float32 and the two-byte floats. It works on their bits, which is many times faster than `SMALL_FLOATS`. */
import type { DType } from "./dtype.ts";
import { roundHalfEven } from "./small-floats.ts";

export type Half = "float16" | "bfloat16";

export const isHalf = (dtype: DType): dtype is Half => dtype === "float16" || dtype === "bfloat16";

/** These are the bits of a float32. */
const INFINITY = 0x7f800000;
const QUIET_NAN = 0x7fc00000;
const LEAST_NORMAL_FLOAT16 = 0x38800000;
const ROUNDS_TO_INFINITE_FLOAT16 = 0x477ff000;
const DIFFERENCE_OF_BIASES = (127 - 15) << 23;

/** The distance between float16's subnormals. */
const SPACING = 2 ** -24;

const bitsOf = ({ buffer, byteOffset, length }: Float32Array) => new Int32Array(buffer, byteOffset, length);

/** Drops the low bits of a number, and rounds to nearest, with ties to even. */
const roundedDown = (bits: number, count: number) => (bits + (1 << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;

/** The codes of the nearest values. */
export function toHalves(values: Float32Array, dtype: Half): Uint16Array {
  const bits = bitsOf(values);
  const codes = new Uint16Array(values.length);
  const isBrain = dtype === "bfloat16";
  for (let i = 0; i < codes.length; i++) {
    const size = bits[i] & 0x7fffffff;
    const sign = (bits[i] >> 16) & 0x8000;
    if (size > INFINITY) codes[i] = isBrain ? QUIET_NAN >> 16 : 0x7e00;
    else if (isBrain) codes[i] = sign | roundedDown(size, 16);
    else if (size >= ROUNDS_TO_INFINITE_FLOAT16) codes[i] = sign | 0x7c00;
    else if (size >= LEAST_NORMAL_FLOAT16) codes[i] = sign | roundedDown(size - DIFFERENCE_OF_BIASES, 13);
    else codes[i] = sign | roundHalfEven(Math.abs(values[i]) / SPACING);
  }
  return codes;
}

export function fromHalves(codes: Uint16Array, dtype: Half): Float32Array {
  const values = new Float32Array(codes.length);
  const bits = bitsOf(values);
  const isBrain = dtype === "bfloat16";
  for (let i = 0; i < codes.length; i++) {
    const size = codes[i] & 0x7fff;
    const sign = (codes[i] & 0x8000) << 16;
    if (size > (isBrain ? INFINITY >> 16 : 0x7c00)) bits[i] = QUIET_NAN;
    else if (isBrain) bits[i] = sign | (size << 16);
    else if (size === 0x7c00) bits[i] = sign | INFINITY;
    else if (size >= 0x400) bits[i] = sign | ((size << 13) + DIFFERENCE_OF_BIASES);
    else values[i] = (sign ? -SPACING : SPACING) * size;
  }
  return values;
}
