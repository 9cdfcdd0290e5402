/** Differentiates the formulas of elementwise ops, and writes formulas as ONNX ops. */
import { present } from "../errors.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Composer } from "../ops/definition.ts";
import { castTo } from "../ops/elementwise/operands.ts";
import { isFloat } from "../tensor/dtype.ts";
import type { Formula } from "../tensor/formula.ts";
import * as F from "../tensor/formula.ts";
import { Tensor } from "../tensor/tensor.ts";

/** The change in a value for a small change in the input. `undefined` stands for 0 everywhere. */
type Differential = Formula | undefined;

const square = (x: Formula) => F.mul(x, x);
const apply = (primitive: F.UnaryPrimitive, x: Formula) => F.unary(primitive)(x);
const plus = (a: Differential, b: Differential) => (a && b ? F.add(a, b) : (a ?? b));
const minus = (a: Differential, b: Differential) => (a && b ? F.sub(a, b) : (a ?? (b && F.neg(b))));
const times = (change: Differential, factor: Formula) => change && F.mul(change, factor);
const either = (condition: Formula, a: Differential, b: Differential) =>
  (a ?? b) && F.select(condition, a ?? 0, b ?? 0);
const logistic = (z: Formula) => F.div(1, F.add(1, F.exp(z)));

/** How y = f(x) changes when x changes by d. A primitive that is absent is constant between its steps. */
const UNARY: Partial<Record<Formula["op"], (d: Formula, x: Formula, y: Formula) => Formula>> = {
  cast: (d, _, y) => F.cast(d, y.dtype),
  neg: (d) => F.neg(d),
  abs: (d, x) => F.select(F.lt(0, x), d, F.select(F.lt(x, 0), F.neg(d), 0)),
  sqrt: (d, _, y) => F.div(d, F.mul(y, 2)),
  exp: (d, _, y) => F.mul(d, y),
  expm1: (d, x) => F.mul(d, F.exp(x)),
  log: (d, x) => F.div(d, x),
  log1p: (d, x) => F.div(d, F.add(x, 1)),
  erf: (d, x) => F.mul(d, F.mul(F.exp(F.neg(square(x))), 2 / Math.sqrt(Math.PI))),
  sin: (d, x) => F.mul(d, apply("cos", x)),
  cos: (d, x) => F.neg(F.mul(d, apply("sin", x))),
  tan: (d, _, y) => F.mul(d, F.add(1, square(y))),
  asin: (d, x) => F.div(d, F.sqrt(F.sub(1, square(x)))),
  acos: (d, x) => F.neg(F.div(d, F.sqrt(F.sub(1, square(x))))),
  atan: (d, x) => F.div(d, F.add(1, square(x))),
  sinh: (d, x) => F.mul(d, apply("cosh", x)),
  cosh: (d, x) => F.mul(d, apply("sinh", x)),
  tanh: (d, _, y) => F.mul(d, F.sub(1, square(y))),
  asinh: (d, x) => F.div(d, F.sqrt(F.add(square(x), 1))),
  acosh: (d, x) => F.div(d, F.sqrt(F.sub(square(x), 1))),
  atanh: (d, x) => F.div(d, F.sub(1, square(x))),
};

type BinaryRule = (da: Differential, db: Differential, a: Formula, b: Formula, y: Formula) => Differential;

const remainder: BinaryRule = (da, db, a, b, y) => minus(da, times(db, apply("round", F.div(F.sub(a, y), b))));

/** At a tie, `min` and `max` follow their second operand, so that Relu has the slope 0 at 0. */
const BINARY: Partial<Record<Formula["op"], BinaryRule>> = {
  add: plus,
  sub: minus,
  mul: (da, db, a, b) => plus(times(da, b), times(db, a)),
  div: (da, db, _, b, y) => F.div(present(minus(da, times(db, y))), b),
  rem: remainder,
  mod: remainder,
  min: (da, db, _, b, y) => either(F.lt(y, b), da, db),
  max: (da, db, _, b, y) => either(F.lt(b, y), da, db),
  pow(da, db, a, b, y) {
    const n = F.cast(b, a.dtype);
    const byBase = F.mul(n, F.pow(a, F.select(F.eq(n, 0), 0, F.sub(n, 1))));
    return plus(times(da, byBase), times(db && F.cast(db, a.dtype), F.mul(y, F.log(F.select(F.eq(a, 0), 1, a)))));
  },
};

