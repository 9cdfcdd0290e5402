/**
 * Typed scalar expressions. An elementwise op is one formula, which the reference interpreter evaluates, the analysis
 * applies to dims, and the kernels turn into vector code. Fusing ops is applying one formula to others.
 */
import { converterTo, type ScalarLike } from "./convert.ts";
import type { DType, Scalar } from "./dtype.ts";

/** `round` goes to the even neighbour on a tie. `not` is logical on bool, and bitwise on integers. */
export type UnaryPrimitive =
  | ("neg" | "abs" | "not" | "floor" | "ceil" | "round" | "sqrt" | "exp" | "expm1" | "log" | "log1p" | "erf")
  | ("sin" | "cos" | "tan" | "asin" | "acos" | "atan" | "sinh" | "cosh" | "tanh" | "asinh" | "acosh" | "atanh");

/**
 * On integers, arithmetic wraps, `div` truncates, and dividing by 0 is an error. `rem` has the dividend's sign and
 * `mod` the divisor's. `min` and `max` give NaN if either side is NaN. The sides of `pow` may differ in type.
 */
export type BinaryPrimitive =
  ("add" | "sub" | "mul" | "div" | "rem" | "mod" | "pow" | "min" | "max") | ("and" | "or" | "xor" | "shl" | "shr");

export type ComparisonPrimitive = "eq" | "lt" | "le";

/** A formula is a DAG: a part used twice is one object, and is computed once. */
export type Formula = { readonly dtype: DType } & (
  | { readonly op: "input"; readonly index: number }
  | { readonly op: "constant"; readonly value: Scalar }
  | { readonly op: UnaryPrimitive | "cast"; readonly args: readonly [Formula] }
  | { readonly op: BinaryPrimitive | ComparisonPrimitive; readonly args: readonly [Formula, Formula] }
  | { readonly op: "select"; readonly args: readonly [Formula, Formula, Formula] }
);

/** A plain number takes the type of the formula beside it. */
export type FormulaOperand = Formula | number;

export const input = (index: number, dtype: DType): Formula => ({ op: "input", index, dtype });

/** Narrow floats are computed as float32, so a constant beside one keeps float32's precision. */
export function constant(value: ScalarLike, dtype: DType): Formula {
  const precision = dtype === "float16" || dtype === "bfloat16" ? "float32" : dtype;
  return { op: "constant", value: converterTo(precision)(value), dtype };
}

function lift(a: FormulaOperand, b: FormulaOperand): [Formula, Formula] {
  const typed = typeof a === "number" ? b : a;
  if (typeof typed === "number") throw new TypeError("one operand must be a formula, to give the type");
  const lifted = (x: FormulaOperand) => (typeof x === "number" ? constant(x, typed.dtype) : x);
  return [lifted(a), lifted(b)];
}

export const unary =
  (op: UnaryPrimitive) =>
  (x: Formula): Formula => ({ op, args: [x], dtype: x.dtype });

export const binary =
  (op: BinaryPrimitive) =>
  (a: FormulaOperand, b: FormulaOperand): Formula => {
    const args = lift(a, b);
    return { op, args, dtype: args[0].dtype };
  };

const comparison =
  (op: ComparisonPrimitive) =>
  (a: FormulaOperand, b: FormulaOperand): Formula => ({ op, args: lift(a, b), dtype: "bool" });

export const [neg, abs, not, sqrt] = (["neg", "abs", "not", "sqrt"] as const).map(unary);
export const [exp, expm1, log, log1p, erf, tanh] = (["exp", "expm1", "log", "log1p", "erf", "tanh"] as const).map(
  unary,
);
export const [add, sub, mul, div, pow] = (["add", "sub", "mul", "div", "pow"] as const).map(binary);
export const [min, max, and, or] = (["min", "max", "and", "or"] as const).map(binary);
export const [eq, lt, le] = (["eq", "lt", "le"] as const).map(comparison);

export function select(condition: Formula, ifTrue: FormulaOperand, ifFalse: FormulaOperand): Formula {
  const [a, b] = lift(ifTrue, ifFalse);
  return { op: "select", args: [condition, a, b], dtype: a.dtype };
}

/** Floats round to nearest; integers truncate, then wrap. */
export const cast = (x: Formula, dtype: DType): Formula => (x.dtype === dtype ? x : { op: "cast", args: [x], dtype });

/** NaN for a part that is no constant. */
export const constantOf = (formula: Formula): number =>
  formula.op === "constant" ? Number(formula.value) : Number.NaN;

/** Whether an integer is a constant other than 0, or has the form `x == 0 ? c : x` with such a constant. */
export function isNeverZero(part: Formula): boolean {
  if (part.op !== "select") return Math.abs(constantOf(part)) > 0;
  const [test, substitute, x] = part.args;
  return test.op === "eq" && test.args[0] === x && constantOf(test.args[1]) === 0 && isNeverZero(substitute);
}

const argumentsOf = (part: Formula): readonly Formula[] => ("args" in part ? part.args : []);

/** Every part of a formula once, operands before their users. The formula itself comes last. */
export function partsOf(formula: Formula, operandsOf = argumentsOf): Formula[] {
  const parts = new Set<Formula>();
  // A Sum is as deep as it has inputs, which the call stack would not hold.
  const path = [formula];
  while (path.length > 0) {
    const part = path[path.length - 1];
    const next = operandsOf(part).find((operand) => !parts.has(operand));
    if (next) path.push(next);
    else parts.add(path.pop() as Formula);
  }
  return [...parts];
}

/** The same formula, with what `replace` gives in place of a part. It is not asked about the operands of such a part. */
export function withParts(formula: Formula, replace: (part: Formula) => Formula | undefined): Formula {
  const rewritten = new Map<Formula, Formula | undefined>();
  function keptOperands(part: Formula): readonly Formula[] {
    if (!rewritten.has(part)) rewritten.set(part, replace(part));
    return rewritten.get(part) ? [] : argumentsOf(part);
  }
  for (const part of partsOf(formula, keptOperands)) {
    if (rewritten.get(part)) continue;
    const args = argumentsOf(part).map((arg) => rewritten.get(arg));
    rewritten.set(part, args.length > 0 ? ({ ...part, args } as unknown as Formula) : part);
  }
  return rewritten.get(formula) as Formula;
}

/** The same formula, with what `replace` gives in place of each input. */
export const withInputs = (formula: Formula, replace: (index: number, dtype: DType) => Formula): Formula =>
  withParts(formula, (part) => (part.op === "input" ? replace(part.index, part.dtype) : undefined));
