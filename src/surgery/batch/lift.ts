/**
 * Gives a node a new first axis for the batch. This serves a batch of one row where the model has dropped its axis, or
 * indexes along it.
 */

import { operandSlots, parametersIn, restated } from "../../../passes/layout/axes.ts";
import type * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { isOp } from "../../graph/op.ts";
import { ifDetermined } from "../../ops/context.ts";
import type { Parameters } from "../../ops/definition.ts";
import { indexedAxis } from "../../ops/index/indices.ts";
import { isElementwise, isRandom } from "../../ops/traits.ts";
import { DTYPES } from "../../tensor/dtype.ts";
import { range } from "../../tensor/shape.ts";
import type { BatchedGraph } from "./graph.ts";
import { operandsWithBatch } from "./paths.ts";
import { place } from "./place.ts";
import { leading, type Placement, withRows } from "./placement.ts";
import { giveAs } from "./reshapes.ts";
import { rowNumbers } from "./row-indices.ts";
import { type Passing, placementAt, type Step } from "./step.ts";

const IN_FRONT: Placement = { axis: 0, outer: 1, inner: 1 };

/** A tensor as [rows, ...its shape], with axes of size 1 between where it has fewer than `rank`. */
function lifted(graph: BatchedGraph, x: OutletId, rank = 0): OutletId {
  const shape = graph.shape(x);
  return place(graph, x, IN_FRONT, [...range(Math.max(rank - shape.length, 0) + 1).fill(1), ...shape]);
}

/** Replaces the node with its like on these inputs, whose outputs have the batch in front. */
function runLifted(step: Step, inputs: readonly (OutletId | undefined)[], changes: Parameters = {}): true {
  const { graph, node } = step;
  for (const [slot, result] of restated(graph, node, inputs, changes).entries()) {
    const output = node.output(slot);
    if (!graph.model.isRead(output)) continue;
    graph.model.outlet(result).fact = graph.fact(output);
    giveAs(step, slot, graph.settle(result, [1, ...graph.shape(output)], IN_FRONT));
  }
  return true;
}

/** Lifted tuples of indices, with the number of its row in front of each. */
function withRowIndex(graph: BatchedGraph, tuples: OutletId): OutletId {
  const counts = graph.shape(tuples).with(-1, 1);
  const column = withRows(range(counts.length).fill(1), IN_FRONT, graph.batching.rows);
  const numbers = graph.repeat(graph.reshape(rowNumbers(graph), column), column, counts);
  return graph.op("Concat", [numbers, tuples], { axis: counts.length - 1 });
}

/** Lifted indices into an axis of this size, moved on to where their row starts if all rows lie end to end on it. */
function withRowOffset(graph: BatchedGraph, indices: OutletId, size: D.Dim): OutletId {
  const step = graph.sizes([size]);
  const column = withRows(range(graph.shape(indices).length).fill(1), IN_FRONT, graph.batching.rows);
  const starts = graph.reshape(graph.op("Mul", [rowNumbers(graph), step]), column);
  return graph.op("Add", [starts, graph.op("Mod", [graph.op("Cast", [indices], { to: DTYPES.int64.code }), step])]);
}

/** A Gather in which each row has indices of its own, and perhaps data too. */
function gatherByRow(step: Step): true {
  const { graph, node, op } = step;
  const [shape, axis] = [op.shape(0), indexedAxis(op)];
  const indices = lifted(graph, node.input(1));
  const operands = placementAt(step, 0)
    ? [place(graph, node.input(), leading(shape, axis)), withRowOffset(graph, indices, shape[axis])]
    : [node.input(), indices];
  const result = graph.op("Gather", operands, { axis });
  giveAs(step, 0, graph.settle(result, shape.toSpliced(axis, 1, 1, ...op.shape(1)), { ...IN_FRONT, axis }));
  return true;
}

/** The ops whose indices and data both need the new axis. */
function liftIndexing(step: Step): boolean {
  const { graph, node, op } = step;
  if (isOp(node.op, "Gather")) return placementAt(step, 1) !== undefined && gatherByRow(step);
  const isByElement = isOp(node.op, "GatherElements", "ScatterElements", "Scatter");
  if (!isByElement && !isOp(node.op, "GatherND", "ScatterND")) return false;
  const inputs = node.sources().map((x) => lifted(graph, x));
  if (isByElement) return runLifted(step, inputs, { axis: indexedAxis(op) + 1 });
  const batchRank = op.int("batch_dims", 0);
  if (batchRank > 0) return runLifted(step, inputs, { batch_dims: batchRank + 1 });
  return runLifted(step, inputs.with(1, withRowIndex(graph, inputs[1])));
}

/** The ops that broadcast, where a shared operand can stay as it is. */
function liftBroadcasting(step: Step, slots: readonly number[]): boolean {
  const { graph, node, op } = step;
  const isProduct = isOp(node.op, "MatMul") && op.rank(0) > 1 && op.rank(1) > 1;
  const takesAny = isProduct || (isElementwise(node.op) && operandSlots(op, mapOf(step)).length === op.inputCount);
  if (!takesAny) return false;
  const rank = graph.shape(node.output()).length;
  return runLifted(
    step,
    node.inputs.map((x, slot) => (x && slots.includes(slot) ? lifted(graph, x, rank) : x)),
  );
}

const mapOf = ({ graph, node }: Step) => graph.batching.maps.of(graph.model, node);

/** The ops that work in any layout, once their axes are restated. */
function liftRestating(step: Step, slots: readonly number[]): boolean {
  const { graph, node, op } = step;
  const rank = op.rank(0);
  const changes = ifDetermined(() => parametersIn({ rank, newRank: rank + 1, axis: (axis) => axis + 1 }, op));
  const operands = operandSlots(op, mapOf(step));
  if (!changes || !slots.every((slot) => operands.includes(slot))) return false;
  const inputs = node.inputs.map((x, slot) => (x && operands.includes(slot) ? lifted(graph, x) : x));
  return runLifted(step, inputs, changes);
}

export const onNewAxis: Passing = (step) => {
  if (step.graph.batching.baked > 1 || isRandom(step.node.op)) return false;
  const slots = operandsWithBatch(step);
  return liftIndexing(step) || liftBroadcasting(step, slots) || liftRestating(step, slots);
};
