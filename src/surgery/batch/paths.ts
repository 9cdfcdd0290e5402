/** Follows the batch along a path of a node's axis map on which each position is taken alone. */
import { opName } from "../../graph/op.ts";
import type { AxisPath } from "../../ops/axes.ts";
import { cheapest, rowPaths } from "./costs.ts";
import { place } from "./place.ts";
import { isAlone, type Placement, samePlacement } from "./placement.ts";
import { SIZE_REPAIRS } from "./sizes.ts";
import { batchedSlots, type Passing, placementAt, type Step } from "./step.ts";

/** The inputs that have the batch, and whose elements the node reads. */
export function operandsWithBatch(step: Step): number[] {
  const { graph, node } = step;
  const unread = graph.batching.maps.of(graph.model, node).filter(({ passage }) => passage.kind === "unread");
  const isUnread = (slot: number) =>
    unread.some(({ inputs }) => inputs.some((end) => end.slot === slot && end.axis === placementAt(step, slot)?.axis));
  return batchedSlots(step).filter((slot) => !isUnread(slot));
}

interface Route {
  readonly path: AxisPath;
  /** How the batch shares the path's axis. */
  readonly factors: Omit<Placement, "axis">;
  /** The number of operands that have the batch somewhere else. */
  readonly moves: number;
}

function routeAlong(step: Step, path: AxisPath): Route {
  const { graph, node } = step;
  const ends = path.inputs.map(({ slot, axis }) => ({
    axis,
    size: graph.shape(node.input(slot))[axis],
    placement: placementAt(step, slot),
  }));
  const size = ends.find((end) => end.size !== 1)?.size ?? 1;
  const present = ends.filter(({ axis, placement }) => placement?.axis === axis);
  const lead = present.find((end) => end.size !== 1 || size === 1)?.placement;
  const { outer, inner } = lead ?? { outer: 1, inner: size };
  const stays = present.filter(
    ({ axis, size, placement }) => size === 1 || (placement && samePlacement(placement, { axis, outer, inner })),
  );
  const isSure = size === 1 && present.some(({ placement }) => placement?.isSure);
  return { path, factors: { outer, inner, isSure }, moves: ends.filter((end) => end.placement).length - stays.length };
}

function follow(step: Step, { path, factors }: Route): void {
  const { graph, node } = step;
  for (const { slot, axis, broadcasts } of path.inputs) {
    const x = node.input(slot);
    const servesAll = broadcasts && !graph.placements.has(x) && graph.shape(x)[axis] === 1;
    if (!servesAll) graph.setInput(node, slot, place(graph, x, { ...factors, axis }));
  }
  for (const { slot, axis } of path.outputs) graph.placements.set(node.output(slot), { ...factors, axis });
  SIZE_REPAIRS.get(opName(node.op))?.(step, { ...factors, axis: path.inputs[0].axis });
}

/** `mayMove` lets a batch of one row go to another axis, where no operand has it on a path. */
const alongPath =
  (mayMove: boolean): Passing =>
  (step) => {
    const { graph, node, costs } = step;
    const slots = operandsWithBatch(step);
    if (slots.length === 0) return true;
    const routes = rowPaths(graph, node, graph.batching.maps.of(graph.model, node))
      .filter(({ inputs }) => slots.every((slot) => inputs.some((input) => input.slot === slot)))
      .map((path) => routeAlong(step, path))
      .filter(({ moves }) => (graph.batching.baked > 1 ? moves === 0 : mayMove || moves < slots.length));
    const isMerged = ({ factors }: Route) => Number(!isAlone({ ...factors, axis: 0 }));
    const route = cheapest(
      routes,
      (option) => 8 * option.moves + 2 * costs.after(node, option.path) + isMerged(option),
    );
    if (route) follow(step, route);
    return route !== undefined;
  };

export const alongOwnAxis = alongPath(false);
export const alongOtherAxis = alongPath(true);
