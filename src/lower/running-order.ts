import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";

const SHARED = -1;

/**
 * The needed nodes, each after its sources. The nodes that serve just one output run as soon as the shared nodes that
 * they read have run. Their operands are then still in the CPU's cache, and need not be kept to the end. That matters
 * where there are many such outputs, as the gradients of all weights are.
 */
export function runningOrder(model: Model): Node[] {
  const order = model.order();
  /** By a node's id, the id of the only output node that it leads to, or `SHARED`. */
  const owners = new Map(model.outputs.map(({ outlet }) => [outlet.node as number, outlet.node as number]));
  for (const node of order.toReversed()) {
    const owner = owners.get(node.id) as number;
    for (const source of node.sources()) {
      owners.set(source.node, (owners.get(source.node) ?? owner) === owner ? owner : SHARED);
    }
  }
  const places = new Map(order.map(({ id }, place) => [id as number, place]));
  /** By owner, the place of the last shared node that its nodes read. */
  const lastShared = new Map<number, number>();
  for (const node of order) {
    const owner = owners.get(node.id) as number;
    if (owner === SHARED) continue;
    for (const source of node.sources()) {
      if (owners.get(source.node) !== SHARED) continue;
      lastShared.set(owner, Math.max(lastShared.get(owner) ?? 0, places.get(source.node) as number));
    }
  }
  const earliest = ({ id }: Node) => (lastShared.get(owners.get(id) as number) ?? order.length) + 0.5;
  const placeOf = (node: Node) => Math.min(places.get(node.id) as number, earliest(node));
  return order.sort((a, b) => placeOf(a) - placeOf(b));
}
