import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { isRelabelling } from "../ops/traits.ts";

const SHARED = -1;

/** Whether a node only reshapes, or gives what is known already. Such a node may run as early as its readers like. */
const isLight = ({ op, outputs }: Node) =>
  isRelabelling(op) || outputs.every(({ fact }) => (fact.constant ?? fact.values) !== undefined);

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
  /** By a shared node's id, the place of the last node that it has to wait for. Unless it is light, that is its own. */
  const readyAt = new Map<number, number>();
  /** The same for all the nodes of an owner. */
  const lastShared = new Map<number, number>();
  for (const [place, node] of order.entries()) {
    const owner = owners.get(node.id) as number;
    const waits = node.sources().flatMap((source) => readyAt.get(source.node) ?? []);
    const last = waits.reduce((a, b) => Math.max(a, b), lastShared.get(owner) ?? 0);
    if (owner === SHARED) readyAt.set(node.id, isLight(node) ? last : place);
    else if (waits.length > 0) lastShared.set(owner, last);
  }
  const earliest = ({ id }: Node) => (lastShared.get(owners.get(id) as number) ?? order.length) + 0.5;
  const places = new Map(order.map((node, place) => [node.id as number, Math.min(place, earliest(node))]));
  const placeOf = (id: number) => places.get(id) as number;
  for (const node of order.toReversed()) {
    for (const source of node.sources()) places.set(source.node, Math.min(placeOf(source.node), placeOf(node.id)));
  }
  return order.sort((a, b) => placeOf(a.id) - placeOf(b.id));
}
