/** What a step's arithmetic does to the size of its operands, as far as float16 is concerned. */
import { formulaBySlot, meaningOf } from "../../analysis/roundoff.ts";
import * as D from "../../dims/index.ts";
import { isOp } from "../../graph/op.ts";
import type { Formula } from "../../tensor/formula.ts";
import type { Read, Step } from "./flow.ts";

/**
 * - `square`, `exponential`, `sum`: the result may be far greater than the operand. `square` is any power above 1.
 * - `reciprocal`: the same, where the operand is small.
 * - `root`, `logarithm`, `bounded`, `periodic`: the result is of a modest size, however great the operand.
 */
export type Arithmetic =
  | ("square" | "exponential" | "sum" | "reciprocal" | "root" | "logarithm" | "bounded" | "periodic")
  | ("addition" | "quotient" | "other");

const OF_PRIMITIVE: Partial<Record<Formula["op"], Arithmetic>> = {
  exp: "exponential",
  expm1: "exponential",
  sinh: "exponential",
  cosh: "exponential",
  sqrt: "root",
  log: "logarithm",
  tanh: "bounded",
  erf: "bounded",
  atan: "bounded",
  sin: "periodic",
  cos: "periodic",
  add: "addition",
  sub: "addition",
};

/** A sum of no more terms than this is as harmless as a few Adds. */
const SHORT_SUM = 16;

function ofPower(exponent: Formula): Arithmetic {
  if (exponent.op !== "constant") return "exponential";
  const power = Number(exponent.value);
  if (power < 0) return "reciprocal";
  return power < 1 ? "root" : "square";
}

function ofFormula(formula: Formula, { reads }: Step): Arithmetic {
  if (formula.op === "pow") return ofPower(formula.args[1]);
  if (formula.op === "mul" && reads.length === 2 && reads[0].value === reads[1].value) return "square";
  if (formula.op !== "div") return OF_PRIMITIVE[formula.op] ?? "other";
  const [top, bottom] = formula.args;
  // A constant over 1 + e^x is a Sigmoid.
  if (top.op === "constant") return bottom.op === "input" ? "reciprocal" : "bounded";
  return bottom.op === "input" ? "quotient" : "other";
}

/** Of a reduction, the most elements that go into one result. Infinite where the model's inputs decide that. */
export function termsOf({ reads, writes }: Step): number {
  const [from, to] = [reads[0]?.value.fact.shape, writes[0]?.fact.shape];
  if (!from || !to) return Number.POSITIVE_INFINITY;
  const reduced = [...from];
  for (const size of to) {
    const kept = reduced.findIndex((other) => D.equals(other, size));
    if (kept >= 0) reduced.splice(kept, 1);
  }
  // A running sum keeps its axis.
  const terms = D.product(reduced.length > 0 ? reduced : from);
  return typeof terms === "number" ? terms : Number.POSITIVE_INFINITY;
}

export function arithmeticOf(step: Step): Arithmetic {
  if (!step.site) return "other";
  const { graph, node } = step.site;
  const definition = meaningOf(node);
  if (definition?.accumulates) return definition.arithmetic === "norm" || termsOf(step) > SHORT_SUM ? "sum" : "other";
  // LogSoftmax passes a mask on.
  if (definition?.arithmetic === "approximate") return isOp(node.op, "LogSoftmax") ? "other" : "bounded";
  const formula = formulaBySlot(graph, node);
  return formula ? ofFormula(formula, step) : "other";
}

export const slotOf = ({ place }: Read): number | undefined =>
  typeof place === "number" || place.captured ? undefined : place.slot;

/** Whether the result moves without bound as this operand nears 0. */
export function isSingular(read: Read, arithmetic: Arithmetic): boolean {
  if (arithmetic === "quotient") return slotOf(read) === 1;
  return arithmetic === "root" || arithmetic === "logarithm" || arithmetic === "reciprocal";
}
