import * as D from "../dims/index.ts";
import { DTYPES, type DType, integerRange, isInteger } from "../tensor/dtype.ts";
import { type Formula, partsOf } from "../tensor/formula.ts";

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

/** Whether a type holds a dim without wrapping. What is computed from sizes is taken to fit 32 bits, as sizes do. */
function fits(dim: D.Dim, dtype: DType): boolean {
  if (dtype === "int64") return true;
  if (dtype === "int32" && typeof dim !== "number" && D.symbolsOf(dim).every(({ kind }) => kind !== "value")) {
    const atOnes = D.substitute(dim, () => 1);
    return typeof atOnes === "number" && Math.abs(atOnes) < 2 ** 24;
  }
  const [[low, high], [least, greatest]] = [D.bounds(dim), integerRange(dtype)];
  return low >= least && high <= greatest;
}

function partOnDims(part: Formula, args: readonly D.Dim[], inputs: readonly D.Dim[]): D.Dim | undefined {
  const [a, b, c] = args;
  if (part.op === "input") return inputs[part.index];
  if (part.op === "constant") return Number.isSafeInteger(Number(part.value)) ? Number(part.value) : undefined;
  if (part.op === "select") return D.select(a, b, c);
  if (part.op === "cast") return part.dtype === "bool" ? D.sub(1, D.isEqual(a, 0)) : a;
  return ((part.dtype === "bool" ? ON_BOOLEANS[part.op] : undefined) ?? ON_INTEGERS[part.op])?.(a, b);
}

/** A formula on integers and booleans, applied to dims. Undefined where no dim says exactly what it gives. */
export function formulaOnDims(formula: Formula, inputs: readonly D.Dim[]): D.Dim | undefined {
  const results = new Map<Formula, D.Dim>();
  for (const part of partsOf(formula)) {
    const isBool = DTYPES[part.dtype].kind === "bool";
    if (!isBool && !isInteger(part.dtype)) return undefined;
    const args = "args" in part ? part.args.map((arg) => results.get(arg) as D.Dim) : [];
    const result = partOnDims(part, args, inputs);
    if (result === undefined || !(isBool || fits(result, part.dtype))) return undefined;
    results.set(part, result);
  }
  return results.get(formula);
}
