/** Floats that are computed from sizes, as exact fractions of dims. */
import * as D from "../dims/index.ts";
import { dependsOnData, Fact, MAX_VALUES, type Precondition, type Ratio, type Ratios } from "../graph/fact.ts";
import { type DType, isFloat } from "../tensor/dtype.ts";
import type { OpContext } from "./context.ts";

export const whole = (top: D.Dim, preconditions: readonly Precondition[] = []): Ratio => ({
  top,
  bottom: 1,
  preconditions,
});

/** Every whole number below this is a value of the type. */
export const EXACT_BELOW: Partial<Record<DType, number>> = { float32: 2 ** 24, float64: 2 ** 52 };

const MAX_BOTTOM = 2 ** 20;

export function ratioOfNumber(value: number): Ratio | undefined {
  for (let bottom = 1; bottom <= MAX_BOTTOM; bottom *= 2) {
    if (Number.isSafeInteger(value * bottom)) return { top: value * bottom + 0, bottom, preconditions: [] };
  }
  return undefined;
}

export const withRatios = (fact: Fact, ratios: Ratios | undefined): Fact =>
  ratios?.some(Boolean) ? { ...fact, ratios } : fact;

/** The row-major contents of a small tensor of numbers. */
export function ratiosOf(fact: Fact): Ratios | undefined {
  const { constant, dtype } = fact;
  if (!dtype || !isFloat(dtype)) return Fact.valuesOf(fact)?.map((dim) => whole(dim));
  if (!constant) return fact.ratios;
  return constant.size <= MAX_VALUES ? Array.from(constant.tensor().numbers(), ratioOfNumber) : undefined;
}

/** A float with a factor above this is inexact at sizes that do occur, as n * 0.7 is at n = 2. */
const MAX_FACTOR = 15;

/** Adds the preconditions under which `dtype` holds the top exactly. Undefined if common sizes break them. */
export function heldIn(dtype: DType, ratio: Ratio): Ratio | undefined {
  const limit = EXACT_BELOW[dtype];
  if (limit === undefined || dependsOnData(ratio.top)) return undefined;
  let digits = ratio.top;
  // A power of two only moves the exponent. In a quotient that is rounded, every digit counts.
  while (!ratio.rounded && digits !== 0 && D.exactDiv(digits, 2) !== undefined) digits = D.floorDiv(digits, 2);
  const fits = ({ coefficient, atoms }: D.Term) =>
    Math.abs(coefficient) <= (atoms.length > 0 ? (MAX_FACTOR * limit) / 2 ** 24 : limit / 16);
  if (typeof digits === "number" ? Math.abs(digits) >= limit : !D.structureOf(digits).every(fits)) return undefined;
  const sides = [digits, D.neg(digits)].filter((side) => !D.knownAtMost(side, limit - 1));
  return { ...ratio, preconditions: [...ratio.preconditions, ...sides.map((side): Precondition => [side, limit - 1])] };
}

const inexact = (a: string, b: string) => `a number that is computed from sizes is exact only if ${a} is at most ${b}`;

/** Whether the ratio's preconditions can be assumed, so that the node may use it in place of the float. */
export const mayRelyOn = (op: OpContext, { preconditions }: Ratio): boolean =>
  preconditions.every(([left, right]) => op.assumeAtMost(left, right, inexact));
