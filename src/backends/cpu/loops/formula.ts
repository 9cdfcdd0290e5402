/** Formulas as IR. */

import type { Dim } from "../../../dims/index.ts";
import type { Epilogue } from "../../../plan/kernel-calls.ts";
import { DTYPES, type DType, integerRange, isFloat, isInteger } from "../../../tensor/dtype.ts";
import { constantOf, type Formula, input, isNeverZero, partsOf } from "../../../tensor/formula.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { apply, constant, type IrOperation, IrValue } from "../ir/value.ts";
import {
  asNumbers,
  asScalars,
  asVector,
  fitsLane,
  forEachVector,
  type Lanes,
  type LaneValues,
  liveLanes,
  packLanes,
  read,
  type Stream,
  write,
} from "./lanes.ts";
import * as math from "./math.ts";
import { asQuantised, quantisedValue, raisedRounding } from "./quantising.ts";
import { cos, sin } from "./trigonometry.ts";

type Kind = "float" | "integer" | "bool";

/** The widest integers are computed as i64, which cannot hold a uint64. */
function kindOf(dtype: DType): Kind | undefined {
  if (dtype === "float32" || dtype === "float16" || dtype === "bfloat16") return "float";
  if (isInteger(dtype) && dtype !== "uint64") return "integer";
  return dtype === "bool" ? "bool" : undefined;
}

type PrimitiveEmitter = (k: KernelBuilder, ...args: IrValue[]) => IrValue;
type PrimitiveEmitters = Partial<Record<Formula["op"], PrimitiveEmitter>>;

function sameInIr(...ops: (IrOperation & Formula["op"])[]): PrimitiveEmitters {
  const rules: PrimitiveEmitters = {};
  for (const op of ops) rules[op] = (_, first, ...rest) => apply(op, first, ...rest);
  return rules;
}

const not = (mask: IrValue) => apply("xor", mask, 1);

/** Dividing the least int64 by -1 traps. */
const withoutMinusOne = (divisor: IrValue) => divisor.ne(-1).select(divisor, 1);

/** How each primitive is emitted, by the kind of its operands. An integer rule serves both vectors and single lanes. */
const RULES: Record<Kind, PrimitiveEmitters> = {
  float: {
    ...sameInIr("neg", "abs", "floor", "ceil", "round", "sqrt", "add", "sub", "mul", "div", "min", "max"),
    ...sameInIr("eq", "lt", "le"),
    exp: math.exp,
    expm1: math.expm1,
    log: math.log,
    log1p: math.log1p,
    erf: math.erf,
    tanh: math.tanh,
    sin,
    cos,
  },
  integer: {
    ...sameInIr("add", "sub", "mul", "min", "max", "and", "or", "xor", "eq", "lt", "le"),
    neg: (_, x) => x.mul(-1),
    abs: (_, x) => x.max(x.mul(-1)),
    not: (_, x) => apply("xor", x, -1),
    div: (_, x, divisor) => divisor.eq(-1).select(x.mul(-1), x.div(withoutMinusOne(divisor))),
    rem: (_, x, divisor) => x.rem(withoutMinusOne(divisor)),
    mod(k, x, divisor) {
      const rest = k.let(x.rem(withoutMinusOne(divisor)));
      const hasOtherSign = rest.ne(0).and(apply("xor", rest, divisor).lt(0));
      return hasOtherSign.select(rest.add(divisor), rest);
    },
  },
  bool: {
    ...sameInIr("and", "or", "xor"),
    not: (_, x) => not(x),
    eq: (_, a, b) => not(apply("xor", a, b)),
  },
};

/** Vectors of integers have no instructions for these. */
const DIVISIONS: readonly Formula["op"][] = ["div", "rem", "mod"];

/** Beyond this, repeated multiplication loses more than a few ulps. */
const MAX_EXPONENT = 8;

function powerRule(exponent: number): PrimitiveEmitter | undefined {
  const size = Math.abs(exponent);
  // A power of a reciprocal would multiply its rounding error, and 10^-2 would not be 0.01.
  const isChain = exponent >= 0 ? Number.isInteger(4 * size) && size <= MAX_EXPONENT : size === 1 || size === 0.5;
  if (!isChain)
    return Math.fround(exponent) === exponent ? (k, x) => math.power(k, x, math.floats(exponent)) : undefined;
  if (!Number.isInteger(size)) {
    const ofRoot = powerRule(2 * exponent);
    return ofRoot && ((k, x) => ofRoot(k, k.let(math.halfPower(x))));
  }
  return (k, x) => (exponent < 0 ? math.floats(1).div(x) : math.wholePower(k, x, size));
}

/** The rule for a part that is neither a leaf, a cast nor a choice. */
function ruleFor({ op, args: [first, second] }: Extract<Formula, { args: unknown }>): PrimitiveEmitter | undefined {
  const kind = kindOf(first.dtype);
  if (kind === "float" && op === "pow" && second) {
    if (second.op === "constant") return powerRule(constantOf(second));
    return kindOf(second.dtype) === "float" ? math.power : undefined;
  }
  // Dividing by 0 must be reported, which a formula cannot do.
  if (kind === "integer" && DIVISIONS.includes(op) && !(second && isNeverZero(second))) return undefined;
  return kind && RULES[kind][op];
}