/** If a formula has the form a / (1 + e^z), returns z. */
function gateOf(part: Formula): Formula | undefined {
  if (part.op !== "div" || part.args[1].op !== "add") return undefined;
  const [one, power] = part.args[1].args;
  return one.op === "constant" && one.value === 1 && power.op === "exp" ? power.args[0] : undefined;
}

/**
 * How a formula changes when one input changes by `seed`. An elementwise op's Jacobian is diagonal, so this is also
 * the gradient. Going forwards makes each `select` come last, where it hides an overflow on the side not taken.
 */
export function derivative(formula: Formula, input: number, seed: Formula): Differential {
  const changes = new Map<Formula, Differential>();
  const changeOf = (y: Formula): Differential => {
    if (!isFloat(y.dtype) || y.op === "constant") return undefined;
    if (y.op === "input") return y.index === input ? F.cast(seed, y.dtype) : undefined;
    if (y.op === "select") return either(y.args[0], changes.get(y.args[1]), changes.get(y.args[2]));
    const [a, b] = y.args;
    const [da, db] = y.args.map((arg) => changes.get(arg));
    if (!da && !db) return undefined;
    if (!b) return da && UNARY[y.op]?.(da, a, y);
    const z = gateOf(y);
    if (!z) return BINARY[y.op]?.(da, db, a, b, y);
    // The quotient rule would give 0·∞ where e^z overflows.
    const gate = a.op === "constant" && a.value === 1 ? y : logistic(z);
    return plus(times(da, gate), times(changes.get(z), F.mul(y, F.sub(gate, 1))));
  };
  for (const part of F.partsOf(formula)) changes.set(part, changeOf(part));
  return changes.get(formula);
}

/** Any other primitive has the name of its op. */
const OP_NAMES: Partial<Record<Formula["op"], string>> = {
  eq: "Equal",
  lt: "Less",
  le: "LessOrEqual",
  select: "Where",
};

/** Adds the ops of a formula, but for the parts that `written` holds already. */
export function writeFormula(
  graph: Composer,
  formula: Formula,
  inputs: readonly OutletId[],
  written: Map<Formula, OutletId>,
): OutletId {
  const outletOf = (part: Formula) => written.get(part) as OutletId;
  const operandsOf = (part: Formula): readonly Formula[] => {
    if (!("args" in part)) return [];
    const gate = gateOf(part);
    return gate ? [part.args[0], gate] : part.args;
  };
  const spell = (part: Formula): OutletId => {
    if (part.op === "input") return inputs[part.index];
    if (part.op === "constant") return graph.constant(Tensor.scalar(part.value, part.dtype));
    const args = operandsOf(part).map(outletOf);
    if (gateOf(part)) return graph.op("Mul", [args[0], graph.op("Sigmoid", [graph.op("Neg", [args[1]])])]);
    if (part.op === "cast") return castTo(graph, args[0], part.dtype);
    if (part.op === "expm1") return graph.op("Sub", [graph.op("Exp", args), 1]);
    if (part.op === "log1p") return graph.op("Log", [graph.op("Add", [args[0], 1])]);
    if (part.op === "rem") return graph.op("Mod", args, { fmod: 1 });
    return graph.op(OP_NAMES[part.op] ?? part.op[0].toUpperCase() + part.op.slice(1), args);
  };
  for (const part of F.partsOf(formula, (part) => (written.has(part) ? [] : operandsOf(part)))) {
    if (!written.has(part)) written.set(part, spell(part));
  }
  return outletOf(formula);
}
