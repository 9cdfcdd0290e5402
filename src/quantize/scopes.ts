/** Follows values into and out of bodies, so that a weight or a Cast that several graphs need is made only once. */
import { present } from "../errors.ts";
import { InletId, type OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Outlet } from "../graph/node.ts";
import { bodiesOf, captureOp, captureSlot, graphsOf } from "../graph/op.ts";
import type { Site } from "./form.ts";

/** A value, with the graph that it is in. */
export interface Located {
  readonly graph: Model;
  readonly outlet: OutletId;
}

export class Scopes {
  private readonly owners = new Map<Model, Site>();
  /** For each body, the captures that `bringInto` has added to it, by their origin. */
  private readonly added = new Map<Model, Map<Outlet, OutletId>>();

  constructor(model: Model) {
    for (const graph of graphsOf(model)) {
      for (const node of graph.nodes) for (const body of bodiesOf(node.op)) this.owners.set(body, { graph, node });
    }
  }

  /** Where a value is made: for a capture, in one of the graphs around it. */
  originOf(graph: Model, outlet: OutletId): Located {
    const slot = captureSlot(graph.node(outlet.node).op);
    if (slot === undefined) return { graph, outlet };
    const owner = present(this.owners.get(graph));
    return this.originOf(owner.graph, owner.node.captures[slot]);
  }

  /** The outlet by which `graph` reads a value of its own, or of a graph around it. `compact` drops unread captures. */
  bringInto(graph: Model, value: Located): OutletId {
    if (graph === value.graph) return value.outlet;
    const origin = value.graph.outlet(value.outlet);
    const captures = this.added.get(graph) ?? new Map<Outlet, OutletId>();
    this.added.set(graph, captures);
    const known = captures.get(origin);
    if (known) return known;
    const owner = present(this.owners.get(graph));
    const slot = owner.node.captures.length;
    owner.graph.addEdge(this.bringInto(owner.graph, value), InletId.capture(owner.node.id, slot));
    const [capture] = graph.addNode(origin.name ?? "captured", captureOp(slot)).outputs;
    capture.fact = origin.fact;
    captures.set(origin, capture.id);
    return capture.id;
  }
}
