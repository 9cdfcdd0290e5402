/** Formulas as WGSL. */
import { type Formula, partsOf } from "../../../tensor/formula.ts";
import { literal, typeOf } from "../wgsl/types.ts";

const INFIX: Partial<Record<Formula["op"], string>> = {
  add: "+",
  sub: "-",
  mul: "*",
  div: "/",
  eq: "==",
  lt: "<",
  le: "<=",
};

function partCode(part: Formula, [a, b, c]: readonly string[]): string | undefined {
  const type = typeOf(part.dtype);
  if (part.op === "input") return `x${part.index}`;
  if (part.op === "constant") return literal(part.value, part.dtype);
  if (part.op === "select") return `select(${c}, ${b}, ${a})`;
  const from = typeOf(part.args[0].dtype);
  if (from === "vec2u" || type === "vec2u") return undefined;
  if (part.op === "cast") return `${type}(${a})`;
  if (from === "bool")
    return part.op === "not" ? `!${a}` : `${a} ${{ and: "&", or: "|", eq: "==" }[part.op as string] ?? "!="} ${b}`;
  if (INFIX[part.op]) return `${a} ${INFIX[part.op]} ${b}`;
  if (part.op === "neg") return `-${a}`;
  if (from === "f32" && (part.op === "min" || part.op === "max")) return `${part.op}imum(${a}, ${b})`;
  const isBuiltin = ["abs", "floor", "ceil", "round", "sqrt", "exp", "log", "erf", "tanh", "sin", "cos", "min", "max"];
  return isBuiltin.includes(part.op) ? `${part.op}(${[a, b].filter(Boolean).join(", ")})` : undefined;
}

export const supportsFormula = (formula: Formula): boolean =>
  partsOf(formula).every((part) => part.dtype !== "float64" && partCode(part, []) !== undefined);

/** A function for a formula, from its parameters on, and the input that each parameter stands for. */
export function formulaCode(formula: Formula): { text: string; inputs: number[] } {
  const parts = partsOf(formula);
  const names = new Map(parts.map((part, place) => [part, `v${place}`]));
  const inputs = new Map(parts.flatMap((part) => (part.op === "input" ? [[part.index, part.dtype] as const] : [])));
  const steps = parts.map((part) => {
    const args = "args" in part ? part.args.map((arg) => names.get(arg) as string) : [];
    return `let ${names.get(part)} = ${partCode(part, args)};`;
  });
  const parameters = Array.from(inputs, ([index, dtype]) => `x${index}: ${typeOf(dtype)}`);
  const text = `(${parameters.join(", ")}) -> ${typeOf(formula.dtype)} {\n  ${steps.join("\n  ")}\n  return ${names.get(formula)};\n}`;
  return { text, inputs: [...inputs.keys()] };
}