export function supportsFormula(formula: Formula): boolean {
  return partsOf(formula).every((part) => {
    if (!kindOf(part.dtype)) return false;
    // Going through float32 would round twice.
    if (part.op === "cast") return !(part.dtype === "bfloat16" && isInteger(part.args[0].dtype));
    return !("args" in part) || part.op === "select" || ruleFor(part) !== undefined;
  });
}

function wrap(x: IrValue, dtype: DType): IrValue {
  const { kind, bits } = DTYPES[dtype];
  const spare = (x.type === "vi32" ? 32 : 64) - bits;
  if (spare === 0) return x;
  return kind === "int" ? x.shl(spare).shr(spare) : x.and(2 ** bits - 1);
}

const packed = (k: KernelBuilder, lanes: readonly IrValue[]) =>
  packLanes(
    k,
    lanes.map((lane) => lane.convert("i32")),
  );
const maskOf = (k: KernelBuilder, conditions: readonly IrValue[]) => packed(k, conditions).ne(0);

/** Converts integers that were computed a lane at a time to the form in which their type is held. */
const fromLanes = (k: KernelBuilder, lanes: readonly IrValue[], dtype: DType): LaneValues =>
  fitsLane(dtype) ? wrap(packed(k, lanes), dtype) : lanes.map((lane) => wrap(lane, dtype));

/** The least and the greatest number that a part can give, as far as its type or a clamp around it says. */
function boundsOf(part: Formula): number[] {
  if (isInteger(part.dtype)) return integerRange(part.dtype).map(Number);
  if ((part.op !== "min" && part.op !== "max") || part.args[1].op !== "constant") return [-Infinity, Infinity];
  const extreme = Math[part.op];
  const limit = constantOf(part.args[1]);
  return boundsOf(part.args[0]).map((bound) => extreme(bound, limit));
}

/** Whether a part is a float that was rounded, and has since only been shifted or clamped by integers. */
function isRounded(part: Formula): boolean {
  if (part.op !== "add" && part.op !== "min" && part.op !== "max") return part.op === "round";
  const [x, by] = part.args;
  return (by.op === "cast" ? isInteger(by.args[0].dtype) : Number.isInteger(constantOf(by))) && isRounded(x);
}

function toInteger(k: KernelBuilder, x: LaneValues, source: Formula, to: DType, live: number): LaneValues {
  if (!(x instanceof IrValue && fitsLane(to))) {
    const lanes = asScalars(k, isFloat(source.dtype) ? math.wrapToSigned(k, asVector(x), 64) : x, live);
    return fromLanes(
      k,
      lanes.map((lane) => lane.convert("i64")),
      to,
    );
  }
  const [low, high] = boundsOf(source);
  const [least, greatest] = integerRange(to);
  if (low >= least && high <= greatest) {
    return DTYPES[to].bits <= 16 && isRounded(source) ? math.smallInteger(x) : x.convert("vi32");
  }
  return wrap(isFloat(source.dtype) ? math.wrapToSigned(k, x, 32).convert("vi32") : asNumbers(x), to);
}

function cast(k: KernelBuilder, x: LaneValues, source: Formula, to: DType, live: number): LaneValues {
  if (to === "bool")
    return x instanceof IrValue
      ? x.ne(0)
      : maskOf(
          k,
          x.map((lane) => lane.ne(0)),
        );
  if (isInteger(to)) return toInteger(k, x, source, to, live);
  if (source.dtype === "bool") return asVector(x).select(math.floats(1), 0);
  const float = k.let(
    x instanceof IrValue
      ? x.convert("vf32")
      : packLanes(
          k,
          x.map((lane) => lane.convert("f32")),
        ),
  );
  if (to === "float16") return math.roundToFloat16(k, float);
  return to === "bfloat16" ? math.roundToBfloat16(float) : float;
}

function emitPart(
  k: KernelBuilder,
  part: Formula,
  args: readonly LaneValues[],
  inputAt: (i: number) => LaneValues,
  live: number,
): LaneValues {
  const { dtype } = part;
  switch (part.op) {
    case "input":
      return inputAt(part.index);
    case "constant":
      if (!fitsLane(dtype)) return new Array(live).fill(constant(BigInt(part.value), "i64"));
      return constant(Number(part.value), dtype === "bool" ? "vbool" : isInteger(dtype) ? "vi32" : "vf32");
    case "cast":
      return cast(k, args[0], part.args[0], dtype, live);
    case "select": {
      if (fitsLane(dtype)) return asVector(args[0]).select(asVector(args[1]), asVector(args[2]));
      const [conditions, a, b] = args.map((arg) => asScalars(k, arg, live));
      return conditions.map((condition, lane) => condition.ne(0).select(a[lane], b[lane]));
    }
  }
  const rule = ruleFor(part);
  if (!rule) throw new TypeError(`no kernel computes ${part.op} of ${part.args[0].dtype}; ask supportsFormula first`);
  if (args[0] instanceof IrValue && !(isInteger(dtype) && DIVISIONS.includes(part.op))) {
    const holdsExponent = part.op === "pow" && part.args[1].op === "constant";
    const vector = rule(k, ...(holdsExponent ? [args[0]] : args.map(asVector)));
    return isInteger(dtype) ? wrap(vector, dtype) : vector;
  }
  const scalars = args.map((arg) => asScalars(k, arg, live));
  const lanes = scalars[0].map((_, lane) => rule(k, ...scalars.map((arg) => arg[lane])));
  return dtype === "bool" ? maskOf(k, lanes) : fromLanes(k, lanes, dtype);
}

