/** Conversions between float16 and float32 in plain arithmetic, for targets that have no instruction for them. */
import { apply, type IrValue } from "./value.ts";

/** Computes a value once, for several uses. */
type Hold = (value: IrValue) => IrValue;

/** The mantissa bits that float32 has and float16 lacks. */
const EXTRA_BITS = 13;
const SIGN = 0x8000;
const QUIET_NAN = 0x7e00;
const LEAST_NORMAL = 2 ** -14;
/** The difference between the biases of the two exponents. */
const BIAS = 127 - 15;

/**
 * The floats whose float16 codes are in the low half of each lane. No step meets a subnormal float32, so none is slow,
 * or depends on whether the CPU flushes those to zero.
 */
function fromFloat16(given: IrValue, hold: Hold): IrValue {
  const codes = hold(given);
  const magnitude = codes.and(SIGN - 1).shl(EXTRA_BITS);
  // Adding the bias twice gives infinity and NaN the greatest exponent. Multiplying takes it off the other values.
  const raised = magnitude.add((2 * BIAS) << 23).bitcast("vf32");
  const normal = hold(raised.mul(2 ** -BIAS));
  // A subnormal code has so far been read with a leading 1. Its true value is `subnormal`, which only then is the lesser.
  const subnormal = normal.fma(2, -LEAST_NORMAL);
  const size = apply("lesser", normal, subnormal);
  return size.bitcast("vi32").or(codes.and(SIGN).shl(16)).bitcast("vf32");
}

/** The codes of the nearest float16s, with ties to even. */
function toFloat16(given: IrValue, hold: Hold): IrValue {
  const x = hold(given);
  const size = hold(apply("abs", x).min(2 ** 16));
  const binade = hold(size.max(LEAST_NORMAL).bitcast("vi32").and(0x7f800000));
  // The last bit of `rounder` is worth one float16 step, so the addition rounds, and counts the steps in its mantissa.
  const rounder = hold(binade.add(EXTRA_BITS << 23));
  const steps = size.add(rounder.bitcast("vf32")).bitcast("vi32").sub(rounder);
  const code = steps.add(binade.shr(EXTRA_BITS)).sub((BIAS + 1) << 10);
  return x.eq(x).select(code, QUIET_NAN).or(x.bitcast("vi32").shr(16).and(SIGN));
}

export const FLOAT16_ARITHMETIC = { fromFloat16, toFloat16 };
