import { calledFunction } from "../../src/analysis/functions.ts";
import { isPrimitive } from "../../src/ops/apply.ts";
import { definitionOf } from "../../src/ops/registry.ts";
import { rule } from "../../src/rewrite/rule.ts";

/** Each op keeps its own opset, which a file could not express, so this is for running only. */
export const expandCompositions = rule({
  name: "expand-compositions",
  equation: "f(x) = the ops that define f, on x",
  exact: true,
  on: "any",
  rewrite(node, patch) {
    const { root, analysis } = patch.sweep;
    const definition = definitionOf(node.op);
    if (!calledFunction(root.functions, node.op) && (!definition?.compose || isPrimitive(definition))) return;
    const body = analysis.expand(node, (outlet) => patch.fact(outlet))?.body;
    if (!body) return;
    const results = patch.inline(body, node.inputs);
    let next = 0;
    return patch.replaceAll(
      node,
      node.outputs.map(({ name }) => (name === undefined ? undefined : results[next++])),
    );
  },
});
