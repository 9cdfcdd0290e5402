/**
 * Repairs constant indices that count through the rows, as those of `x[arange(batch), ...]` do. Each row must pick the
 * same entries of its own part of the axis.
 */
import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { isOp } from "../../graph/op.ts";
import { indexedAxis } from "../../ops/index/indices.ts";
import { indexInputsOf } from "../../ops/traits.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { constantValue } from "./equal-rows.ts";
import type { BatchedGraph } from "./graph.ts";
import { place } from "./place.ts";
import { withRows } from "./placement.ts";
import { type Passing, placementAt } from "./step.ts";

/** 0, 1, … for the rows, as int64. */
export const rowNumbers = (graph: BatchedGraph): OutletId =>
  graph.op("Range", [0, graph.op("Squeeze", [graph.sizes([graph.batching.rows])], { axes: [0] }), 1]);

/**
 * The first row's indices, and what each grows by from row to row. They come in tuples of `width`, in which the one at
 * `position` runs along an axis that has `inner` entries for each row. Undefined if the rows do not follow that pattern.
 */
function progressionOf(indices: Tensor, rows: number, width: number, position: number, inner: number) {
  const count = indices.size / rows;
  const steps = range(count).map((at) => (at % width === position ? inner : 0));
  const all = Array.from(indices.numbers(), (index, at) => (index < 0 ? index + rows * steps[at % count] : index));
  const first = all.slice(0, count);
  const follows = all.every((index, at) => index === first[at % count] + Math.floor(at / count) * steps[at % count]);
  return follows && first.every((index, at) => steps[at] === 0 || index < inner) ? { first, steps } : undefined;
}

export const throughRowIndices: Passing = (step) => {
  const { graph, node, op } = step;
  const { baked, rows } = graph.batching;
  const isByTuples = isOp(node.op, "GatherND", "ScatterND") && op.int("batch_dims", 0) === 0;
  const from = placementAt(step, 0);
  if (!(isByTuples || isOp(node.op, "Gather")) || graph.opset < 11 || !from || placementAt(step, 1)) return false;
  const { axis, outer, inner } = from;
  const width = indexInputsOf(op)[0].sizes.length;
  const isIndexed = isByTuples ? axis < width : axis === indexedAxis(op);
  if (!isIndexed || outer !== 1 || typeof inner !== "number" || op.rank(1) <= Number(isByTuples)) return false;
  const each = D.exactDiv(op.shape(1)[0], baked);
  const indices = each === undefined ? undefined : constantValue(graph.model, node.input(1));
  const progression = indices && progressionOf(indices, baked, width, isByTuples ? axis : 0, inner);
  if (each === undefined || !progression) return false;

  const [first, steps] = [progression.first, progression.steps].map((list) => Tensor.from(list, undefined, "int64"));
  const offsets = graph.op("Mul", [graph.reshape(rowNumbers(graph), [rows, 1]), steps]);
  const along = { axis: 0, outer: 1, inner: each };
  graph.setInput(node, 1, graph.reshape(graph.op("Add", [offsets, first]), withRows(op.shape(1), along, rows)));
  if (op.has(2)) graph.setInput(node, 2, place(graph, node.input(2), along));
  graph.placements.set(node.output(), op.has(2) ? from : { ...along, axis: isByTuples ? 0 : axis });
  return true;
};
