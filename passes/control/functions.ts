import { calledFunction } from "../../src/analysis/functions.ts";
import type { Model } from "../../src/graph/model.ts";
import { graphsOf, isStructural } from "../../src/graph/op.ts";
import { signatureOf } from "../../src/ops/registry.ts";
import { rule } from "../../src/rewrite/rule.ts";

/** Restates a function's body in the model's opsets. False if an op might mean something else there. */
function restate(body: Model, { opsets, functions }: Model): boolean {
  for (const graph of graphsOf(body)) {
    for (const [domain, version] of opsets) graph.opsets.set(domain, version);
    for (const node of graph.nodes) {
      const version = opsets.get(node.op.domain);
      if (isStructural(node.op) || version === node.op.version) continue;
      if (version === undefined) return false;
      const [op, signature] = [{ ...node.op, version }, signatureOf(node.op)];
      if (!calledFunction(functions, op) && (!signature || signature !== signatureOf(op))) return false;
      node.op = op;
    }
  }
  return true;
}

export const inlineFunctions = rule({
  name: "inline-functions",
  equation: "f(x) = the body of f, on x",
  exact: true,
  on: "any",
  rewrite(call, patch) {
    const { root, analysis } = patch.sweep;
    if (!calledFunction(root.functions, call.op)) return;
    const body = analysis.expand(call, (outlet) => patch.fact(outlet))?.body;
    if (!body || !restate(body, root)) return;
    const results = patch.inline(body, call.inputs);
    let next = 0;
    return patch.replaceAll(
      call,
      call.outputs.map(({ name }) => (name === undefined ? undefined : results[next++])),
    );
  },
});
