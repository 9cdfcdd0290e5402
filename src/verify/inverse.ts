/** Solves an elementwise formula for one of its inputs. */
import * as F from "../tensor/formula.ts";

/** A formula's value as a float64, in which all solving is done. */
export const real = (formula: F.Formula): F.Formula => F.cast(formula, "float64");

/** The inputs that a formula reads. */
export const inputsOf = (formula: F.Formula): number[] =>
  F.partsOf(formula).flatMap((part) => (part.op === "input" ? [part.index] : []));

/** No finite number has an exponential of 0. This one is 0 beside 1 in every float type. */
const NEARLY_ZERO = 1e-20;

const logOf = (y: F.Formula) => F.log(F.max(y, NEARLY_ZERO));

/** Given the wanted result `y` and the other operand, the value of the operand on `side`. */
type Inverse = (y: F.Formula, other: F.Formula, side: number) => F.Formula;

/** For primitives that give their operand back, or something near it, over some range. */
const same: Inverse = (y) => y;

const INVERSES: Partial<Record<F.Formula["op"], Inverse>> = {
  add: (y, other) => F.sub(y, other),
  sub: (y, other, side) => (side === 0 ? F.add(y, other) : F.sub(other, y)),
  mul: (y, other) => F.div(y, other),
  div: (y, other, side) => (side === 0 ? F.mul(y, other) : F.div(other, y)),
  pow: (y, other, side) => (side === 0 ? F.pow(y, F.div(1, other)) : F.div(logOf(y), F.log(other))),
  neg: (y) => F.neg(y),
  sqrt: (y) => F.mul(y, y),
  exp: logOf,
  expm1: (y) => logOf(F.add(y, 1)),
  log: (y) => F.exp(y),
  log1p: (y) => F.expm1(y),
  tanh: (y) => F.div(F.sub(logOf(F.add(1, y)), logOf(F.sub(1, y))), 2),
  abs: same,
  cast: same,
  ceil: same,
  floor: same,
  max: same,
  min: same,
  round: same,
  select: same,
};

/**
 * A value for an input at which `formula` comes to `wanted`, if the other inputs stay as they are. Where the input is
 * used twice, as in `x * sigmoid(x)`, only its first use is solved for, so the answer is an estimate.
 */
export function solve(
  formula: F.Formula,
  wanted: F.Formula,
  isFree: (index: number) => boolean,
): { index: number; value: F.Formula } | undefined {
  let part = formula;
  let value = wanted;
  while (part.op !== "input") {
    if (!("args" in part)) return undefined;
    const operands: readonly F.Formula[] = part.op === "select" ? part.args.slice(1) : part.args;
    const side = operands.findIndex((operand) => inputsOf(operand).some(isFree));
    const inverse = INVERSES[part.op];
    if (side < 0 || !inverse) return undefined;
    value = inverse(value, real(operands[1 - side] ?? operands[side]), side);
    part = operands[side];
  }
  return isFree(part.index) ? { index: part.index, value } : undefined;
}
