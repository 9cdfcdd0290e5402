/**
 * The parts of a formula that quantise a float, and those that dequantise the result again. Written out step by step
 * they take a dozen instructions. Here they share one clamp and one addition.
 */
import { type DType, integerRange, isInteger } from "../../../tensor/dtype.ts";
import type { Formula } from "../../../tensor/formula.ts";
import { apply, type IrValue } from "../ir/value.ts";
import { fitsLane } from "./lanes.ts";
import { floats, ROUNDER, ROUNDER_BITS } from "./math.ts";

/** Integers up to this size can be added to `ROUNDER`, and to each other, without rounding. */
const MAX_INTEGER = 2 ** 20;

/** round(source), kept within [low, high]. NaN gives `ifNaN`, which lies in that range. */
export interface Rounding {
  /** The cast that ends the quantiser. Parts that share it can share the work. */
  readonly cast: Formula;
  readonly source: Formula;
  readonly low: number;
  readonly high: number;
  readonly ifNaN: number;
}

/** A part whose value is that of a rounding, plus `offset`. */
export interface Quantised {
  readonly rounding: Rounding;
  readonly offset: number;
}

/** If a part is op(x, n) for a small integer constant n, returns x and n. */
function withInteger(part: Formula | undefined, op: Formula["op"]): [Formula, number] | undefined {
  if (part?.op !== op || !("args" in part)) return undefined;
  const [x, second] = part.args;
  const n = second?.op === "constant" ? Number(second.value) : Number.NaN;
  return Number.isInteger(n) && Math.abs(n) <= MAX_INTEGER ? [x, n] : undefined;
}

function holds(dtype: DType, low: number, high: number): boolean {
  if (Math.max(-low, high) > MAX_INTEGER) return false;
  if (!isInteger(dtype)) return dtype === "float32";
  const [least, greatest] = integerRange(dtype);
  return fitsLane(dtype) && low >= least && high <= greatest;
}

/** Matches integer(min(max(round(x) + zero, low), high)). The cast turns NaN into 0. */
function asQuantiser(cast: Formula, clamp: Formula): Quantised | undefined {
  const upper = withInteger(clamp, "min");
  const lower = withInteger(upper?.[0], "max");
  if (!upper || !lower || clamp.dtype !== "float32" || !isInteger(cast.dtype)) return undefined;
  const [rounded, zero] = withInteger(lower[0], "add") ?? [lower[0], 0];
  const low = lower[1];
  const high = upper[1];
  if (rounded.op !== "round" || low > 0 || high < 0) return undefined;
  const rounding = { cast, source: rounded.args[0], low: low - zero, high: high - zero, ifNaN: -zero };
  return { rounding, offset: zero };
}

/** Matches a quantiser, and any casts and additions of integers after it that neither round nor wrap. */
export function asQuantised(part: Formula, depth = 8): Quantised | undefined {
  if (depth === 0) return undefined;
  const shifted = (operands: [Formula, number] | undefined, sign: number) => {
    const inner = operands && asQuantised(operands[0], depth - 1);
    return inner && { ...inner, offset: inner.offset + sign * operands[1] };
  };
  const found =
    part.op === "cast"
      ? (asQuantiser(part, part.args[0]) ?? asQuantised(part.args[0], depth - 1))
      : (shifted(withInteger(part, "add"), 1) ?? shifted(withInteger(part, "sub"), -1));
  if (!found) return undefined;
  const { rounding, offset } = found;
  return holds(part.dtype, rounding.low + offset, rounding.high + offset) ? found : undefined;
}

/** The rounding of x, plus `ROUNDER`. Its limits are integers, so it may clamp before it rounds. */
export function raisedRounding(x: IrValue, { low, high, ifNaN }: Rounding): IrValue {
  const number = ifNaN === low ? x : x.eq(x).select(x, ifNaN + 0);
  return apply("greater", floats(low), number).min(high).add(ROUNDER);
}

/** The value of a quantised part, from the result of `raisedRounding`. */
export const quantisedValue = (raised: IrValue, { offset }: Quantised, dtype: DType): IrValue =>
  isInteger(dtype) ? raised.bitcast("vi32").sub(ROUNDER_BITS - offset) : raised.sub(ROUNDER - offset);
