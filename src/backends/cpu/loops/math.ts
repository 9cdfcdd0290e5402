/** float32 functions of vectors, good to a few ulps. An argument may be used often, so callers pass a computed one. */
import {
  ATANH_REMAINDER,
  ERF,
  EXP_REMAINDER,
  EXP_TAIL,
  LN2_HIGH,
  LN2_LOW,
  type Sigmoidal,
  TANH,
} from "../../../plan/approximations.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { apply, constant, type IrValue } from "../ir/value.ts";

export const floats = (value: number): IrValue => constant(value, "vf32");

export const MANTISSA_BITS = 23;
const ONE_BITS = 0x3f800000;
export const SIGN_BIT = -0x80000000;

/** The greater of two floats without a sign, or NaN if either is. As integers they keep their order, and NaN is the greatest. */
export const greaterMagnitude = (a: IrValue, b: IrValue): IrValue =>
  a.bitcast("vi32").max(b.bitcast("vi32")).bitcast("vf32");
const EXPONENT_BITS = 0x7f800000;

/** Coefficients go from the constant term up. */
export const polynomial = (x: IrValue, coefficients: readonly number[]): IrValue =>
  coefficients.map(floats).reduceRight((sum, coefficient) => sum.fma(x, coefficient));

/** Below this x, e^x is 0. */
export const UNDERFLOW = -104;
const OVERFLOW = 89;

/** Adding this rounds to an integer, and leaves that in the low bits. */
export const ROUNDER = 1.5 * 2 ** MANTISSA_BITS;
export const ROUNDER_BITS = 0x4b400000;

/** For x = n ln 2 + r: a float with n + `bias` in its low bits, and r. */
function reduced(k: KernelBuilder, x: IrValue, bias: number): [rounded: IrValue, r: IrValue] {
  const rounded = k.let(x.fma(Math.LOG2E, ROUNDER + bias));
  const n = k.let(rounded.sub(ROUNDER + bias));
  return [rounded, k.let(n.fma(-LN2_LOW, n.fma(-LN2_HIGH, x)))];
}

/** `fraction` * 2^n, for the e^x whose n `reduced` has put in `rounded`. */
function scaled(k: KernelBuilder, fraction: IrValue, rounded: IrValue, x: IrValue): IrValue {
  // 2^n may not be a normal float, but both halves of it are.
  const half = k.let(rounded.bitcast("vi32").shr(1));
  const powerOfTwo = (bits: IrValue) => bits.shl(MANTISSA_BITS).add(ONE_BITS).bitcast("vf32");
  // A product that underflows is slow on some processors, and masked attention scores all would.
  const first = floats(UNDERFLOW).lt(x).select(powerOfTwo(half), 0);
  return fraction.mul(first).mul(powerOfTwo(rounded.bitcast("vi32").sub(half)));
}

/** e^x = 2^n * e^r */
export function exp(k: KernelBuilder, x: IrValue): IrValue {
  const clamped = k.let(x.max(UNDERFLOW).min(OVERFLOW));
  const [rounded, r] = reduced(k, clamped, 0);
  return scaled(k, polynomial(r, [1, 1, ...EXP_REMAINDER]), rounded, x);
}

/** e^(high + low), where `low` is far the smaller. Only the last addition rounds by as much as a tenth of an ulp. */
function expOfSum(k: KernelBuilder, high: IrValue, low: IrValue): IrValue {
  const rounded = k.let(high.add(low).fma(Math.LOG2E, ROUNDER));
  const n = k.let(rounded.sub(ROUNDER));
  const rHigh = k.let(n.fma(-LN2_HIGH, high));
  const rLow = k.let(n.fma(-LN2_LOW, low));
  // r = a + b, where a is a multiple of 2^-11, so that 1 + a + a²/2 is exact.
  const grid = ROUNDER * 2 ** -11;
  const a = k.let(rHigh.add(rLow).add(grid).sub(grid));
  const b = k.let(rHigh.sub(a).add(rLow));
  const square = k.let(a.mul(a));
  const head = k.let(square.fma(0.5, a.add(1)));
  const tail = k.let(polynomial(a, EXP_TAIL).mul(square.mul(a)));
  const fraction = head.add(head.add(tail).fma(b.mul(b).fma(0.5, b), tail));
  return scaled(k, fraction, rounded, high.add(low));
}

/** How many powers of two `raisedExp` is above `exp`. */
export const RAISE = 32;

