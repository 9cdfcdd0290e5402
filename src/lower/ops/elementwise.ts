/** An elementwise node with more inputs than one kernel should read, such as a Sum of a thousand tensors. */
import { present } from "../../errors.ts";
import { formulaOf } from "../../ops/apply.ts";
import { definitionOf } from "../../ops/registry.ts";
import type { View } from "../../plan/buffers.ts";
import { type Formula, partsOf } from "../../tensor/formula.ts";
import { MAX_OPERANDS } from "../fuse/groups.ts";
import { FormulaOperands, type Lowering } from "../lowering.ts";

/**
 * Cuts the node's formula into stages, each of which stores its result for the next. The operations keep their order,
 * and so their rounding. Most stages are alike, and share one kernel.
 */
export const inStages: Lowering = ({ op, plan, input, output, outputShape }) => {
  const formula = formulaOf(present(definitionOf(op.applied.op)), op);
  plan.requireFormula(formula);
  const shape = outputShape();
  const slots = op.applied.inputs.flatMap((fact, slot) => (fact ? [slot] : []));
  const stored = new Map<Formula, View>();
  const store = (result: Formula, view: View): View => {
    const operands = new FormulaOperands(shape);
    const restated = (part: Formula): Formula => {
      if (stored.has(part)) return operands.of(present(stored.get(part)));
      return "args" in part ? ({ ...part, args: part.args.map(restated) } as unknown as Formula) : part;
    };
    plan.add({ kind: "pointwise", formula: restated(result), inputs: operands.views, output: view });
    stored.set(result, view);
    return view;
  };
  /** How many stored values each part would read, if a stage ended with it. */
  const reads = new Map<Formula, number>();
  for (const part of partsOf(formula).slice(0, -1)) {
    if (part.op === "input") stored.set(part, input(slots[part.index]));
    const count = "args" in part ? part.args.reduce((sum, arg) => sum + present(reads.get(arg)), 0) : 1;
    if (count >= MAX_OPERANDS) store(part, plan.allocate(part.dtype, shape));
    reads.set(part, stored.has(part) ? 1 : count);
  }
  return [store(formula, output())];
};
