/** Keeps a model's functions and opset imports in step with its nodes while calls are inlined. */
import { calledFunction } from "../../src/analysis/functions.ts";
import type { Model } from "../../src/graph/model.ts";
import { graphsOf } from "../../src/graph/op.ts";

/** Imports the domains that only the functions did, so that their nodes can move into the graph. Gives those. */
export function importForFunctions(model: Model): string[] {
  const added: string[] = [];
  for (const [domain, version] of model.functions.flatMap(({ body }) => [...body.opsets])) {
    if (model.opsets.has(domain)) continue;
    for (const graph of graphsOf(model)) graph.opsets.set(domain, version);
    added.push(domain);
  }
  return added;
}

/** Drops the functions that nothing calls, and each import that served only them. */
export function dropUnusedFunctions(model: Model, addedImports: readonly string[]): void {
  if (model.functions.length === 0) return;
  const reached = new Set(graphsOf(model));
  const domains = new Set([""]);
  for (const graph of reached) {
    for (const { op } of graph.nodes) {
      domains.add(op.domain);
      const callee = calledFunction(model.functions, op);
      if (callee) for (const body of graphsOf(callee.body)) reached.add(body);
    }
  }
  const unused = [...addedImports, ...model.functions.map(({ domain }) => domain)].filter((name) => !domains.has(name));
  for (const graph of graphsOf(model)) for (const domain of unused) graph.opsets.delete(domain);
  model.functions = model.functions.filter(({ body }) => reached.has(body));
}