/** 2^RAISE * e^x, for x <= 0. That is always a normal float or 0, so it takes fewer steps than e^x does. */
export function raisedExp(k: KernelBuilder, x: IrValue): IrValue {
  const [rounded, r] = reduced(k, x, (ONE_BITS >> MANTISSA_BITS) + RAISE);
  const power = polynomial(r, [1, 1, ...EXP_REMAINDER]).mul(rounded.bitcast("vi32").shl(MANTISSA_BITS).bitcast("vf32"));
  return x.lt(UNDERFLOW).select(floats(0), power);
}

/** Below this x, 1 + e^x rounds to 1. */
const NEGLIGIBLE = -20;

/**
 * 1 + e^x, the denominator of a sigmoid. Tiny powers vanish in the sum, so one normal float, 2^(n - 1), can do the
 * scaling.
 */
export function onePlusExp(k: KernelBuilder, x: IrValue): IrValue {
  const clamped = k.let(x.max(NEGLIGIBLE).min(OVERFLOW));
  const [rounded, r] = reduced(k, clamped, (ONE_BITS >> MANTISSA_BITS) - 1);
  const doubled = [1, 1, ...EXP_REMAINDER].map((coefficient) => 2 * coefficient);
  return polynomial(r, doubled).fma(rounded.bitcast("vi32").shl(MANTISSA_BITS).bitcast("vf32"), 1);
}

export function expm1(k: KernelBuilder, x: IrValue): IrValue {
  const isSmall = apply("abs", x).lt(Math.LN2 / 2);
  return isSmall.select(polynomial(x, [1, ...EXP_REMAINDER]).mul(x), exp(k, x).sub(1));
}

/** The e and m for which a positive x is 2^e * m, and √½ <= m < √2. */
function decomposed(k: KernelBuilder, x: IrValue): [e: IrValue, m: IrValue] {
  const ROOT_HALF_BITS = 0x3f3504f3;
  const isSubnormal = k.let(x.lt(2 ** -126));
  const bits = k.let(isSubnormal.select(x.mul(2 ** MANTISSA_BITS), x).bitcast("vi32"));
  const exponent = k.let(bits.sub(ROOT_HALF_BITS).shr(MANTISSA_BITS));
  const m = k.let(bits.sub(exponent.shl(MANTISSA_BITS)).bitcast("vf32"));
  return [k.let(exponent.convert("vf32").sub(isSubnormal.select(floats(MANTISSA_BITS), 0))), m];
}

/** Returns `finite` where ln x is finite, and otherwise the infinity or NaN that ln x is. */
function atLimitsOfLog(x: IrValue, finite: IrValue): IrValue {
  const limit = x.eq(0).select(floats(-Infinity), x.lt(0).select(floats(Number.NaN), x));
  return floats(0).lt(x).and(x.lt(Infinity)).select(finite, limit);
}

/** The first 12 bits of a number. The product of two such is exact. */
const leading = (k: KernelBuilder, x: IrValue) => k.let(x.bitcast("vi32").and(-0x1000).bitcast("vf32"));

/**
 * ln x of a positive x as a sum, which is good to some 28 bits. The first part has 12.
 * ln(2^e * m) = e ln 2 + 2 atanh s, where s = (m - 1) / (m + 1).
 */
function longLog(k: KernelBuilder, x: IrValue): [high: IrValue, low: IrValue] {
  const [e, m] = decomposed(k, x);
  const above = k.let(m.sub(1));
  const below = k.let(m.add(1));
  const s = k.let(above.div(below));
  const sHigh = leading(k, s);
  const belowHigh = leading(k, below);
  const sLow = above
    .sub(sHigh.mul(belowHigh))
    .sub(sHigh.mul(m.sub(belowHigh.sub(1))))
    .div(below);
  const square = k.let(s.mul(s));
  const series = polynomial(square, ATANH_REMAINDER);
  const first = k.let(e.mul(LN2_HIGH));
  const second = k.let(sHigh.add(sHigh));
  const rest = k.let(s.mul(square).fma(series, sLow.fma(2, e.mul(LN2_LOW))));
  const high = leading(k, first.add(second).add(rest));
  return [high, k.let(first.sub(high).add(second).add(rest))];
}

/** Nearly always the nearest float, as libm's is. Models take floor(log(x) / log(10)), which one ulp can change. */
export function log(k: KernelBuilder, x: IrValue): IrValue {
  const [high, low] = longLog(k, x);
  return atLimitsOfLog(x, high.add(low));
}

/**
 * C's pow: ±e^(y ln |x|). Each step is kept as a sum of two floats, so that the error before the last rounding is under
 * half an ulp wherever the true result is a float. Such a result, as 3² or 10⁷ is, therefore comes out exactly.
 */
