/** Arithmetic, comparisons, logic and the functions of one number. */
import * as F from "../../tensor/formula.ts";
import type { OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";

const binary = (type: string, formula: (a: F.Formula, b: F.Formula) => F.Formula): Definition => ({
  type,
  formula: (_, a, b) => formula(a, b),
});

const comparison: typeof binary = (type, formula) => ({ ...binary(type, formula), compares: true });

const unary = (type: string, formula: (x: F.Formula) => F.Formula): Definition => ({
  type,
  formula: (_, x) => formula(x),
});

const variadic = (type: string, formulaOfList: (terms: readonly F.Formula[]) => F.Formula): Definition => ({
  type,
  formula: (_, ...terms) => formulaOfList(terms),
  formulaOfList,
});

const fold = (combine: typeof F.add, terms: readonly F.Formula[]) => terms.reduce((a, b) => combine(a, b));

function isInfinite(op: OpContext, x: F.Formula): F.Formula {
  const [negative, positive] = [op.flag("detect_negative"), op.flag("detect_positive")];
  if (negative) return F.eq(positive ? F.abs(x) : F.neg(x), Number.POSITIVE_INFINITY);
  return positive ? F.eq(x, Number.POSITIVE_INFINITY) : F.lt(x, x);
}

export const arithmetic: Definition[] = [
  { ...binary("Add", F.add), commutes: "exactly" },
  binary("Sub", F.sub),
  { ...binary("Mul", F.mul), commutes: "exactly" },
  binary("Div", F.div),
  binary("Pow", F.pow),
  { type: "Mod", formula: (op, a, b) => F.binary(op.flag("fmod") ? "rem" : "mod")(a, b) },
  variadic("Sum", (terms) => fold(F.add, terms)),
  variadic("Mean", (terms) => F.div(fold(F.add, terms), terms.length)),
  { ...variadic("Min", (terms) => fold(F.min, terms)), commutes: "except for signed zeros", picks: true },
  { ...variadic("Max", (terms) => fold(F.max, terms)), commutes: "except for signed zeros", picks: true },

  { ...comparison("Equal", F.eq), commutes: "exactly" },
  comparison("Less", F.lt),
  comparison("LessOrEqual", F.le),
  comparison("Greater", (a, b) => F.lt(b, a)),
  comparison("GreaterOrEqual", (a, b) => F.le(b, a)),
  unary("IsNaN", (x) => F.not(F.eq(x, x))),
  { type: "IsInf", formula: isInfinite },
  { type: "Where", picks: true, formula: (_, condition, a, b) => F.select(condition, a, b) },

  { ...binary("And", F.and), commutes: "exactly" },
  { ...binary("Or", F.or), commutes: "exactly" },
  { ...binary("Xor", F.binary("xor")), commutes: "exactly" },
  { ...unary("Not", F.not), safeToSpeculate: true },
  { ...binary("BitwiseAnd", F.and), commutes: "exactly" },
  { ...binary("BitwiseOr", F.or), commutes: "exactly" },
  { ...binary("BitwiseXor", F.binary("xor")), commutes: "exactly" },
  unary("BitwiseNot", F.not),
  {
    type: "BitShift",
    formula: (op, x, by) => F.binary(op.choice("direction", ["LEFT", "RIGHT"]) === "LEFT" ? "shl" : "shr")(x, by),
  },

  { ...unary("Neg", F.neg), picks: true, safeToSpeculate: true },
  { ...unary("Abs", F.abs), picks: true, safeToSpeculate: true },
  unary("Sign", (x) => F.select(F.lt(0, x), 1, F.select(F.lt(x, 0), -1, x))),
  unary("Floor", F.unary("floor")),
  unary("Ceil", F.unary("ceil")),
  unary("Round", F.unary("round")),
  unary("Reciprocal", (x) => F.div(1, x)),
  unary("Sqrt", F.sqrt),
  unary("Exp", F.exp),
  unary("Log", F.log),
  unary("Erf", F.erf),
  unary("Sin", F.unary("sin")),
  unary("Cos", F.unary("cos")),
  unary("Tan", F.unary("tan")),
  unary("Asin", F.unary("asin")),
  unary("Acos", F.unary("acos")),
  unary("Atan", F.unary("atan")),
  unary("Sinh", F.unary("sinh")),
  unary("Cosh", F.unary("cosh")),
  unary("Tanh", F.tanh),
  unary("Asinh", F.unary("asinh")),
  unary("Acosh", F.unary("acosh")),
  unary("Atanh", F.unary("atanh")),
];
