/** Lets a plugin's rule bring one of the plugin's operators into a model that does not yet import its domain. */
import type { Model } from "../src/graph/model.ts";
import { graphsOf } from "../src/graph/op.ts";
import { PLUGIN_OPERATORS } from "../src/ops/plugged.ts";
import { OPERATOR_NAMES, signatureRows, splitName } from "../src/ops/registry.ts";

/** The newest opset of each domain that only plugins have operators in. tgc's own rules add no node to those. */
function pluginOpsets(): Map<string, number> {
  const opsets = new Map<string, number>();
  for (const name of [...PLUGIN_OPERATORS].map(splitName)) {
    for (const [since] of signatureRows(name)) opsets.set(name.domain, Math.max(since, opsets.get(name.domain) ?? 0));
  }
  for (const name of OPERATOR_NAMES) if (!PLUGIN_OPERATORS.has(name)) opsets.delete(splitName(name).domain);
  return opsets;
}

/** Imports those domains. The result takes back each import that no node has come to use. */
export function importForPlugins(model: Model): () => void {
  const missing = [...pluginOpsets()].filter(([domain]) => !model.opsets.has(domain));
  for (const [domain, version] of missing) for (const graph of graphsOf(model)) graph.opsets.set(domain, version);
  return () => {
    for (const [domain] of missing) {
      const graphs = graphsOf(model);
      const isUsed = graphs.some(({ nodes }) => nodes.some(({ op }) => op.domain === domain));
      if (!isUsed) for (const graph of graphs) graph.opsets.delete(domain);
    }
  };
}
