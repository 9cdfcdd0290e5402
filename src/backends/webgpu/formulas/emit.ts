/** Formulas as WGSL. Each step of float arithmetic is `settled`, so it rounds as IEEE 754 says, whatever follows it. */
import { present } from "../../../errors.ts";
import { DTYPES, type DType, isInteger } from "../../../tensor/dtype.ts";
import { constantOf, type Formula, isNeverZero, partsOf } from "../../../tensor/formula.ts";
import { isHalf } from "../../../tensor/halves.ts";
import { float, literal, typeOf, type WgslType } from "../wgsl/types.ts";

type Rule = (a: string, b: string) => string;
type Rules = Partial<Record<Formula["op"], Rule>>;
type Operation = Extract<Formula, { args: unknown }>;

const call =
  (name: string): Rule =>
  (...args) =>
    `${name}(${args.join(", ")})`;

const infix =
  (operator: string): Rule =>
  (a, b) =>
    `(${a} ${operator} ${b})`;

const rounding =
  (name: string): Rule =>
  (x) =>
    `signed_as(magnitude(${name}(${x})), ${x})`;

const BITWISE: Rules = { and: infix("&"), or: infix("|"), xor: infix("^"), not: (x) => `~${x}` };

const WORDS: Rules = {
  ...BITWISE,
  add: infix("+"),
  sub: infix("-"),
  mul: infix("*"),
  div: infix("/"),
  eq: infix("=="),
  lt: infix("<"),
  le: infix("<="),
  min: call("min"),
  max: call("max"),
  neg: (x) => `(0 - ${x})`,
  abs: call("abs"),
};

/** How each primitive is written, by the type of its operands. */
const RULES: Record<WgslType, Rules> = {
  f32: {
    add: infix("+"),
    // The compiler would take x - x for 0.
    sub: (a, b) => `(${a} + settled(-${b}))`,
    mul: infix("*"),
    div: call("divide"),
    pow: call("power"),
    eq: call("equal"),
    lt: call("less"),
    min: call("minimum"),
    max: call("maximum"),
    abs: call("magnitude"),
    floor: rounding("floor"),
    ceil: rounding("ceil"),
    round: rounding("round"),
    sqrt: call("root"),
    exp: call("exponential"),
    expm1: call("expm1"),
    log: call("logarithm"),
    log1p: call("log1p"),
    erf: call("erf"),
    tanh: call("hyperbolic_tangent"),
    sin: call("sine"),
    cos: call("cosine"),
    neg: (x) => `signed_as(${x}, -1)`,
    le: (a, b) => `(less(${a}, ${b}) | equal(${a}, ${b}))`,
  },
  i32: { ...WORDS, rem: call("rem32"), mod: call("mod32") },
  u32: { ...WORDS, rem: infix("%"), mod: infix("%") },
  vec2u: {
    ...BITWISE,
    add: call("add64"),
    sub: call("sub64"),
    mul: call("mul64"),
    abs: call("abs64"),
    lt: call("less64"),
    div: call("div64"),
    rem: call("rem64"),
    mod: call("mod64"),
    neg: (x) => `negated_if(${x}, true)`,
    eq: (a, b) => `all(${a} == ${b})`,
    le: (a, b) => `!less64(${b}, ${a})`,
    min: (a, b) => `select(${b}, ${a}, less64(${a}, ${b}))`,
    max: (a, b) => `select(${a}, ${b}, less64(${a}, ${b}))`,
  },
  bool: { and: infix("&"), or: infix("|"), xor: infix("!="), eq: infix("=="), not: (x) => `!${x}` },
};

const isComputable = (dtype: DType) =>
  dtype === "float32" || isHalf(dtype) || dtype === "bool" || (isInteger(dtype) && dtype !== "uint64");

/** The powers that need no logarithm. */
const POWERS = new Map<number, Rule>([
  [-1, (x) => `divide(1, ${x})`],
  [-0.5, (x) => `divide(1, half_power(${x}))`],
  [0.5, (x) => `half_power(${x})`],
  [1, (x) => x],
  [2, (x) => `(${x} * ${x})`],
  [3, (x) => `(${x} * ${x} * ${x})`],
]);

