/** Repairs the operands in which an op is told the size of the batch's axis. */

import { restated } from "../../../passes/layout/axes.ts";
import * as D from "../../dims/index.ts";
import { Fact } from "../../graph/fact.ts";
import { isOp } from "../../graph/op.ts";
import { known } from "../../ops/context.ts";
import { isGiven } from "../../ops/resample/resize.ts";
import { inputNamed } from "../../ops/signature.ts";
import { range } from "../../tensor/shape.ts";
import { followsFromSizes } from "./costs.ts";
import { place } from "./place.ts";
import { leading, type Placement } from "./placement.ts";
import { batchedSlots, type Passing, placementAt, type Step } from "./step.ts";

/** Changes one entry in each of some lists of integers, which are inputs, or in an old opset attributes. */
function setEntries({ graph, node, op }: Step, index: number, entries: Readonly<Record<string, D.Dim>>): void {
  const changed = Object.entries(entries).filter(([name, value]) => !D.equals(op.dims(name)[index], value));
  if (changed.length === 0) return;
  const slotOf = (name: string) => inputNamed(op.applied.signature, name);
  if (changed.every(([name]) => slotOf(name) >= 0)) {
    for (const [name, value] of changed) {
      graph.setInput(node, slotOf(name), graph.withEntry(node.input(slotOf(name)), index, value));
    }
    return;
  }
  const lists = changed.map(([name, value]) => [name, op.ints(name).with(index, Number(value))]);
  for (const [slot, result] of restated(graph, node, node.inputs, Object.fromEntries(lists)).entries()) {
    graph.replace(node, slot, graph.settle(result, [], known(graph.placements.get(node.output(slot)))));
  }
}

/** The index of an axis in lists that have an entry for each of the op's `axes`, or else for each of the first axes. */
const entryFor = ({ op }: Step, axis: number, length: number): number =>
  op.axes(op.ints("axes", range(length)), op.rank(0)).indexOf(axis);

const sizeAt = ({ graph }: Step, { outer, inner }: Placement) => D.mul(outer, graph.batching.rows, inner);

/** For the ops that pass the batch along an axis of input 0, and state its size. Each gets the batch's placement. */
export const SIZE_REPAIRS = new Map<string, (step: Step, placement: Placement) => void>([
  [
    "Slice",
    (step, { axis }) => {
      const index = entryFor(step, axis, step.op.dims("starts").length);
      if (index < 0) return;
      const end = step.op.dims("ends")[index];
      setEntries(step, index, { starts: 0, ends: D.knownAtMost(D.MAX_SIZE, end) ? end : D.MAX_SIZE });
    },
  ],
  [
    "Resize",
    (step, placement) => {
      const index = isGiven(step.op, "sizes") ? entryFor(step, placement.axis, step.op.rank(0)) : -1;
      if (index >= 0) setEntries(step, index, { sizes: sizeAt(step, placement) });
    },
  ],
  ["AffineGrid", (step, placement) => setEntries(step, 0, { size: sizeAt(step, placement) })],
  [
    "Split",
    ({ graph, node, op }) => {
      if (op.outputCount === 1) graph.replace(node, 0, node.input());
    },
  ],
]);

/** An Expand leaves the batch's axis alone. Where it stretches a batch of one row, that is done beforehand. */
export const throughExpand: Passing = (step) => {
  const { graph, node, op } = step;
  const from = placementAt(step, 0);
  if (!isOp(node.op, "Expand") || !from || batchedSlots(step).length > 1) return false;
  const [input, output] = [op.shape(0), graph.shape(node.output())];
  const added = output.length - Math.max(input.length, 1);
  if (added < 0) return false;
  const axis = from.axis + added;
  const isStretched = (input[from.axis] ?? 1) === 1 && output[axis] !== 1;
  const to = isStretched ? leading(output, axis) : { ...from, axis };
  graph.setInput(node, 0, place(graph, node.input(), { ...to, axis: from.axis }));
  const index = axis - output.length + op.dims("shape").length;
  if (index >= 0) setEntries(step, index, { shape: 1 });
  graph.placements.set(node.output(), to);
  return true;
};

/** Shape and Size go on giving the baked sizes. So all that is computed from them keeps its value, and is shared. */
export const asBakedSizes: Passing = ({ graph, node }) => {
  if (!followsFromSizes(node) || !isOp(node.op, "Shape", "Size")) return false;
  const fact = graph.fact(node.output());
  if (fact.constant) graph.replace(node, 0, graph.constant(fact.constant));
  else {
    const sizes = graph.sizes(known(Fact.valuesOf(fact)));
    graph.replace(node, 0, fact.shape?.length === 0 ? graph.op("Squeeze", [sizes]) : sizes);
  }
  return true;
};
