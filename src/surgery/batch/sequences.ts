/** Follows the batch through sequences. The placement of a sequence is that of each of its items. */

import { present } from "../../errors.ts";
import { opName } from "../../graph/op.ts";
import { dropsSplitAxis } from "../../ops/sequence/pieces.ts";
import { range } from "../../tensor/shape.ts";
import { place } from "./place.ts";
import { leading, type Placement } from "./placement.ts";
import { batchedSlots, type Passing, placementAt, type Step } from "./step.ts";

function give({ graph, node }: Step, placement: Placement | undefined): boolean {
  if (placement) graph.placements.set(node.output(), placement);
  return placement !== undefined;
}

/** For an op whose first `count` inputs are items, or sequences of them, and that keeps their axes. */
function keeping(step: Step, count: number): boolean {
  const { graph, node } = step;
  const slots = batchedSlots(step);
  if (slots.some((slot) => slot >= count)) return false;
  const placement = present(placementAt(step, slots[0]));
  for (const slot of range(count)) graph.setInput(node, slot, place(graph, node.input(slot), placement));
  return give(step, placement);
}

const split: Passing = (step) => {
  const { graph, node, op } = step;
  const from = placementAt(step, 0);
  const along = op.axis(op.int("axis"), op.rank(0));
  if (!from || placementAt(step, 1)) return false;
  const other = graph.batching.baked === 1 ? range(op.rank(0)).find((axis) => axis !== along) : undefined;
  const to = from.axis !== along ? from : other === undefined ? undefined : leading(op.shape(0), other);
  if (!to) return false;
  graph.setInput(node, 0, place(graph, node.input(), to));
  return give(step, { ...to, axis: to.axis - Number(dropsSplitAxis(op) && along < to.axis) });
};

const joined: Passing = (step) => {
  const { graph, node, op } = step;
  const from = present(placementAt(step, 0));
  const rank = graph.shape(node.output()).length;
  const along = op.axis(op.int("axis"), rank);
  if (!op.flag("new_axis")) return along !== from.axis && give(step, from);
  return rank > 1 && give(step, { ...from, axis: from.axis + Number(along <= from.axis) });
};

const SEQUENCE_OPS = new Map<string, Passing>([
  ["Identity", (step) => keeping(step, 1)],
  ["SequenceAt", (step) => keeping(step, 1)],
  ["SequenceErase", (step) => keeping(step, 1)],
  ["SequenceInsert", (step) => keeping(step, 2)],
  ["SequenceConstruct", (step) => keeping(step, step.op.inputCount)],
  ["SequenceLength", (step) => step.op.fact(0).element?.kind !== "map"],
  ["SplitToSequence", split],
  ["ConcatFromSequence", joined],
]);

export const throughSequence: Passing = (step) => SEQUENCE_OPS.get(opName(step.node.op))?.(step) ?? false;
