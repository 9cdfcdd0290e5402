/** Writes the elementwise nodes of a group as one formula. */
import { isAbrupt } from "../analysis/sensitivity.ts";
import { present } from "../errors.ts";
import type { OutletId } from "../graph/ids.ts";
import { known } from "../ops/context.ts";
import { isRelabelling } from "../ops/traits.ts";
import type { View } from "../plan/buffers.ts";
import type { Pointwise } from "../plan/kernel-calls.ts";
import * as F from "../tensor/formula.ts";
import type { LoweringContext } from "./context.ts";
import { formulaOfNode, type Group, type GroupFrame, lastOf } from "./fuse/groups.ts";
import { FormulaOperands, type Producer } from "./lowering.ts";

/**
 * Kernels compute 16-bit floats as float32, and keep the extra digits. A value on its way to a discontinuous or singular
 * op must lose them, as it does in the reference.
 */
function roundedWhereItMatters({ sensitivities }: LoweringContext, outlet: OutletId, value: F.Formula): F.Formula {
  const isNarrow = value.dtype === "float16" || value.dtype === "bfloat16";
  return isNarrow && isAbrupt(sensitivities.after(outlet)) ? F.cast(F.cast(value, "float32"), value.dtype) : value;
}

/** If the group has a head, the result is that head's epilogue, and `tail` is applied first. */
export function formulaOfGroup(
  context: LoweringContext,
  group: Group,
  tail?: Producer["tail"],
  frame?: GroupFrame,
): Pointwise {
  const { head, members } = group;
  const operands = new FormulaOperands(frame?.shape ?? known(lastOf(group).outputs[0].fact.shape));
  const formulas = new Map<OutletId, F.Formula>();
  const rounded = (outlet: OutletId, formula: F.Formula) => roundedWhereItMatters(context, outlet, formula);
  if (head) {
    const result = operands.result(known(head.outputs[0].fact.dtype));
    formulas.set(head.output(), rounded(head.output(), tail?.(result, operands.of) ?? result));
  }
  for (const node of members) {
    const shown = (view: View) => frame?.show(view, node) ?? view;
    const leaf = (outlet: OutletId) =>
      formulas.get(outlet) ?? rounded(outlet, operands.of(shown(context.values.view(outlet))));
    const formula = isRelabelling(node.op)
      ? leaf(node.input())
      : rounded(node.output(), formulaOfNode(context.model, node, leaf));
    formulas.set(node.output(), formula);
  }
  return { formula: present(formulas.get(lastOf(group).output())), inputs: operands.views };
}
