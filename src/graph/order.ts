/** Which nodes are needed, and in what order they can run. Nothing here recurses along edges. */
import { InvalidModelError, quote } from "../errors.ts";
import type { OutletId } from "./ids.ts";
import type { Model } from "./model.ts";
import type { Node } from "./node.ts";
import { bodiesOf, captureOp, captureSlot, faultOp } from "./op.ts";

/** The nodes on which the outputs depend, by id. */
export function liveNodes(model: Model): Node[] {
  const live = new Uint8Array(model.nextId);
  const pending = model.outputs.map(({ outlet }) => outlet);
  for (let outlet = pending.pop(); outlet; outlet = pending.pop()) {
    if (live[outlet.node]) continue;
    live[outlet.node] = 1;
    for (const source of model.node(outlet.node).sources()) pending.push(source);
  }
  return model.nodes.filter(({ id }) => live[id]);
}

const [OPEN, DONE] = [1, 2];

/**
 * `roots` and all that they read, each after its sources. Roots that are already in order keep that order. A cycle is
 * an error, unless `onCycle` takes it, with a node that breaks the cycle if it reads nothing.
 */
export function evaluationOrder(
  model: Model,
  roots: readonly Node[],
  onCycle?: (error: InvalidModelError, node: Node) => void,
): Node[] {
  const state = new Uint8Array(model.nextId);
  const order: Node[] = [];
  const path: { node: Node; sources: OutletId[]; next: number }[] = [];
  const enter = (node: Node) => {
    state[node.id] = OPEN;
    path.push({ node, sources: node.sources(), next: 0 });
  };
  const isDone = (source: OutletId | undefined) => !source || state[source.node] === DONE;
  for (const root of roots) {
    if (state[root.id]) continue;
    if (root.inputs.every(isDone) && root.captures.every(isDone)) {
      state[root.id] = DONE;
      order.push(root);
    } else enter(root);
    while (path.length > 0) {
      const top = path[path.length - 1];
      const source = top.sources[top.next++];
      if (!source) {
        state[top.node.id] = DONE;
        order.push(top.node);
        path.pop();
      } else if (state[source.node] === OPEN) {
        const cycle = path.slice(path.findIndex(({ node }) => node.id === source.node));
        const names = cycle.slice(0, 12).map(({ node }) => quote(node.label));
        const message = `the graph has a cycle: ${[...names, names[0]].join(" needs ")}`;
        const error = new InvalidModelError(message, { kind: "cycle", node: cycle[0].node.label });
        if (!onCycle) throw error;
        onCycle(error, cycle[0].node);
        state[source.node] = DONE;
      } else if (!state[source.node]) enter(model.node(source.node));
    }
  }
  return order;
}

/** Reports each cycle of a graph, and breaks it by putting a stand-in in the place of one of its nodes. */
export function breakCycles(graph: Model, onCycle: (error: InvalidModelError) => void): void {
  const cut: Node[] = [];
  evaluationOrder(graph, graph.nodes, (error, node) => {
    onCycle(error);
    cut.push(node);
  });
  for (const node of cut) {
    graph.clearInputs(node);
    graph.setCaptures(node, []);
    node.op = faultOp();
  }
}

/** Leaves a node one capture slot for each outlet that its bodies still read. */
export function pruneCaptures(model: Model, node: Node): void {
  if (node.captures.length === 0) return;
  const slots = new Map<OutletId, number>();
  for (const inner of bodiesOf(node.op).flatMap((body) => body.nodes)) {
    const slot = captureSlot(inner.op);
    if (slot === undefined) continue;
    const source = node.captures[slot];
    const kept = slots.get(source) ?? slots.size;
    slots.set(source, kept);
    inner.op = captureOp(kept);
  }
  model.setCaptures(node, [...slots.keys()]);
}
