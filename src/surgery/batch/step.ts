import type { OutletId } from "../../graph/ids.ts";
import type { Node } from "../../graph/node.ts";
import type { OpContext } from "../../ops/context.ts";
import type { Costs } from "./costs.ts";
import type { BatchedGraph } from "./graph.ts";
import type { Placement } from "./placement.ts";

/** One node that the batch has reached. */
export interface Step {
  readonly graph: BatchedGraph;
  readonly node: Node;
  /** The node as it was, with the batch baked in. */
  readonly op: OpContext;
  readonly costs: Costs;
}

/** Takes the batch through a node, or returns false to leave that to the next way. */
export type Passing = (step: Step) => boolean;

export function placementAt({ graph, node }: Step, slot: number): Placement | undefined {
  const source: OutletId | undefined = node.inputs[slot];
  return source && graph.placements.get(source);
}

/** The inputs that have the batch. */
export const batchedSlots = (step: Step): number[] =>
  [...step.node.inputs.keys()].filter((slot) => placementAt(step, slot));
