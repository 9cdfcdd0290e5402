/** The opsets that a file imports, and those that it only implies. */
import type { Proto } from "./messages.ts";

export const plainDomain = (domain = ""): string => (domain === "ai.onnx" ? "" : domain);

/** Where a domain is imported twice the last counts, as in onnxruntime. */
export const importOpsets = (imports: readonly Proto<"OperatorSet">[] = []): Map<string, number> =>
  new Map(imports.map(({ domain, version = 0 }) => [plainDomain(domain), Number(version)]));

/**
 * onnxruntime reads a domain that it knows, and that the model does not import, at its newest opset. Each operator
 * that it runs means the same in these, which its older releases load too.
 */
const IMPLIED_VERSIONS = new Map([
  ["", 24],
  ["ai.onnx.ml", 5],
  ["com.microsoft", 1],
]);

function collectDomains(nodes: readonly Proto<"Node">[] = [], domains = new Set<string>()): Set<string> {
  for (const { domain, attribute = [] } of nodes) {
    domains.add(plainDomain(domain));
    for (const { g } of attribute) if (g) collectDomains(g.node, domains);
  }
  return domains;
}

/** The opsets of the known domains that a graph uses and the model does not import. */
export function impliedOpsets(graph: Proto<"Graph">, imported: ReadonlyMap<string, number>): Map<string, number> {
  // A model that imports nothing gives no hint of its age, and onnxruntime refuses it too.
  const used = imported.size > 0 ? collectDomains(graph.node) : new Set();
  return new Map([...IMPLIED_VERSIONS].filter(([domain]) => used.has(domain) && !imported.has(domain)));
}
