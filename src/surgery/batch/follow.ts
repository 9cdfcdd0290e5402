/** Takes the batch through a graph, node by node, and repairs each node that it reaches. */

import { calledFunction } from "../../analysis/functions.ts";
import { locate } from "../../analysis/locate.ts";
import { contextOf } from "../../analysis/node-context.ts";
import { drawsNumbers } from "../../analysis/randomness.ts";
import { InvalidModelError, UnsupportedError } from "../../errors.ts";
import { Fact } from "../../graph/fact.ts";
import type { Node } from "../../graph/node.ts";
import { bodiesOf, isOp, isStructural } from "../../graph/op.ts";
import { isUndetermined } from "../../ops/context.ts";
import { movedInputsOfNode } from "../../ops/traits.ts";
import { refuse } from "./batching.ts";
import { throughBodies, throughCall } from "./bodies.ts";
import { alongCopies } from "./copies.ts";
import { Costs, rowPaths } from "./costs.ts";
import { declareRows } from "./declare.ts";
import type { BatchedGraph } from "./graph.ts";
import { onNewAxis } from "./lift.ts";
import { alongOtherAxis, alongOwnAxis, operandsWithBatch } from "./paths.ts";
import { nameOf } from "./place.ts";
import { drawForEachRow, drawsInside } from "./random.ts";
import { throughReshape } from "./reshapes.ts";
import { throughRowIndices } from "./row-indices.ts";
import { throughSequence } from "./sequences.ts";
import { asBakedSizes, throughExpand } from "./sizes.ts";
import { type Passing, placementAt, type Step } from "./step.ts";

/** The input whose batch the node needs whole, if there is one. */
function mixedSlot(step: Step, counts: (slot: number) => boolean): number | undefined {
  const { graph, node } = step;
  const ends = rowPaths(graph, node, graph.batching.maps.of(graph.model, node)).flatMap(({ inputs }) => inputs);
  const isPassed = (slot: number) =>
    ends.some((end) => end.slot === slot && end.axis === placementAt(step, slot)?.axis);
  return operandsWithBatch(step).find((slot) => counts(slot) && !isPassed(slot));
}

function refuseToMix(step: Step, slot: number | undefined): never {
  const { graph, node } = step;
  if (slot === undefined) return refuse("it mixes the rows of the batch: each row of one input meets all of another");
  if (graph.batching.maps.of(graph.model, node).length === 0)
    refuse("it may mix the rows of the batch: it takes no axis of its inputs row by row");
  const axis = placementAt(step, slot)?.axis;
  return refuse(
    `it mixes the rows of the batch: it needs the whole of axis ${axis} of ${nameOf(graph, node.input(slot))}`,
  );
}

/**
 * One row could be taken through any op that has another axis. But where an op computes along what is surely the batch's
 * axis, its author meant the rows to meet, and with several rows the model would not do what they wrote.
 */
const unlessMixing: Passing = (step) => {
  const isSure = (slot: number) => placementAt(step, slot)?.isSure === true;
  const slot = movedInputsOfNode(step.op) ? undefined : mixedSlot(step, isSure);
  return slot !== undefined && refuseToMix(step, slot);
};

/** The ways through a node, from the least work at run time to the most. */
const PASSINGS: readonly Passing[] = [
  asBakedSizes,
  throughSequence,
  throughReshape,
  throughExpand,
  alongOwnAxis,
  alongCopies,
  throughRowIndices,
  unlessMixing,
  alongOtherAxis,
  onNewAxis,
];

function pass(graph: BatchedGraph, node: Node, costs: Costs): void {
  const { functions } = graph.batching.root;
  const isReached = node.sources().some((source) => graph.placements.has(source)) || drawsInside(functions, node);
  if (calledFunction(functions, node.op)) {
    if (isReached) throughCall(graph, node, followBatch);
  } else if (drawsNumbers(graph.model, node)) drawForEachRow(graph, node);
  else if (!isReached) return;
  else if (node.unsupported !== undefined) refuse(`tgc cannot tell whether it mixes the rows: ${node.unsupported}`);
  else {
    const step = { graph, node, op: contextOf(graph.model, node), costs };
    if (bodiesOf(node.op).length > 0) throughBodies(step, followBatch);
    else if (!PASSINGS.some((passing) => passing(step)))
      refuseToMix(
        step,
        mixedSlot(step, () => true),
      );
  }
}

/** The model is valid, so what is wrong with a new node is that the repair cannot be written. */
function asRefusal(error: unknown): unknown {
  if (isUndetermined(error))
    return new UnsupportedError("tgc knows too little of its shapes to follow the batch through it");
  return error instanceof InvalidModelError
    ? new UnsupportedError(`its repair cannot be written: ${error.message}`)
    : error;
}

/** Removes the nodes that nothing reads any more. Those that nothing ever read stay, unless the batch reaches them. */
function dropUnread(graph: BatchedGraph, kept: ReadonlySet<Node>): void {
  const { model } = graph;
  for (const node of model.order("all").reverse()) {
    const isPort = isStructural(node.op, "Input") || isStructural(node.op, "Capture");
    if (!isPort && !kept.has(node) && !node.outputs.some(({ id }) => model.isRead(id))) model.removeNode(node);
  }
}

/** Starts from the placements of the inputs and captures. `finish` lays out the outputs. */
export function followBatch(graph: BatchedGraph, finish: () => void): void {
  const { model } = graph;
  const live = new Set(model.order());
  const order = model.order("all");
  const costs = new Costs(graph, [...live]);
  const [kept, dropped] = [new Set<Node>(), new Set<Node>()];
  for (const node of order.filter(({ op }) => isStructural(op))) graph.learnSizes(node.output());
  for (const node of order) {
    if (!live.has(node)) {
      const isReached = node
        .sources()
        .some((source) => graph.placements.has(source) || dropped.has(model.node(source.node)));
      (isReached ? dropped : kept).add(node);
      continue;
    }
    if (isOp(node.op, "SequenceEmpty")) graph.empty.add(node.output());
    if (isStructural(node.op)) continue;
    graph.current = node;
    try {
      pass(graph, node, costs);
    } catch (error) {
      throw locate(asRefusal(error), model, node, (outlet) => Fact.format(model.fact(outlet)));
    }
    for (const { id } of node.outputs) if (model.isRead(id)) graph.learnSizes(id);
  }
  graph.current = undefined;
  try {
    finish();
  } catch (error) {
    throw asRefusal(error);
  }
  dropUnread(graph, kept);
  declareRows(graph);
}
