/** The reference evaluation of formulas. Floats are computed as doubles, and rounded once, into the result's type. */
import { InvalidModelError } from "../../errors.ts";
import { converterTo } from "../../tensor/convert.ts";
import { allocate, DTYPES, type Elements, isBigInt, isFloat, type Scalar } from "../../tensor/dtype.ts";
import { type BinaryPrimitive, type Formula, partsOf, type UnaryPrimitive } from "../../tensor/formula.ts";
import { type Shape, sizeOf } from "../../tensor/shape.ts";
import { roundHalfEven } from "../../tensor/small-floats.ts";
import { Tensor } from "../../tensor/tensor.ts";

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

type Table<T> = Partial<Record<BinaryPrimitive, (a: T, b: T) => T>>;

const FLOAT_BINARY: Table<number> = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  div: (a, b) => a / b,
  rem: (a, b) => a % b,
  mod: (a, b) => (a % b !== 0 && a % b < 0 !== b < 0 ? (a % b) + b : a % b),
  // IEEE 754 makes 1 of these, where JavaScript makes NaN.
  pow: (a, b) => (a === 1 || (a === -1 && Math.abs(b) === Number.POSITIVE_INFINITY) ? 1 : a ** b),
  min: Math.min,
  max: Math.max,
};

function divisor(b: bigint): bigint {
  if (b === 0n) throw new InvalidModelError("an integer is divided by zero");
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

type Step = (a: Scalar, b: Scalar, c: Scalar) => Scalar;

/** One primitive on scalars. Integer results are wrapped into their type at once. */
function stepOf(part: Extract<Formula, { args: unknown }>): Step {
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
    return isFloat(dtype) ? (apply as Step) : (a) => convert(apply(Number(a)));
  }
  const [real, whole] = [FLOAT_BINARY[op as BinaryPrimitive], INTEGER_BINARY[op as BinaryPrimitive]];
  const floats = args.filter((arg) => isFloat(arg.dtype)).length;
  if (floats === 2 && real) return real as Step;
  if (floats === 1 && real) return (a, b) => convert(real(Number(a), Number(b)));
  if (floats === 0 && whole) return (a, b) => convert(whole(BigInt(a), BigInt(b)));
  throw new TypeError(`${op} is not defined on ${dtype}`);
}

/** Elements computed at a time, so that the parts of a formula take little memory. */
const CHUNK = 4096;

export function evaluateFormula(formula: Formula, inputs: readonly Tensor[], shape: Shape): Tensor {
  const size = sizeOf(shape);
  const storage = allocate(formula.dtype, size);
  const result: Elements = storage;
  const width = Math.min(size, CHUNK);
  const columns = new Map<Formula, Scalar[]>();
  const fills = partsOf(formula).map((part): ((start: number, count: number) => void) => {
    const column = new Array<Scalar>(width);
    columns.set(part, column);
    if (part.op === "constant") return () => column.fill(part.value);
    if (part.op === "input") {
      const input = inputs[part.index];
      if (input.size === 1) return () => column.fill(input.get());
      const { data } = input.broadcastTo(shape);
      return (start, count) => {
        for (let i = 0; i < count; i++) column[i] = data[start + i];
      };
    }
    const step = stepOf(part);
    const [a, b = a, c = a] = part.args.map((arg) => columns.get(arg) as Scalar[]);
    return (_, count) => {
      for (let i = 0; i < count; i++) column[i] = step(a[i], b[i], c[i]);
    };
  });
  const last = columns.get(formula) as Scalar[];
  const convert = converterTo(formula.dtype);
  for (let start = 0; start < size; start += CHUNK) {
    const count = Math.min(CHUNK, size - start);
    for (const fill of fills) fill(start, count);
    for (let i = 0; i < count; i++) result[start + i] = convert(last[i]);
  }
  return new Tensor(formula.dtype, shape, storage);
}
