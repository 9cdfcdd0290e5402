import { calledFunction } from "../../src/analysis/functions.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import type { Patch } from "../../src/graph/patch.ts";
import { isPrimitive } from "../../src/ops/apply.ts";
import { ifDetermined } from "../../src/ops/context.ts";
import type { Definition } from "../../src/ops/definition.ts";
import { quantiserFormulaOf } from "../../src/ops/quantise/linear.ts";
import { definitionOf } from "../../src/ops/registry.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";

/** Replaces a node by the ops that define it, or by those of another composition. */
export function expanded(node: Node, patch: Rewriter, compose?: Definition["compose"]): Patch | undefined {
  const body = patch.sweep.analysis.expand(node, (outlet) => patch.fact(outlet), compose)?.body;
  if (!body) return undefined;
  const results = patch.inline(body, node.inputs);
  let next = 0;
  return patch.replaceAll(
    node,
    node.outputs.map(({ name }) => (name === undefined ? undefined : results[next++])),
  );
}

/** Whether a node is defined by other ops, but is lowered as a whole. A constant's quantiser is expanded, to be folded. */
function staysWhole(node: Node, patch: Rewriter): boolean {
  if (isOp(node.op, "DynamicQuantizeLinear")) return true;
  if (!isOp(node.op, "QuantizeLinear", "DequantizeLinear") || patch.constantAt(node.input())) return false;
  return ifDetermined(() => quantiserFormulaOf(patch.read(node))) !== undefined;
}

/** Each op keeps its own opset, which a file could not express, so this is for running only. */
export const expandCompositions = rule({
  name: "expand-compositions",
  equation: "f(x) = the ops that define f, on x",
  exact: true,
  on: "any",
  rewrite(node, patch) {
    const definition = definitionOf(node.op);
    const isComposed = definition?.compose && !isPrimitive(definition) && !staysWhole(node, patch);
    return isComposed || calledFunction(patch.sweep.root.functions, node.op) ? expanded(node, patch) : undefined;
  },
});
