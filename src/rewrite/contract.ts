/**
 * What a rounding rule may do: change the last bits of floats, and nothing else. So it may not
 *
 * 1. absorb a constant, as merging the shifts of 1 - p + 1e-8 would;
 * 2. create a cancellation, as turning (x - m)·s into x·s - m·s would;
 * 3. overflow or underflow where the original did not;
 * 4. change what reaches a discontinuous or singular op.
 *
 * The first three follow from a rule's own equation and constants, and each rule must see to them. The last depends on
 * the rest of the graph, and is checked here for every patch.
 */
import { isApproximate, isLayerResult } from "../analysis/roundoff.ts";
import { isAbrupt, type Sensitivities } from "../analysis/sensitivity.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Patch } from "../graph/patch.ts";
import type { Sensitivity } from "../ops/definition.ts";
import { isFloat, isNarrow } from "../tensor/dtype.ts";
import type { Rule } from "./rule.ts";

/** Whether a value may round differently, on its way to an op of this sensitivity. */
function mayChange(model: Model, value: OutletId, sensitivity: Sensitivity): boolean {
  if (!isAbrupt(sensitivity) && sensitivity !== "quantised") return true;
  // A quantised model is built to bear an error of one step, and runtimes already differ by that.
  if (sensitivity === "quantised") return isApproximate(model, value);
  // Narrow floats are summed in float32, so runtimes do agree on the last bits of their sums.
  return !isNarrow(model.fact(value).dtype ?? "float32") && isLayerResult(model, value);
}

/** The values of the model from which the patch computes its results. */
function operandsOf(patch: Patch): Set<OutletId> {
  const operands = new Set(patch.replacements.values());
  for (const { node } of operands) {
    if (node >= patch.model.nextId) for (const source of patch.node(node).sources()) operands.add(source);
  }
  return operands;
}

/** Whether the nodes that the patch replaces include a sensitive one, whose input it would compute in another way. */
function rewritesSensitiveNode(patch: Patch, sensitivities: Sensitivities): boolean {
  const { model } = patch;
  const operands = operandsOf(patch);
  const replaced = new Set([...patch.replacements.keys()].map(({ node }) => model.node(node)));
  for (const node of replaced) {
    for (const [slot, source] of node.inputs.entries()) {
      if (!source || operands.has(source) || model.fact(source).constant) continue;
      const sensitivity = sensitivities.at(node, slot);
      if (sensitivity === "none") continue;
      if (isFloat(model.fact(source).dtype ?? "float32") && !mayChange(model, source, sensitivity)) return true;
      // A value with other readers stays, so the rule has not looked behind it.
      if (model.outlet(source).successors.every((inlet) => replaced.has(model.node(inlet.node)))) {
        replaced.add(model.node(source.node));
      }
    }
  }
  return false;
}

/** Whether a rule's patch leaves alone all that reaches a discontinuous or singular op. */
export function keepsSensitiveValues(rule: Rule, patch: Patch, sensitivities: Sensitivities): boolean {
  if (rule.exact || rule.onlyReordersSums) return true;
  const changed = [...patch.replacements.keys()];
  return (
    changed.every((value) => mayChange(patch.model, value, sensitivities.after(value))) &&
    !rewritesSensitiveNode(patch, sensitivities)
  );
}
