/**
 * Follows a batch that is laid end to end with others of its kind, and cut apart again: two images for one network, or
 * the steps of a sequence. The `outer` factor of the placement counts them.
 */
import * as D from "../../dims/index.ts";
import { isOp } from "../../graph/op.ts";
import { concatAxis } from "../../ops/layout/joins.ts";
import { sliceRanges, splitOf } from "../../ops/layout/slices.ts";
import { place } from "./place.ts";
import type { Placement } from "./placement.ts";
import { batchedSlots, type Passing, placementAt, type Step } from "./step.ts";

/** The placement in a part of the batch's axis, if that holds whole batches. */
function inPart({ graph }: Step, { axis, inner }: Placement, size: D.Dim): Placement | undefined {
  const outer = inner === 0 ? undefined : D.exactDiv(size, D.mul(graph.batching.baked, inner));
  return outer === undefined ? undefined : { axis, outer, inner };
}

function joined(step: Step, from: Placement): boolean {
  const { graph, node, op } = step;
  const { axis } = from;
  const parts = node.sources().map((part) => inPart(step, from, graph.shape(part)[axis]));
  const whole = inPart(step, from, graph.shape(node.output())[axis]);
  const isAlike = (slot: number) =>
    placementAt(step, slot)?.axis === axis && D.equals(placementAt(step, slot)?.inner ?? 0, from.inner);
  if (concatAxis(op) !== axis || !whole || !batchedSlots(step).every(isAlike)) return false;
  if (!parts.every((part) => part !== undefined)) return false;
  for (const [slot, part] of parts.entries()) graph.setInput(node, slot, place(graph, node.input(slot), part));
  graph.placements.set(node.output(), whole);
  return true;
}

function tiled(step: Step, from: Placement): boolean {
  const { graph, node, op } = step;
  const whole = op.rank(0) > 0 && inPart(step, from, graph.shape(node.output())[from.axis]);
  if (whole) graph.placements.set(node.output(), whole);
  return Boolean(whole);
}

/** Makes each output a Slice, from its start along the batch's axis. */
function cut(step: Step, from: Placement, starts: readonly D.Dim[]): boolean {
  const { graph, node } = step;
  const { axis, inner } = from;
  const skipped = starts.map((start) => inPart(step, from, start));
  const parts = node.outputs.map(({ id }) => inPart(step, from, graph.shape(id)[axis]));
  if (graph.opset < 10 || !skipped.every((part) => part !== undefined) || !parts.every((part) => part !== undefined)) {
    return false;
  }
  const bound = (batches: D.Dim) => graph.sizes([D.mul(batches, graph.batching.rows, inner)]);
  for (const [slot, part] of parts.entries()) {
    const first = skipped[slot].outer;
    const slice = graph.op("Slice", [node.input(), bound(first), bound(D.add(first, part.outer)), [axis]]);
    graph.replace(node, slot, graph.settle(slice, graph.shape(node.output(slot)), part));
  }
  return true;
}

export const alongCopies: Passing = (step) => {
  const { node, op } = step;
  const slots = batchedSlots(step);
  const from = placementAt(step, slots[0]);
  if (!from) return false;
  if (isOp(node.op, "Concat")) return joined(step, from);
  if (slots.at(-1) !== 0) return false;
  if (isOp(node.op, "Tile")) return tiled(step, from);
  if (isOp(node.op, "Split")) {
    const { axis, sizes } = splitOf(op);
    const starts = sizes.map((_, slot) => D.sum(sizes.slice(0, slot)));
    return axis === from.axis && cut(step, from, starts);
  }
  const [only, ...others] = isOp(node.op, "Slice") ? sliceRanges(op) : [];
  return only?.axis === from.axis && only.step === 1 && others.length === 0 && cut(step, from, [only.start]);
};
