/** Floats that are computed from sizes, as exact fractions of dims. */
import * as D from "../dims/index.ts";
import { dependsOnData, Fact, MAX_VALUES } from "../graph/fact.ts";
import { type DType, isFloat } from "../tensor/dtype.ts";
import type { OpContext } from "./context.ts";

/** The first is at most the second. */
export type Proviso = readonly [D.Dim, D.Dim];

export interface Ratio {
  readonly top: D.Dim;
  /** Above 0. */
  readonly bottom: D.Dim;
  /** The float is only the nearest to the fraction. It still lies on the same side of every integer. */
  readonly rounded?: boolean;
  /** What must hold for all that to be so. */
  readonly provisos: readonly Proviso[];
}

export type Ratios = readonly (Ratio | undefined)[];

export const whole = (top: D.Dim, provisos: readonly Proviso[] = []): Ratio => ({ top, bottom: 1, provisos });

/** Every whole number below this is a value of the type. */
export const EXACT_BELOW: Partial<Record<DType, number>> = { float32: 2 ** 24, float64: 2 ** 52 };

const MAX_BOTTOM = 2 ** 20;

export function ratioOfNumber(value: number): Ratio | undefined {
  for (let bottom = 1; bottom <= MAX_BOTTOM; bottom *= 2) {
    if (Number.isSafeInteger(value * bottom)) return { top: value * bottom + 0, bottom, provisos: [] };
  }
  return undefined;
}

/** These hold only under their provisos, so they are no part of the fact, and no fact that is made from it has them. */
const attached = new WeakMap<Fact, Ratios>();

export function withRatios(fact: Fact, ratios: Ratios | undefined): Fact {
  if (!ratios?.some(Boolean)) return fact;
  const copy = { ...fact };
  attached.set(copy, ratios);
  return copy;
}

/** The row-major contents of a small tensor of numbers. */
export function ratiosOf(fact: Fact): Ratios | undefined {
  const { constant, dtype } = fact;
  if (!dtype || !isFloat(dtype)) return Fact.valuesOf(fact)?.map((dim) => whole(dim));
  if (!constant) return attached.get(fact);
  return constant.size <= MAX_VALUES ? Array.from(constant.tensor().numbers(), ratioOfNumber) : undefined;
}

/** A float with a factor above this is inexact at sizes that do occur, as n * 0.7 is at n = 2. */
const MAX_FACTOR = 15;

/** The ratio, with the provisos under which the type holds its top. Undefined where those ask too much. */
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
  return { ...ratio, provisos: [...ratio.provisos, ...sides.map((side): Proviso => [side, limit - 1])] };
}

const inexact = (a: string, b: string) => `a number that is computed from sizes is exact only if ${a} is at most ${b}`;

/** Whether the node may take the ratio for the number, as its provisos can be assumed. */
export const mayRelyOn = (op: OpContext, { provisos }: Ratio): boolean =>
  provisos.every(([left, right]) => op.assumeAtMost(left, right, inexact));