function powerRule(exponent: Formula): Rule | undefined {
  if (exponent.op !== "constant") return typeOf(exponent.dtype) === "f32" ? RULES.f32.pow : undefined;
  const value = constantOf(exponent);
  return (
    POWERS.get(value) ?? (Math.fround(value) === value ? (x) => `power(${x}, settled(${float(value)}))` : undefined)
  );
}

function castRule(from: DType, to: DType): Rule | undefined {
  const source = typeOf(from);
  const type = typeOf(to);
  if (type === "bool") return (x) => (source === "f32" ? `!is_zero(${x})` : `any(${x} != ${source}(0))`);
  const wide = (x: string) => {
    if (source === "f32") return `to_int64(${x})`;
    return source === "vec2u" ? x : source === "i32" ? `widened(${x})` : `vec2u(u32(${x}), 0u)`;
  };
  if (type === "vec2u") return wide;
  if (type !== "f32")
    return (x) => `${type}(${source === "f32" ? `to_int32(${x})` : source === "vec2u" ? `${x}.x` : x})`;
  // Going through float32 would round twice.
  if (to === "bfloat16" && isInteger(from)) return undefined;
  const single = (x: string) => (source === "vec2u" ? `from_int64(${x})` : `f32(${x})`);
  return isHalf(to) ? (x) => `from_${to}(to_${to}(${single(x)}))` : single;
}

function ruleFor({ op, dtype, args: [first, second] }: Operation): Rule | undefined {
  const type = typeOf(first.dtype);
  if (op === "cast") return castRule(first.dtype, dtype);
  if (op === "pow") return type === "f32" ? powerRule(present(second)) : undefined;
  // Dividing by 0 must be reported, which a formula cannot do.
  const isDivision = isInteger(dtype) && (op === "div" || op === "rem" || op === "mod");
  return isDivision && !isNeverZero(present(second)) ? undefined : RULES[type][op];
}

export const supportsFormula = (formula: Formula): boolean =>
  partsOf(formula).every(
    (part) => isComputable(part.dtype) && (!("args" in part) || part.op === "select" || ruleFor(part) !== undefined),
  );

/** A result as its type holds it. */
function finished(value: string, dtype: DType): string {
  const { bits } = DTYPES[dtype];
  if (typeOf(dtype) === "f32") return `settled(${value})`;
  return isInteger(dtype) && bits < 32 ? `extractBits(${value}, 0u, ${bits}u)` : value;
}

function partCode(part: Formula, args: readonly string[], inputAt: (index: number, type: WgslType) => string): string {
  if (part.op === "input") {
    const value = inputAt(part.index, typeOf(part.dtype));
    return typeOf(part.dtype) === "f32" ? `settled(${value})` : value;
  }
  if (part.op === "constant") return finished(literal(part.value, part.dtype), part.dtype);
  if (part.op === "select") return finished(`select(${args[2]}, ${args[1]}, ${args[0]})`, part.dtype);
  return finished(present(ruleFor(part))(...(args as [string, string])), part.dtype);
}

/**
 * A function for a formula, from its parameters on, and the arguments that give it these values for inputs. A formula may
 * have more inputs than a function may have parameters, so there is one array for each type.
 */
export function formulaCode(formula: Formula, values: readonly string[]): { text: string; args: string[] } {
  const inputs = new Map<WgslType, number[]>();
  function inputAt(index: number, type: WgslType): string {
    const known = inputs.get(type) ?? [];
    if (!known.includes(index)) inputs.set(type, [...known, index]);
    return `${type}s[${present(inputs.get(type)).indexOf(index)}]`;
  }
  const parts = partsOf(formula);
  const names = new Map(parts.map((part, place) => [part, `v${place}`]));
  const steps = parts.map((part) => {
    const args = "args" in part ? part.args.map((arg) => present(names.get(arg))) : [];
    return `let ${names.get(part)} = ${partCode(part, args, inputAt)};`;
  });
  const arrayOf = (type: WgslType, { length }: readonly number[]) => `array<${type}, ${length}>`;
  const parameters = Array.from(inputs, ([type, indices]) => `${type}s: ${arrayOf(type, indices)}`);
  const body = [...steps, `return ${names.get(formula)};`].join("\n  ");
  return {
    text: `(${parameters.join(", ")}) -> ${typeOf(formula.dtype)} {\n  ${body}\n}`,
    args: Array.from(
      inputs,
      ([type, indices]) => `${arrayOf(type, indices)}(${indices.map((i) => values[i]).join(", ")})`,
    ),
  };
}
