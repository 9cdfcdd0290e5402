/** Finding nodes in a model and its bodies, and finding them again in a copy. */
import { present } from "../errors.ts";
import type { Model } from "../graph/model.ts";
import { bodiesOf, graphsOf } from "../graph/op.ts";
import type { Site } from "./form.ts";

/** The needed nodes of a model in the order in which they run. A node comes before those of its bodies. */
export const sitesOf = (graph: Model): Site[] =>
  graph.order().flatMap((node) => [{ graph, node }, ...bodiesOf(node.op).flatMap(sitesOf)]);

/** A copy of a model, and a way to find in it each site of the original, however the copy has changed since. */
export function copyWithSites(original: Model): { model: Model; find(site: Site): Site } {
  const model = original.clone();
  const copies = graphsOf(model);
  const twins = new Map(
    graphsOf(original).flatMap(({ nodes }, index) => {
      const graph = copies[index];
      return graph.nodes.map((node, place) => [nodes[place], { graph, node }] as const);
    }),
  );
  return { model, find: ({ node }) => present(twins.get(node)) };
}
