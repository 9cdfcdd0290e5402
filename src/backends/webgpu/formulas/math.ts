/**
 * float32 functions, by the methods of the CPU backend. WGSL's own may be off by several ulps, or for a sine by 2^-11, and
 * mean nothing at the ends of their ranges. Division and roots round correctly, as a Floor or a quantiser may follow.
 */
import {
  ATANH_REMAINDER,
  COSINE,
  ERF,
  EXP_REMAINDER,
  EXP_TAIL,
  LN2_HIGH,
  LN2_LOW,
  SINE,
  type Sigmoidal,
  TANH,
  TURNS_PER_RADIAN,
} from "../../../plan/approximations.ts";
import { float } from "../wgsl/types.ts";

const polynomial = (x: string, coefficients: readonly number[]) =>
  coefficients.map(float).reduceRight((sum, coefficient) => `(${sum} * ${x} + ${coefficient})`);

const INFINITY = float(Number.POSITIVE_INFINITY);
const NAN = float(Number.NaN);

const sigmoidal = (name: string, { limit, p, q }: Sigmoidal) => /* wgsl */ `
fn ${name}(x: f32) -> f32 {
  if (!less(magnitude(x), ${float(limit)})) { return select(signed_as(1, x), x, is_nan(x)); }
  let square = x * x;
  return signed_as(min(${polynomial("square", p)} * abs(x) / ${polynomial("square", q)}, 1), x);
}`;

const TURN_WORDS = TURNS_PER_RADIAN.flatMap((word) => [word >> 32n, BigInt.asUintN(32, word)]);

/** The remainder of an estimate is small, so arithmetic that wraps at 32 bits gives it exactly. */
const EXACT = /* wgsl */ `
fn is_normal(x: f32) -> bool { return ((bitcast<u32>(x) >> 23u) & 255u) - 1u < 254u; }
fn mantissa_of(x: f32) -> i32 { return (bitcast<i32>(x) & 0x7fffff) | 0x800000; }
fn exponent_of(x: f32) -> i32 { return (bitcast<i32>(x) >> 23u) & 255; }
fn divide(a: f32, b: f32) -> f32 {
  if (!(is_normal(a) & is_normal(b))) {
    if (is_nan(a) | is_nan(b) | (is_zero(a) & is_zero(b)) | !(is_finite(a) | is_finite(b))) { return ${NAN}; }
    let size = select(select(abs(a) / abs(b), 0, is_zero(a) | !is_finite(b)), ${INFINITY}, is_zero(b) | !is_finite(a));
    return signed_as(signed_as(size, a), b);
  }
  let below = mantissa_of(b);
  let isLess = mantissa_of(a) < below;
  let above = mantissa_of(a) << u32(isLess);
  let inverse = 1 / f32(below);
  var quotient = i32(f32(above) * inverse * 0x1p23f);
  quotient += i32(round(f32((above << 23u) - quotient * below) * inverse));
  let rest = 2 * ((above << 23u) - quotient * below);
  quotient += i32(rest > below) - i32(rest < -below);
  let exponent = exponent_of(a) - exponent_of(b) + 127 - i32(isLess);
  let tiny = rounded_shift(u32(quotient), u32(clamp(1 - exponent, 1, 26)));
  let bits = select(min((u32(min(exponent, 255) - 1) << 23u) + u32(quotient), 0x7f800000u), tiny, exponent < 1);
  return signed_as(signed_as(bitcast<f32>(bits), a), b);
}
fn root(x: f32) -> f32 {
  if (less(x, 0)) { return ${NAN}; }
  if (!is_normal(x)) { return select(x, sqrt(x), is_finite(x) & !is_zero(x)); }
  let square = mantissa_of(x) << u32(1 - (exponent_of(x) & 1));
  var estimate = i32(sqrt(f32(square) * 0x1p23f));
  estimate += i32(round(f32((square << 23u) - estimate * estimate) / f32(2 * estimate)));
  let rest = (square << 23u) - estimate * estimate;
  estimate += i32(rest > estimate) - i32(rest <= -estimate);
  return bitcast<f32>(((((exponent_of(x) + 127) >> 1u) - 1) << 23u) + estimate);
}
fn half_power(x: f32) -> f32 { return select(root(select(x, 0, is_zero(x))), ${INFINITY}, bitcast<u32>(x) == 0xff800000u); }`;