/** If a part has the form 1 + e^x, returns x. */
function exponentBesideOne(part: Formula): Formula | undefined {
  if (part.op !== "add") return undefined;
  const [one, power] = part.args[0].op === "exp" ? part.args.toReversed() : part.args;
  return constantOf(one) === 1 && power.op === "exp" ? power.args[0] : undefined;
}

/** If a part is x / 1, x · 1 or x - 0 in float32, returns x. A quantiser's scale and zero point often are such. */
function unchangedOperand(part: Formula): Formula | undefined {
  if (part.dtype !== "float32" || (part.op !== "div" && part.op !== "mul" && part.op !== "sub")) return undefined;
  return Object.is(constantOf(part.args[1]), part.op === "sub" ? 0 : 1) ? part.args[0] : undefined;
}

/** formula(...inputs) for one vector of each stream. `result` is one more input, after the streams, as an epilogue expects. */
export function computeFormula(
  k: KernelBuilder,
  formula: Formula,
  inputs: readonly Stream[],
  lanes: Lanes,
  result?: IrValue,
): LaneValues {
  const inputAt = (i: number) => (i === inputs.length && result ? result : read(k, inputs[i], lanes));
  const computed = new Map<Formula, LaneValues>();
  const roundings = new Map<Formula, IrValue>();
  /** Some patterns of several parts have a shorter form. */
  function shortcut(part: Formula): LaneValues | undefined {
    const quantised = asQuantised(part);
    if (quantised) {
      const { rounding } = quantised;
      const raised =
        roundings.get(rounding.cast) ?? k.let(raisedRounding(asVector(compute(rounding.source)), rounding));
      roundings.set(rounding.cast, raised);
      return quantisedValue(raised, quantised, part.dtype);
    }
    const exponent = exponentBesideOne(part);
    if (exponent) return math.onePlusExp(k, asVector(compute(exponent)));
    const operand = unchangedOperand(part);
    return operand && compute(operand);
  }
  function compute(part: Formula): LaneValues {
    const known = computed.get(part);
    if (known) return known;
    const elements =
      shortcut(part) ?? emitPart(k, part, "args" in part ? part.args.map(compute) : [], inputAt, liveLanes(k, lanes));
    const held = elements instanceof IrValue ? k.let(elements) : elements.map((lane) => k.let(lane));
    computed.set(part, held);
    return held;
  }
  return compute(formula);
}

/** Computes a formula into the first stream, from the others. */
export function emitFormula(
  k: KernelBuilder,
  formula: Formula,
  [output, ...inputs]: readonly Stream[],
  lanes: Lanes,
  result?: IrValue,
): void {
  write(k, output, lanes, computeFormula(k, formula, inputs, lanes, result));
}

/** The primitives that take many instructions. */
const COSTLY: readonly Formula["op"][] = ["exp", "expm1", "log", "log1p", "erf", "tanh", "sin", "cos", "pow", "sqrt"];

/**
 * Whether a formula would spend most of its time on moving scalars into and out of vectors. An element at a time is then
 * as fast, and takes a small part of the code.
 */
function isBetterByElement(formula: Formula, streams: readonly Stream[]): boolean {
  const isScattered = ({ first, stride }: Stream, i: number) => {
    const { known = 1 } = stride;
    return !fitsLane(first.dtype) || (known !== 1 && (i === 0 || (known !== 0 && known !== 2)));
  };
  const steps = partsOf(formula).filter((part) => "args" in part && fitsLane(part.args[part.args.length - 1].dtype));
  const cost = steps.reduce(
    (sum, { op, dtype }) => sum + (COSTLY.includes(op) || (op === "div" && isFloat(dtype)) ? 10 : 1),
    0,
  );
  return cost < 3 * streams.filter(isScattered).length;
}

/** Computes a formula along a run of `count` elements of an axis of `extent`, into the first stream from the others. */
export function emitFormulaRun(
  k: KernelBuilder,
  formula: Formula,
  streams: readonly Stream[],
  extent: Dim,
  count: IrValue,
): void {
  const emit = (lanes: Lanes) => emitFormula(k, formula, streams, lanes);
  if (isBetterByElement(formula, streams)) k.for(0, count, 1, (start) => emit({ start, count: k.size(1) }));
  else forEachVector(k, extent, count, emit);
}

export const NO_EPILOGUE: Epilogue = { formula: input(0, "float32"), inputs: [] };
