import * as D from "../dims/index.ts";
import type { Precondition, Ratio, Ratios } from "../graph/fact.ts";
import { dependsOnData } from "../graph/fact.ts";
import { ratioOfNumber, whole } from "../ops/ratios.ts";
import { DTYPES, type DType, integerRange, isFloat, isInteger } from "../tensor/dtype.ts";
import { type Formula, partsOf } from "../tensor/formula.ts";
import { floatStep, power } from "./float-formula.ts";

type Binary = (a: D.Dim, b: D.Dim) => D.Dim | undefined;

const dividing =
  (divide: Binary): Binary =>
  (a, b) =>
    b === 0 ? undefined : divide(a, b);

const ON_INTEGERS: Partial<Record<Formula["op"], Binary>> = {
  neg: (a) => D.neg(a),
  abs: (a) => D.max(a, D.neg(a)),
  add: D.add,
  sub: D.sub,
  mul: D.mul,
  div: dividing(D.truncDiv),
  mod: dividing(D.mod),
  rem: dividing((a, b) => D.sub(a, D.mul(b, D.truncDiv(a, b)))),
  pow: power,
  min: D.min,
  max: D.max,
  eq: D.isEqual,
  lt: D.isLess,
  le: (a, b) => D.sub(1, D.isLess(b, a)),
};

const ON_BOOLEANS: Partial<Record<Formula["op"], Binary>> = {
  not: (a) => D.sub(1, a),
  and: D.min,
  or: D.max,
  xor: (a, b) => D.sub(1, D.isEqual(a, b)),
};

/**
 * The preconditions under which an integer type holds a dim without wrapping. Undefined if common sizes would break
 * them.
 */
function preconditionsToFit(dim: D.Dim, dtype: DType): Precondition[] | undefined {
  const [low, high] = D.bounds(dim);
  const [least, greatest] = integerRange(dtype);
  if (dtype === "int64" || (low >= least && high <= greatest)) return [];
  if (dtype !== "int32" || typeof dim === "number" || dependsOnData(dim)) return undefined;
  return [dim, D.neg(dim)].filter((side) => !D.knownAtMost(side, D.MAX_SIZE)).map((side) => [side, D.MAX_SIZE]);
}

function integerStep(part: Formula, [a, b, c]: readonly D.Dim[]): D.Dim | undefined {
  if (part.op === "select") return D.select(a, b, c);
  if (part.op === "cast") return part.dtype === "bool" ? D.sub(1, D.isEqual(a, 0)) : a;
  return ((part.dtype === "bool" ? ON_BOOLEANS[part.op] : undefined) ?? ON_INTEGERS[part.op])?.(a, b);
}

function step(part: Formula, args: readonly Ratio[], inputs: Ratios): Ratio | undefined {
  if (part.op === "input") return inputs[part.index];
  if (part.op === "constant") return ratioOfNumber(Number(part.value));
  if (part.op === "select" && typeof args[0].top === "number") return args[args[0].top === 0 ? 2 : 1];
  if (isFloat(part.dtype) || part.args.some(({ dtype }) => isFloat(dtype))) return floatStep(part, args);
  const result = integerStep(
    part,
    args.map(({ top }) => top),
  );
  return result === undefined ? undefined : whole(result);
}

const isBeyondRatios = (part: Formula) =>
  part.op === "constant" && isFloat(part.dtype) && Math.abs(Number(part.value)) > 2 ** 64;

/** Whether a part holds its first operand to a bound that no ratio reaches, as a Clip does where it lacks one. */
function isIdleBound(part: Formula): boolean {
  if (part.op !== "min" && part.op !== "max") return false;
  const [, bound] = part.args;
  return bound.op === "constant" && isBeyondRatios(bound) && Number(bound.value) > 0 === (part.op === "min");
}

/** A formula, applied to numbers that are computed from sizes. Undefined where no ratio says exactly what it gives. */
export function formulaOnRatios(formula: Formula, inputs: Ratios): Ratio | undefined {
  const results = new Map<Formula, Ratio>();
  const preconditions = new Map<string, Precondition>();
  for (const part of partsOf(formula)) {
    if (isBeyondRatios(part)) continue;
    const args = "args" in part ? part.args.map((arg) => results.get(arg)) : [];
    const result = isIdleBound(part) ? args[0] : args.every((arg) => arg !== undefined) && step(part, args, inputs);
    if (!result || DTYPES[part.dtype].kind === "string") return undefined;
    const toFit = isInteger(part.dtype) ? preconditionsToFit(result.top, part.dtype) : [];
    if (!toFit) return undefined;
    for (const precondition of [...result.preconditions, ...toFit])
      preconditions.set(precondition.map(D.keyOf).join(" "), precondition);
    results.set(part, result);
  }
  const result = results.get(formula);
  return result && { ...result, preconditions: [...preconditions.values()] };
}
