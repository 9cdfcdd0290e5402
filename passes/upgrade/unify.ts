/** Writes all the nodes of a model in one opset for each domain. */
import { calledFunction, instantiate } from "../../src/analysis/functions.ts";
import { Analysis } from "../../src/analysis/index.ts";
import type { LocalFunction, Model } from "../../src/graph/model.ts";
import { graphsOf, isStructural } from "../../src/graph/op.ts";
import { irVersionFor } from "./ir-version.ts";
import { moveOpsets } from "./move.ts";

/** Inlines every call of these local functions, and removes them. Their nodes keep the opsets of the function. */
export function inlineCalls(model: Model, inlined: ReadonlySet<LocalFunction> = new Set(model.functions)): void {
  const analysis = new Analysis(model.functions);
  const findCalls = () =>
    graphsOf(model).flatMap((graph) =>
      graph.order("all").flatMap((node) => {
        const callee = calledFunction(model.functions, node.op);
        return callee && inlined.has(callee) ? [{ graph, node, callee }] : [];
      }),
    );
  // Another round is for the calls that the last one brought in.
  for (let calls = findCalls(); calls.length > 0; calls = findCalls()) {
    for (const { graph, node, callee } of calls) {
      if (!graph.has(node)) continue;
      const patch = analysis.builder(graph, () => node.label);
      const body = instantiate(callee, node.op, node.inputs.map(Boolean), node.outputs.length);
      patch.replaceAll(node, patch.inline(body, node.inputs)).apply();
    }
  }
  model.functions = model.functions.filter((local) => !inlined.has(local));
}

/** Inlines functions, and raises each op of an analysed model to the newest opset among them, or to the base one. */
export function unifyOpsets(model: Model, baseOpsets: { readonly "": number }): void {
  inlineCalls(model);
  const base = new Map(Object.entries(baseOpsets));
  const opsets = new Map([["", baseOpsets[""]]]);
  for (const { op } of graphsOf(model).flatMap((graph) => graph.order())) {
    const { domain, version } = op;
    if (!isStructural(op)) opsets.set(domain, Math.max(version, opsets.get(domain) ?? base.get(domain) ?? 0));
  }
  moveOpsets(model, opsets, "needed");
  model.irVersion = Math.max(irVersionFor(opsets.get("") ?? 0), 10);
}
