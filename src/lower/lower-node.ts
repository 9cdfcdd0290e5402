/** Applies the lowering of one node, and leaves the node to the interpreter if that declines. */
import { contextOf } from "../analysis/node-context.ts";
import type { Node } from "../graph/node.ts";
import { isUndetermined, known } from "../ops/context.ts";
import type { View } from "../plan/buffers.ts";
import { Weight } from "../tensor/weight.ts";
import type { LoweringContext } from "./context.ts";
import { Declined, decline, type Producer, type Site } from "./lowering.ts";
import { loweringOf } from "./ops/index.ts";
import type { PlaceOutlet } from "./placement.ts";

const isViews = (lowered: readonly View[] | Producer): lowered is readonly View[] => Array.isArray(lowered);

export function siteOf({ model, plan, values, placement }: LoweringContext, node: Node, place: PlaceOutlet): Site {
  return {
    op: contextOf(model, node),
    plan,
    input: (slot) => values.view(node.input(slot)),
    roomAround: (view) => placement.roomAround(view),
    outputShape: (slot = 0) => known(node.outputs[slot].fact.shape),
    output: (order, slot = 0) => place(node.output(slot), order),
    constant: (tensor) => plan.viewOf(Weight.of(tensor)),
    randomKey: () => values.randomKey(node),
  };
}

/** Adds a node's calls, and notes where its outputs lie. */
export function defineOutputs({ values }: LoweringContext, node: Node, views: readonly View[]): void {
  if (node.outputs.some(({ id, name }) => name !== undefined && !views[id.slot])) {
    decline("no kernel gives all of its outputs");
  }
  if (!views.every(({ strides, offset }) => values.areBound([...strides, offset]))) {
    decline("where its result lies depends on data");
  }
  values.flush([node]);
  // A fact and a view may write the same size as different dims. Readers compare dims by their form, so use the fact's.
  for (const [slot, view] of views.entries())
    values.define(node.output(slot), { ...view, shape: known(node.outputs[slot].fact.shape) });
}

/** Why a lowering that threw this leaves its node to the interpreter. Any other error is thrown again. */
export function reasonToDecline(error: unknown): string {
  if (error instanceof Declined) return error.message;
  if (isUndetermined(error)) return "its kernel needs a size or a setting that only a run tells";
  throw error;
}

function apply(context: LoweringContext, node: Node, site: Site): Producer | undefined {
  const lowered = loweringOf(node)(site);
  if (isViews(lowered)) {
    defineOutputs(context, node, lowered);
    return undefined;
  }
  for (const kind of lowered.uses) context.plan.require(kind);
  return lowered;
}

/**
 * Lowers a node. If its lowering gives a producer, that is returned unfinished, so that the group can add its epilogue.
 */
export function lowerNode(context: LoweringContext, node: Node, place: PlaceOutlet): Producer | undefined {
  try {
    return apply(context, node, siteOf(context, node, place));
  } catch (error) {
    const reason = reasonToDecline(error);
    // The calls that the lowering has made so far are dropped later, as nothing reads their results.
    context.values.flush([node]);
    context.values.interpret(node, { kind: "interpret", reason, bodies: [] });
    return undefined;
  }
}
