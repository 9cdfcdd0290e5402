/** The optimiser merges some layers, such as an attention's three projections. The result has the name of one of them. */
import { optimizeInPlace } from "../../passes/optimize.ts";
import { selectPasses } from "../../passes/select.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { graphsOf } from "../graph/op.ts";
import type { Patch } from "../graph/patch.ts";
import { definitionOf } from "../ops/registry.ts";
import type { Pass } from "../rewrite/rule.ts";

/** Whether a node multiplies by a matrix or by filters. A normalisation, whose weights are a vector, does not. */
function isProduct({ op, inputs: [, weight] }: Node, patch: Patch): boolean {
  return definitionOf(op)?.flops !== undefined && weight !== undefined && patch.fact(weight).shape?.length !== 1;
}

/** The products whose place a patch gives to new ones. */
export function productsReplacedBy(patch: Patch): Node[] {
  const { added, removed } = patch.forecast();
  return added.some((node) => isProduct(node, patch)) ? removed.filter((node) => isProduct(node, patch)) : [];
}

/** The optimiser's passes, in which `allows` sees each patch, with the node at which it was made, and may refuse it. */
export const supervisedPasses = (allows: (patch: Patch, node: Node) => boolean): Pass[] =>
  selectPasses({}).map((pass) => ({
    ...pass,
    rules: pass.rules.map((rule) => ({
      ...rule,
      rewrite(node, rewriter) {
        const patch = rule.rewrite(node, rewriter);
        return patch && allows(patch, node) ? patch : undefined;
      },
    })),
  }));

/** By the name of each layer that optimising would merge others into, the names of those others. */
export function mergedLayers(source: Model): Map<string, Set<string>> {
  const groups = new Map<string, Set<string>>();
  const passes = supervisedPasses((patch) => {
    const labels = productsReplacedBy(patch).map(({ label }) => label);
    const group = new Set(labels.flatMap((label) => [...(groups.get(label) ?? [label])]));
    for (const label of group) groups.set(label, group);
    return true;
  });
  const model = source.clone();
  optimizeInPlace(model, { passes, keepQuantization: true });
  const remaining = new Set(graphsOf(model).flatMap(({ nodes }) => nodes.map(({ label }) => label)));
  const absorbed = (group: Set<string>) => new Set([...group].filter((label) => !remaining.has(label)));
  return new Map([...groups].flatMap(([label, group]) => (remaining.has(label) ? [[label, absorbed(group)]] : [])));
}
