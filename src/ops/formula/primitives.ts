/** What each primitive of a formula does to scalars. */
import { InvalidModelError } from "../../errors.ts";
import { converterTo } from "../../tensor/convert.ts";
import { DTYPES, isBigInt, isFloat, type Scalar } from "../../tensor/dtype.ts";
import type { BinaryPrimitive, Formula, UnaryPrimitive } from "../../tensor/formula.ts";
import { roundHalfEven } from "../../tensor/small-floats.ts";

/** erf(x) = 2/√π · e^(-x²) · Σ 2ⁿ x^(2n+1) / (2n+1)!!, whose terms never cancel. Beyond 6 it is 1 to a double. */
function erf(x: number): number {
  if (Math.abs(x) > 6) return Math.sign(x);
  let sum = x;
  for (let term = x, n = 3; Math.abs(term) > 1e-17 * Math.abs(sum); n += 2) {
    term *= (2 * x * x) / n;
    sum += term;
  }
  return Math.min(Math.max((2 / Math.sqrt(Math.PI)) * Math.exp(-x * x) * sum, -1), 1);
}

const floatUnary = (op: Exclude<UnaryPrimitive, "not">): ((x: number) => number) =>
  op === "neg" ? (x) => -x : op === "round" ? roundHalfEven : op === "erf" ? erf : Math[op];

/** C's pow. */
function power(a: number, b: number): number {
  // IEEE 754 makes 1 of these, where JavaScript makes NaN.
  if (a === 1 || (a === -1 && Math.abs(b) === Number.POSITIVE_INFINITY)) return 1;
  // V8 misses 10 ** -4 by an ulp. The reciprocal of an exact power rounds only once.
  const isOfWholeNumbers = b < 0 && Number.isInteger(a) && Number.isInteger(b);
  return isOfWholeNumbers && Number.isSafeInteger(a ** -b) ? 1 / a ** -b : a ** b;
}

type Table<T> = Partial<Record<BinaryPrimitive, (a: T, b: T) => T>>;

const FLOAT_BINARY: Table<number> = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  div: (a, b) => a / b,
  rem: (a, b) => a % b,
  mod: (a, b) => (a % b !== 0 && a % b < 0 !== b < 0 ? (a % b) + b : a % b),
  pow: power,
  min: Math.min,
  max: Math.max,
};

export const DIVIDED_BY_ZERO = "an integer is divided by zero";

function divisor(b: bigint): bigint {
  if (b === 0n) throw new InvalidModelError(DIVIDED_BY_ZERO);
  return b;
}

/** By squaring, modulo 2^64, so that a huge exponent costs nothing. A negative one truncates the reciprocal. */
function integerPower(base: bigint, exponent: bigint): bigint {
  if (exponent < 0n) return base * base === 1n ? integerPower(base, -exponent) : 0n;
  let result = 1n;
  for (let square = base, rest = exponent; rest > 0n; rest >>= 1n, square = BigInt.asIntN(64, square * square)) {
    if (rest & 1n) result = BigInt.asIntN(64, result * square);
  }
  return result;
}

const INTEGER_BINARY: Table<bigint> = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  div: (a, b) => a / divisor(b),
  rem: (a, b) => a % divisor(b),
  mod: (a, b) => ((a % divisor(b)) + b) % b,
  pow: integerPower,
  min: (a, b) => (a - b < 0n ? a : b),
  max: (a, b) => (a - b > 0n ? a : b),
  and: (a, b) => a & b,
  or: (a, b) => a | b,
  xor: (a, b) => a ^ b,
  shl: (a, b) => (b < 64n ? a << b : 0n),
  shr: (a, b) => a >> b,
};

/** The same on integers of up to 32 bits, where plain numbers are exact and far quicker. */
const NARROW_BINARY: Table<number> = {
  add: FLOAT_BINARY.add,
  sub: FLOAT_BINARY.sub,
  mul: Math.imul,
  min: Math.min,
  max: Math.max,
  and: (a, b) => a & b,
  or: (a, b) => a | b,
  xor: (a, b) => a ^ b,
};

export type FormulaOperation = Extract<Formula, { args: unknown }>;

type ScalarFunction = (a: Scalar, b: Scalar, c: Scalar) => Scalar;

/** One primitive on scalars. Integer results are wrapped into their type at once. */
export function stepOf(part: FormulaOperation): ScalarFunction {
  const { op, dtype, args } = part;
  const convert = converterTo(dtype);
  if (op === "cast") return convert;
  if (op === "select") return (condition, a, b) => (condition ? a : b);
  if (op === "eq") return (a, b) => Number(a === b);
  if (op === "lt") return (a, b) => Number(a < b);
  if (op === "le") return (a, b) => Number(a <= b);
  if (op === "not") return DTYPES[dtype].kind === "bool" ? (a) => Number(!a) : (a) => convert(~BigInt(a));
  if (args.length === 1) {
    if (isBigInt(dtype) && op === "neg") return (a) => convert(-BigInt(a));
    if (isBigInt(dtype) && op === "abs") return (a) => convert(BigInt(a) < 0n ? -BigInt(a) : a);
    const apply = floatUnary(op as Exclude<UnaryPrimitive, "not">);
    return isFloat(dtype) ? (apply as ScalarFunction) : (a) => convert(apply(Number(a)));
  }
  const real = FLOAT_BINARY[op as BinaryPrimitive];
  const whole = INTEGER_BINARY[op as BinaryPrimitive];
  const floats = args.filter((arg) => isFloat(arg.dtype)).length;
  if (floats === 2 && real) return real as ScalarFunction;
  if (floats === 1 && real) return (a, b) => convert(real(Number(a), Number(b)));
  const narrow = NARROW_BINARY[op as BinaryPrimitive];
  if (floats === 0 && narrow && !isBigInt(dtype)) return (a, b) => convert(narrow(Number(a), Number(b)));
  if (floats === 0 && whole) return (a, b) => convert(whole(BigInt(a), BigInt(b)));
  throw new TypeError(`${op} is not defined on ${dtype}`);
}
