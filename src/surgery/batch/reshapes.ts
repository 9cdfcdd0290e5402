/** Follows the batch through reshapes, which may merge it with other axes, and split it off again. */
import * as D from "../../dims/index.ts";
import { present, TgcError } from "../../errors.ts";
import { Fact } from "../../graph/fact.ts";
import type { OutletId } from "../../graph/ids.ts";
import { ifDetermined, OpContext } from "../../ops/context.ts";
import { definitionOf } from "../../ops/registry.ts";
import { isReshape } from "../../ops/traits.ts";
import { refuse } from "./batching.ts";
import { cheapest, MOVES } from "./costs.ts";
import { nameOf, place } from "./place.ts";
import {
  aroundBatch,
  isAlone,
  leading,
  type Placement,
  placementsAfter,
  samePlacement,
  withRows,
} from "./placement.ts";
import { batchedSlots, type Passing, type Step } from "./step.ts";

/** Where the batch of `x` goes when `x` is reshaped to an output of the node. `kept` is where the op's axis map takes it. */
function placementIn({ graph, node, costs }: Step, x: OutletId, slot: number, kept?: Placement): Placement {
  const { baked } = graph.batching;
  const from = present(graph.placements.get(x));
  const shape = graph.shape(node.output(slot));
  const others = placementsAfter(aroundBatch(graph.shape(x), from)[0], shape, baked);
  const options = kept ? [kept, ...others.filter((other) => !samePlacement(other, kept))] : others;
  if (baked > 1)
    return options[0] ?? refuse(`it splits the rows of ${nameOf(graph, x)}, or mixes them with one another`);
  const alone = options.filter(isAlone);
  if (from.isSure && alone.length === 1 && shape.length > 0) return { ...alone[0], isSure: true };
  const cost = ({ axis }: Placement) => costs.of(node.output(slot), axis);
  const awkwardness = (option: Placement) => (isAlone(option) ? 0 : option.outer === 1 ? 1 : 2);
  const best = cheapest(options, (option) => 3 * cost(option) + awkwardness(option)) ?? leading(shape);
  return { ...best, isSure: from.isSure && isAlone(best) && shape.length > 0 && cost(best) < MOVES };
}

/** Makes a tensor that has the batch an output of the node, which has the same elements under its own shape. */
export function giveAs(step: Step, slot: number, x: OutletId): void {
  const { graph, node } = step;
  graph.replace(node, slot, place(graph, x, placementIn(step, x, slot), graph.shape(node.output(slot))));
}

/** Whether the node gives the right shape for any number of rows as it is, as a Reshape to [-1, 64] may. */
function worksAsItIs({ graph, node, op }: Step, to: Placement): boolean {
  const { rows } = graph.batching;
  const from = present(graph.placements.get(node.input()));
  const [before, after] = [node.input(), node.output()].map((x) => graph.shape(x));
  const inputs = op.applied.inputs.with(0, Fact.tensor(op.fact(0).dtype, withRows(before, from, rows)));
  try {
    const grown = new OpContext({ ...op.applied, inputs, grants: () => true });
    const shape = ifDetermined(() => definitionOf(node.op)?.reshape?.(grown));
    return shape !== undefined && D.sameDims(shape, withRows(after, to, rows));
  } catch (error) {
    if (error instanceof TgcError) return false;
    throw error;
  }
}

export const throughReshape: Passing = (step) => {
  const { graph, node } = step;
  if (!isReshape(node.op) || batchedSlots(step).some((slot) => slot > 0)) return false;
  const x = node.input();
  const from = present(graph.placements.get(x));
  const path = graph.batching.maps
    .of(graph.model, node)
    .find(({ inputs, passage }) => passage.kind === "each" && inputs[0]?.axis === from.axis);
  const kept = path?.outputs[0] && { ...from, axis: path.outputs[0].axis };
  const to = placementIn(step, x, 0, kept);
  const staysPut =
    (kept && samePlacement(kept, to)) ||
    D.equals(aroundBatch(graph.shape(x), from)[0], aroundBatch(graph.shape(node.output()), to)[0]);
  if (staysPut && worksAsItIs(step, to)) graph.placements.set(node.output(), to);
  else graph.replace(node, 0, place(graph, x, to, graph.shape(node.output())));
  return true;
};
