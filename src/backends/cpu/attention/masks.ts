/** What the attention kernels need to know of the formula for the scores, and how they make it quick to compute. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { Epilogue } from "../../../plan/kernel-calls.ts";
import { isFloat } from "../../../tensor/dtype.ts";
import * as F from "../../../tensor/formula.ts";
import { SIGN_BIT } from "../loops/math.ts";

/** The low (0) or the high (1) word of each element of an int64 view. */
const wordOf = (view: View, word: number): View => ({
  ...view,
  dtype: "int32",
  strides: view.strides.map((stride) => D.mul(stride, 2)),
  offset: D.add(D.mul(view.offset, 2), word),
});

/**
 * The same epilogue, with each comparison of two int64 inputs done on their words. A causal mask compares positions for
 * every score, and int64 is computed a lane at a time.
 */
export function comparingWords({ formula, inputs }: Epilogue): Epilogue {
  const isWide = (part: F.Formula) => part.op === "input" && part.dtype === "int64";
  const comparisons = F.partsOf(formula).filter(
    (part) => (part.op === "eq" || part.op === "lt" || part.op === "le") && part.args.every(isWide),
  );
  if (comparisons.length === 0) return { formula, inputs };
  const wide = [...inputs.keys()].filter((index) => inputs[index].dtype === "int64");
  const words = wide.flatMap((index) => [wordOf(inputs[index], 0), wordOf(inputs[index], 1)]);
  function wordsOf(part: F.Formula) {
    const low = inputs.length + 2 * wide.indexOf(part.op === "input" ? part.index : -1);
    // With its top bit flipped, an unsigned word compares as a signed one does.
    return { low: F.binary("xor")(F.input(low, "int32"), SIGN_BIT), high: F.input(low + 1, "int32") };
  }
  const rewritten = F.withParts(formula, (part) => {
    if (part.op === "input" && part.index === inputs.length) return F.input(inputs.length + words.length, part.dtype);
    if ((part.op !== "eq" && part.op !== "lt" && part.op !== "le") || !comparisons.includes(part)) return undefined;
    const [a, b] = part.args.map(wordsOf);
    const byLow = F.and(F.eq(a.high, b.high), { eq: F.eq, lt: F.lt, le: F.le }[part.op](a.low, b.low));
    return part.op === "eq" ? byLow : F.or(F.lt(a.high, b.high), byLow);
  });
  return { formula: rewritten, inputs: [...inputs, ...words] };
}

/** Whether a greater product can never give a lesser score, whatever the other inputs are. */
export function isMonotonic({ formula, inputs }: Epilogue): boolean {
  const varying = new Set<F.Formula>();
  const isPositive = (part: F.Formula) => part.op === "constant" && Number(part.value) > 0;
  function keepsOrder({ op, dtype, args }: Extract<F.Formula, { args: unknown }>): boolean {
    if (op === "mul") return args.some(isPositive);
    if (op === "div") return args.slice(1).every(isPositive);
    if (op === "sub") return !args.slice(1).some((arg) => varying.has(arg));
    return isFloat(dtype) && ["add", "min", "max", "tanh", "cast", "select"].includes(op);
  }
  for (const part of F.partsOf(formula)) {
    if (part.op === "input" && part.index === inputs.length) varying.add(part);
    if (!("args" in part) || !part.args.some((arg) => varying.has(arg))) continue;
    if (!keepsOrder(part)) return false;
    varying.add(part);
  }
  return true;
}