export function power(k: KernelBuilder, x: IrValue, y: IrValue): IrValue {
  const size = k.let(apply("abs", x));
  const [high, low] = longLog(k, size);
  const yHigh = leading(k, y);
  const rough = k.let(y.mul(atLimitsOfLog(size, high)));
  const isInRange = k.let(apply("abs", rough).lt(1 - UNDERFLOW));
  const first = k.let(isInRange.select(yHigh.mul(high), rough.max(UNDERFLOW).min(OVERFLOW)));
  const second = k.let(isInRange.select(y.sub(yHigh).fma(high, y.mul(low)), 0));
  const isOne = size.eq(1).or(y.eq(0));
  const magnitude = k.let(isOne.select(floats(1), expOfSum(k, first, second)));

  const half = k.let(y.mul(0.5));
  const isFraction = k.let(apply("floor", y).ne(y));
  const sign = apply("floor", half)
    .eq(half)
    .or(isFraction)
    .select(constant(0, "vi32"), x.bitcast("vi32").and(SIGN_BIT));
  const hasNoRoot = isFraction.and(x.lt(0)).and(x.ne(-Infinity));
  return hasNoRoot.select(floats(Number.NaN), magnitude.bitcast("vi32").or(sign).bitcast("vf32"));
}

/** ln(1 + x) = ln(u) * x / (u - 1), where u is 1 + x as it rounds. */
export function log1p(k: KernelBuilder, x: IrValue): IrValue {
  const u = k.let(x.add(1));
  const isOwnResult = u.eq(1).or(u.eq(Infinity));
  return isOwnResult.select(x, log(k, u).mul(x.div(u.sub(1))));
}

const sigmoidal =
  ({ limit, p, q }: Sigmoidal) =>
  (k: KernelBuilder, x: IrValue) => {
    const square = k.let(x.mul(x));
    const ratio = polynomial(square, p).mul(x).div(polynomial(square, q));
    return floats(limit ** 2)
      .le(square)
      .select(x, ratio)
      .max(-1)
      .min(1);
  };

export const erf = sigmoidal(ERF);
export const tanh = sigmoidal(TANH);

/** x^n for a whole number n >= 0, by squaring. */
export function wholePower(k: KernelBuilder, x: IrValue, n: number): IrValue {
  if (n <= 1) return n === 0 ? constant(1, x.type) : x;
  const root = k.let(wholePower(k, x, n >> 1));
  return n % 2 ? root.mul(root).mul(x) : root.mul(root);
}

/** x^½ differs from √x at -0 and -∞. */
export const halfPower = (x: IrValue): IrValue => x.eq(-Infinity).select(floats(Infinity), apply("sqrt", x.add(0)));

/** Adding 2^13 times a number's leading power of two leaves it 10 bits of mantissa. */
export function roundToFloat16(k: KernelBuilder, x: IrValue): IrValue {
  const size = k.let(apply("abs", x));
  const binade = size.bitcast("vi32").and(EXPONENT_BITS).bitcast("vf32");
  const rounder = k.let(
    binade
      .max(2 ** -14)
      .min(2 ** 16)
      .mul(2 ** 13),
  );
  const rounded = k.let(size.add(rounder).sub(rounder));
  const bits = floats(65504).lt(rounded).select(floats(Infinity), rounded).bitcast("vi32");
  return bits.or(x.bitcast("vi32").and(SIGN_BIT)).bitcast("vf32");
}

export function roundToBfloat16(x: IrValue): IrValue {
  const bits = x.bitcast("vi32");
  const rounded = bits.add(bits.shr(16).and(1)).add(0x7fff).and(-0x10000);
  return x.eq(x).select(rounded.bitcast("vf32"), x);
}

/** A whole number below 2^22 in size as an integer, and NaN as 0, in fewer steps than a saturating conversion. */
export function smallInteger(x: IrValue): IrValue {
  return x.eq(x).select(x.add(ROUNDER).bitcast("vi32").sub(ROUNDER_BITS), 0);
}

/** The float in [-2^(bits - 1), 2^(bits - 1)) that equals x modulo 2^bits. Infinities give NaN. */
export function wrapToSigned(k: KernelBuilder, x: IrValue, bits: 32 | 64): IrValue {
  const rest = k.let(x.sub(apply("round", x.mul(2 ** -bits)).mul(2 ** bits)));
  return rest.eq(2 ** (bits - 1)).select(floats(-(2 ** (bits - 1))), rest);
}
