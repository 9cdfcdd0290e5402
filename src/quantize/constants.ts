/** How nodes read constants: directly, through Transposes and captures, or by looking rows up. */
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import { isOp } from "../graph/op.ts";
import { ifDetermined } from "../ops/context.ts";
import { indexedAxis } from "../ops/index/indices.ts";
import type { Site } from "./form.ts";
import type { Located, Scopes } from "./scopes.ts";
import { readNode } from "./weights.ts";

export function isMatrixTranspose(site: Site): boolean {
  const op = isOp(site.node.op, "Transpose") ? readNode(site) : undefined;
  return op?.fact(0).shape?.length === 2 && op.ints("perm", [1, 0])[0] === 1;
}

/** Where a value comes from by way of captures and Transposes of a matrix, as a tied output layer's weight does. */
export function behindTransposes(
  scopes: Scopes,
  graph: Model,
  outlet: OutletId,
): { origin: Located; isTransposed: boolean } {
  let origin = scopes.originOf(graph, outlet);
  for (let isTransposed = false; ; isTransposed = !isTransposed) {
    const node = origin.graph.node(origin.outlet.node);
    if (!isMatrixTranspose({ graph: origin.graph, node })) return { origin, isTransposed };
    origin = scopes.originOf(origin.graph, node.input());
  }
}

/** Whether a node is a Gather of rows. */
export function isLookup(site: Site): boolean {
  const op = isOp(site.node.op, "Gather") ? readNode(site) : undefined;
  return op !== undefined && ifDetermined(() => indexedAxis(op)) === 0;
}
