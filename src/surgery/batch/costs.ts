/**
 * Looks ahead, for a batch of one row. After a Reshape such a batch may lie on any of several axes, and each gives the
 * right results. This tells which of them the readers can take with the least work.
 */
import type { OutletId } from "../../graph/ids.ts";
import type { Node } from "../../graph/node.ts";
import { bodiesOf } from "../../graph/op.ts";
import type { AxisMap, AxisPath } from "../../ops/axes.ts";
import { isDefined, isReshape } from "../../ops/traits.ts";
import type { BatchedGraph } from "./graph.ts";

/** What it takes to have the batch on an axis: nothing, a shared tensor repeated for each row, or a transposition. */
export const FREE = 0;
export const REPEATS = 1;
export const MOVES = 2;

/** The paths that take each position alone, and reach every output that is read. */
export function rowPaths(graph: BatchedGraph, node: Node, map: AxisMap): AxisPath[] {
  const read = node.outputs.filter(({ id }) => graph.model.isRead(id));
  return map.filter(
    ({ passage, outputs }) =>
      passage.kind === "each" && read.every(({ id }) => outputs.some(({ slot }) => slot === id.slot)),
  );
}

/** Whether a node's outputs follow from sizes alone, as those of Shape do. */
export const followsFromSizes = ({ outputs }: Node): boolean =>
  outputs.every(({ fact }) => fact.constant ?? fact.values);

export class Costs {
  private readonly costs = new Map<OutletId, number[]>();

  constructor(graph: BatchedGraph, order: readonly Node[]) {
    const { model, batching } = graph;
    const batched = new Set(graph.placements.keys());
    const readers = order.filter((node) => {
      if (followsFromSizes(node) || !node.sources().some((source) => batched.has(source))) return false;
      for (const { id } of node.outputs) batched.add(id);
      // These take the batch anywhere, or decide for themselves.
      return !isReshape(node.op) && isDefined(node.op) && bodiesOf(node.op).length === 0;
    });
    for (const { outlet } of model.outputs) {
      this.raise(outlet, model.fact(outlet).shape?.map((size) => (size === 1 ? FREE : REPEATS)) ?? []);
    }
    for (const node of readers.reverse()) {
      const slots = node.inputs.flatMap((source, slot) => (source && batched.has(source) ? [slot] : []));
      const costs = new Map(slots.map((slot) => [slot, model.fact(node.input(slot)).shape?.map(() => MOVES) ?? []]));
      for (const path of rowPaths(graph, node, batching.maps.of(model, node))) {
        const onPath = path.inputs.filter(({ slot }) => costs.has(slot));
        if (onPath.length < slots.length) continue;
        const repeats = path.inputs.some(
          ({ slot, axis }) => !costs.has(slot) && model.fact(node.input(slot)).shape?.[axis] !== 1,
        );
        const cost = Math.max(this.after(node, path), repeats ? REPEATS : FREE);
        for (const { slot, axis } of onPath) costs.get(slot)?.splice(axis, 1, cost);
      }
      for (const [slot, list] of costs) this.raise(node.input(slot), list);
    }
  }

  of(outlet: OutletId, axis: number): number {
    return this.costs.get(outlet)?.[axis] ?? FREE;
  }

  /** The cost of having the batch on the outputs of a path. */
  after(node: Node, { outputs }: AxisPath): number {
    return outputs.reduce((most, { slot, axis }) => Math.max(most, this.of(node.output(slot), axis)), FREE);
  }

  private raise(outlet: OutletId, costs: readonly number[]): void {
    this.costs.set(
      outlet,
      costs.map((cost, axis) => Math.max(cost, this.of(outlet, axis))),
    );
  }
}

/** The first of the items with the lowest score. */
export const cheapest = <T>(items: readonly T[], score: (item: T) => number): T | undefined =>
  items.toSorted((a, b) => score(a) - score(b))[0];