/** A vec2f is a number in two parts, whose sum is good to some 28 bits. */
const POWERS = /* wgsl */ `
fn scaled(fraction: f32, n: f32) -> f32 {
  // 2^n may not be a normal float, but both halves of it are.
  let half = i32(n) >> 1u;
  return settled(fraction * bitcast<f32>((half + 127) << 23u)) * bitcast<f32>((i32(n) - half + 127) << 23u);
}
fn exponential(x: f32) -> f32 {
  if (bitcast<u32>(magnitude(x)) > bitcast<u32>(104f)) { return select(select(${INFINITY}, 0, bitcast<i32>(x) < 0), x, is_nan(x)); }
  let n = round(x * ${float(Math.LOG2E)});
  let r = settled(x - n * ${float(LN2_HIGH)}) - n * ${float(LN2_LOW)};
  return scaled(${polynomial("r", [1, 1, ...EXP_REMAINDER])}, n);
}
fn expm1(x: f32) -> f32 {
  return select(exponential(x) - 1, ${polynomial("x", [1, ...EXP_REMAINDER])} * x, less(magnitude(x), ${float(Math.LN2 / 2)}));
}
fn long_exp(x: vec2f) -> f32 {
  let n = round((x.x + x.y) * ${float(Math.LOG2E)});
  let high = settled(x.x - n * ${float(LN2_HIGH)});
  let low = settled(x.y - n * ${float(LN2_LOW)});
  // r = a + b, where a is a multiple of 2^-11, so that 1 + a + a * a / 2 is exact.
  let a = round((high + low) * 0x1p11f) * 0x1p-11f;
  let b = settled(settled(high - a) + low);
  let head = settled(1 + a + 0.5 * a * a);
  let tail = ${polynomial("a", EXP_TAIL)} * a * a * a;
  return scaled(settled(head + settled((head + tail) * (b + 0.5 * b * b) + tail)), n);
}
fn leading(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) & 0xfffff000u); }
fn long_log(x: f32) -> vec2f {
  // ln(2^e * m) = e ln 2 + 2 atanh s, where s = (m - 1) / (m + 1). A product of two leading parts is exact.
  let isTiny = exponent_of(x) == 0;
  let bits = bitcast<i32>(select(x, f32(bitcast<i32>(x)), isTiny));
  let exponent = (bits - 0x3f3504f3) >> 23u;
  let m = bitcast<f32>(bits - (exponent << 23u));
  let e = f32(exponent - select(0, 149, isTiny));
  let above = settled(m - 1);
  let below = settled(m + 1);
  let s = above / below;
  let sHigh = leading(s);
  let belowLow = settled(m - settled(leading(below) - 1));
  let sLow = (settled(above - sHigh * leading(below)) - sHigh * belowLow) / below;
  let square = (sHigh + sLow) * (sHigh + sLow);
  let first = settled(e * ${float(LN2_HIGH)});
  let rest = settled((sHigh + sLow) * square * ${polynomial("square", ATANH_REMAINDER)} + (2 * sLow + e * ${float(LN2_LOW)}));
  let high = leading(first + 2 * sHigh + rest);
  return vec2f(high, settled(settled(settled(first - high) + 2 * sHigh) + rest));
}
fn logarithm(x: f32) -> f32 {
  if (is_zero(x)) { return ${float(Number.NEGATIVE_INFINITY)}; }
  if (bitcast<u32>(x) >= 0x7f800000u) { return select(x, ${NAN}, bitcast<i32>(x) < 0); }
  let parts = long_log(x);
  return parts.x + parts.y;
}
fn log1p(x: f32) -> f32 {
  let u = settled(x + 1);
  return select(logarithm(u) * divide(x, u - 1), x, equal(u, 1) | equal(u, ${INFINITY}));
}
fn power(x: f32, y: f32) -> f32 {
  if (is_zero(y) | equal(x, 1)) { return 1; }
  let isFraction = !equal(floor(y), y);
  if (is_nan(x) | is_nan(y) | (isFraction & less(x, 0) & is_finite(x))) { return ${NAN}; }
  let size = magnitude(x);
  let parts = long_log(size);
  var result = select(${INFINITY}, 0, less(size, 1) == less(0, y));
  if (equal(size, 1)) {
    result = 1;
  } else if (is_finite(size) & !is_zero(size) & less(magnitude(y * parts.x), 105)) {
    result = long_exp(vec2f(settled(leading(y) * parts.x), settled(settled(y - leading(y)) * parts.x + y * parts.y)));
  }
  return select(result, signed_as(result, x), !isFraction & !equal(floor(0.5 * y), 0.5 * y));
}`;

const SINES = /* wgsl */ `
fn turn_bits(place: u32) -> u32 {
  // 32 bits of 1/2π, where place 64 is the first after the binary point.
  var words = array(${TURN_WORDS.map((word) => `${word}u`).join(", ")});
  return shl64(vec2u(words[(place >> 5u) + 1u], words[place >> 5u]), place & 31u).y;
}
fn shifted_sine(angle: f32, quarters: u32) -> f32 {
  // For angle = m 2^e, only 64 bits of 1/2π matter, and whole turns wrap away.
  if (!is_finite(angle)) { return ${NAN}; }
  var r = angle;
  var quadrant = quarters;
  if (angle > ${float(Math.PI / 4)}) {
    let place = u32(exponent_of(angle) - 150 + 64);
    let turns = mul64(vec2u(u32(mantissa_of(angle)), 0u), vec2u(turn_bits(place + 32u), turn_bits(place)));
    quadrant += ((turns.y >> 29u) + 1u) >> 1u;
    r = from_int64(shl64(turns, 2u)) * ${float(Math.PI * 2 ** -65)};
  }
  let square = r * r;
  let value = select(${polynomial("square", SINE)} * r, ${polynomial("square", COSINE)}, (quadrant & 1u) == 1u);
  return signed_as(value, bitcast<f32>(quadrant << 30u));
}
fn sine(x: f32) -> f32 { return signed_as(shifted_sine(magnitude(x), 0u), x); }
fn cosine(x: f32) -> f32 { return shifted_sine(magnitude(x), 1u); }`;

export const MATH = [EXACT, POWERS, SINES, sigmoidal("erf", ERF), sigmoidal("hyperbolic_tangent", TANH)].join("\n");
