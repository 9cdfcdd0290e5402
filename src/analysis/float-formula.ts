/** Float arithmetic on sizes, followed only where no step rounds, or where rounding cannot change a whole result. */
import * as D from "../dims/index.ts";
import type { Precondition, Ratio } from "../graph/fact.ts";
import { heldIn, whole } from "../ops/ratios.ts";
import { isFloat } from "../tensor/dtype.ts";
import type { Formula } from "../tensor/formula.ts";

type RatioOperation = (a: Ratio, b: Ratio) => Ratio | undefined;

const MAX_EXPONENT = 4;

/** base^exponent, for a small exponent that is a plain number. */
export const power = (base: D.Dim, exponent: D.Dim): D.Dim | undefined =>
  typeof exponent === "number" && exponent >= 0 && exponent <= MAX_EXPONENT
    ? D.product(new Array<D.Dim>(exponent).fill(base))
    : undefined;

const isPowerOfTwo = (dim: D.Dim) => typeof dim === "number" && 2 ** Math.round(Math.log2(dim)) === dim;

function fraction(top: D.Dim, bottom: D.Dim, preconditions: readonly Precondition[] = []): Ratio {
  const quotient = D.exactDiv(top, bottom);
  if (quotient !== undefined) return whole(quotient, preconditions);
  const a = D.exactDiv(top, 2);
  const b = D.exactDiv(bottom, 2);
  if (a !== undefined && b !== undefined) return fraction(a, b, preconditions);
  const inverse = D.exactDiv(bottom, top);
  if (typeof inverse === "number" && inverse > 0 && top !== 1) return fraction(1, inverse, preconditions);
  return { top, bottom, rounded: !isPowerOfTwo(bottom), preconditions };
}

/** Brings both ratios to a common denominator, and combines the numerators. */
const aligned =
  (combine: (a: D.Dim, b: D.Dim) => D.Dim, isTest = false): RatioOperation =>
  (a, b) =>
    fraction(combine(D.mul(a.top, b.bottom), D.mul(b.top, a.bottom)), isTest ? 1 : D.mul(a.bottom, b.bottom));

const divide: RatioOperation = (a, b) => {
  if (b.top === 0) return undefined;
  const sign = typeof b.top === "number" ? Math.sign(b.top) : 1;
  if (typeof b.top !== "number" && !D.knownAtMost(0, b.top)) return undefined;
  return fraction(D.mul(sign, a.top, b.bottom), D.mul(sign, b.top, a.bottom), sign > 0 ? [[1, b.top]] : []);
};

/** Half goes to the even neighbour: floor(x + 1/2), less 1 where x + 1/2 is an odd integer. */
function round({ top, bottom }: Ratio): Ratio {
  const raised = D.add(D.mul(2, top), bottom);
  const unit = D.mul(2, bottom);
  const isOddTie = D.isEqual(D.mod(raised, D.mul(2, unit)), unit);
  return whole(D.sub(D.floorDiv(raised, unit), isOddTie));
}

/** The square root of a product in which each factor occurs twice. */
function squareRoot({ top, bottom }: Ratio): Ratio | undefined {
  const root = bottom === 1 ? D.exactSqrt(top) : undefined;
  return root === undefined ? undefined : whole(root);
}

const ON_EXACT: Partial<Record<Formula["op"], RatioOperation>> = {
  add: aligned(D.add),
  sub: aligned(D.sub),
  min: aligned(D.min),
  max: aligned(D.max),
  eq: aligned(D.isEqual, true),
  lt: aligned(D.isLess, true),
  le: aligned((a, b) => D.sub(1, D.isLess(b, a)), true),
  mul: (a, b) => fraction(D.mul(a.top, b.top), D.mul(a.bottom, b.bottom)),
  div: divide,
  round,
  sqrt: squareRoot,
  pow(a, b) {
    const top = a.bottom === 1 && b.bottom === 1 ? power(a.top, b.top) : undefined;
    return top === undefined ? undefined : whole(top);
  },
};

const ON_ROUNDED: Partial<Record<Formula["op"], RatioOperation>> = {
  neg: (a) => ({ ...a, top: D.neg(a.top) }),
  abs: (a) => ({ ...a, top: D.max(a.top, D.neg(a.top)) }),
  floor: (a) => whole(D.floorDiv(a.top, a.bottom)),
  ceil: (a) => whole(D.ceilDiv(a.top, a.bottom)),
};

function converted({ dtype }: Formula, a: Ratio): Ratio | undefined {
  if (dtype === "bool") return whole(D.sub(1, D.isEqual(a.top, 0)));
  if (!isFloat(dtype)) return whole(D.truncDiv(a.top, a.bottom));
  return a;
}

/** One step that reads or gives a float. The result has only the preconditions of this step. */
export function floatStep(part: Formula, args: readonly Ratio[]): Ratio | undefined {
  const [a, b] = args.map((arg) => ({ ...arg, preconditions: [] }));
  const step = ON_ROUNDED[part.op] ?? (args.some(({ rounded }) => rounded) ? undefined : ON_EXACT[part.op]);
  const result = part.op === "cast" ? converted(part, a) : step?.(a, b);
  // What is rounded to a whole number is no further from 0 than the next one, which the type holds too.
  const isSafe = !isFloat(part.dtype) || part.op === "floor" || part.op === "ceil" || part.op === "round";
  return result && !isSafe ? heldIn(part.dtype, result) : result;
}
