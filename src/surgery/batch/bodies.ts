/** Follows the batch into the bodies of If, Loop and Scan, and into functions. */

import { calledFunction } from "../../analysis/functions.ts";
import { Analysis } from "../../analysis/index.ts";
import * as D from "../../dims/index.ts";
import { present } from "../../errors.ts";
import { Fact } from "../../graph/fact.ts";
import { InletId, type OutletId } from "../../graph/ids.ts";
import { Names } from "../../graph/names.ts";
import type { Node } from "../../graph/node.ts";
import { captureOp, captureSlot, isOp } from "../../graph/op.ts";
import { known } from "../../ops/context.ts";
import { planOf } from "../../ops/control/scan.ts";
import { range } from "../../tensor/shape.ts";
import { refuse } from "./batching.ts";
import { BatchedGraph } from "./graph.ts";
import { nameOf, place } from "./place.ts";
import { leading, type Placement } from "./placement.ts";
import { placementAt, type Step } from "./step.ts";

/** `followBatch`, which calls this file. */
type Follow = (graph: BatchedGraph, finish: () => void) => void;

type Placements = readonly (Placement | undefined)[];

const outputPlacements = ({ model, placements }: BatchedGraph): Placements =>
  model.outputs.map(({ outlet }) => placements.get(outlet));

/** Lays out each output for which a placement is given. */
export function placeOutputs(graph: BatchedGraph, placements: Placements): void {
  const { model } = graph;
  const outlets = model.outputs.map(({ outlet }, slot) => {
    const placement = placements[slot];
    if (placement && graph.empty.has(outlet)) graph.placements.set(outlet, placement);
    return placement ? place(graph, outlet, placement) : outlet;
  });
  model.outputs = model.outputs.map((port, slot) => ({ ...port, outlet: outlets[slot] }));
}

function placeInputs(graph: BatchedGraph, placements: Placements): BatchedGraph {
  for (const [slot, { outlet }] of graph.model.inputs.entries()) {
    const placement = placements[slot];
    if (placement) graph.placements.set(outlet, placement);
  }
  return graph;
}

/** A copy of one of a node's bodies, with the batch on what it captures. */
function enter({ graph, node, op }: Step, name: string): BatchedGraph {
  const body = op.body(name).clone();
  if (body.contradiction !== undefined) refuse(`its ${name} cannot run at these sizes: ${body.contradiction}`);
  const captureRows = () => {
    const rows = graph.sizes([graph.batching.rows]);
    if (!node.captures.includes(rows)) graph.model.setCaptures(node, [...node.captures, rows]);
    const [captured] = body.addNode("rows", captureOp(node.captures.indexOf(rows))).outputs;
    captured.fact = Fact.tensor("int64", [1]);
    return captured.id;
  };
  const inner = new BatchedGraph(body, graph.batching, captureRows);
  for (const capture of body.nodes) {
    const source = node.captures[captureSlot(capture.op) ?? -1];
    const placement = graph.placements.get(source);
    if (placement) inner.placements.set(capture.output(), placement);
    if (graph.empty.has(source)) inner.empty.add(capture.output());
  }
  return inner;
}

/** Puts the repaired bodies into the node, and the batch on its outputs. */
function leave({ graph, node }: Step, bodies: Readonly<Record<string, BatchedGraph>>, outputs: Placements): void {
  const attributes = new Map(node.op.attributes);
  for (const [name, { model }] of Object.entries(bodies)) {
    attributes.set(name, { notes: attributes.get(name)?.notes, kind: "graph", value: model });
  }
  node.op = { ...node.op, attributes };
  graph.isChanged = true;
  for (const [slot, placement] of outputs.entries()) if (placement) graph.placements.set(node.output(slot), placement);
}

function requireShared(step: Step, slot: number, what: string): void {
  if (placementAt(step, slot))
    refuse(`${what}, ${nameOf(step.graph, step.node.input(slot))}, may differ from row to row`);
}

function throughIf(step: Step, follow: Follow): void {
  requireShared(step, 0, "its condition");
  const [yes, no] = [enter(step, "then_branch"), enter(step, "else_branch")];
  let agreed: Placements = [];
  follow(yes, () => {
    follow(no, () => {
      const others = outputPlacements(no);
      agreed = outputPlacements(yes).map((placement, slot) => placement ?? others[slot]);
      placeOutputs(no, agreed);
    });
    placeOutputs(yes, agreed);
  });
  leave(step, { then_branch: yes, else_branch: no }, agreed);
}

/** How the inputs and outputs of a Loop or a Scan go with those of its body. */
interface Iteration {
  /** The node's inputs that start its states. The body has them at the same positions. */
  readonly stateSlots: readonly number[];
  /** Where the states start among the body's outputs. What is stacked follows them. */
  readonly firstState: number;
  /** The placement in each of the body's other inputs. */
  readonly scanned: Placements;
  /** The axis along which a slice is stacked. */
  stackedAlong(slice: number, rank: number): number;
}

/** The placement in a shared state that the body has had to repeat for each row. */
function neededBy(body: BatchedGraph, state: OutletId): Placement | undefined {
  const axis = body.sharedStates.get(state);
  if (axis === undefined) return undefined;
  return { axis, outer: 1, inner: known(D.exactDiv(body.shape(state)[axis], body.batching.baked)) };
}

/** A state has the batch if it starts with one, or gets one in any turn. Each further round finds at least one more. */
function iterate(step: Step, { stateSlots, firstState, scanned, stackedAlong }: Iteration, follow: Follow): void {
  const { graph, node } = step;
  let states = stateSlots.map((slot) => placementAt(step, slot));
  for (;;) {
    const given = states;
    const body = enter(step, "body");
    const inputs = body.model.inputs.map((_, slot) => scanned[slot] ?? given[stateSlots.indexOf(slot)]);
    const carried = stateSlots.map((slot) => body.model.inputs[slot].outlet);
    for (const [index, state] of carried.entries()) {
      if (graph.empty.has(node.input(stateSlots[index]))) body.empty.add(state);
      if (!given[index]) body.sharedStates.set(state, undefined);
    }
    follow(placeInputs(body, inputs), () => {
      const results = outputPlacements(body);
      if (results.slice(0, firstState).some(Boolean)) refuse("whether it goes on may differ from row to row");
      states = given.map((state, index) => state ?? results[firstState + index] ?? neededBy(body, carried[index]));
      placeOutputs(body, [...range(firstState).map(() => undefined), ...states]);
    });
    if (states.some((state, index) => state !== given[index])) continue;
    for (const [index, slot] of stateSlots.entries()) {
      const state = states[index];
      if (state) graph.setInput(node, slot, place(graph, node.input(slot), state));
    }
    const stacks = body.model.outputs.slice(firstState + states.length).map(({ outlet }, index) => {
      const slice = body.placements.get(outlet);
      const rank = slice && body.shape(outlet).length;
      if (!slice || rank === undefined) return undefined;
      const along = stackedAlong(index, rank + 1);
      if (rank > 0) return { ...slice, axis: slice.axis + Number(along <= slice.axis) };
      return refuse(`it stacks ${nameOf(body, outlet)}, which has no axis for the batch`);
    });
    leave(step, { body }, [...states, ...stacks]);
    return;
  }
}

function throughLoop(step: Step, follow: Follow): void {
  requireShared(step, 0, "its number of turns");
  requireShared(step, 1, "its condition");
  iterate(
    step,
    { stateSlots: range(step.op.inputCount).slice(2), firstState: 1, scanned: [], stackedAlong: () => 0 },
    follow,
  );
}

function throughScan(step: Step, follow: Follow): void {
  const { graph, node, op } = step;
  const { stateCount, reads, writes } = planOf(op);
  const scanned = range(op.inputCount).map((slot) => {
    const from = slot < stateCount ? undefined : placementAt(step, slot);
    if (!from) return undefined;
    const along = op.axis(reads[slot - stateCount].axis, op.rank(slot));
    const mayMove = graph.batching.baked === 1 && !from.isSure && op.rank(slot) > 1;
    if (from.axis === along && !mayMove)
      refuse(`it mixes the rows of the batch: it scans those of ${nameOf(graph, node.input(slot))}`);
    const to = from.axis === along ? leading(op.shape(slot), Number(along === 0)) : from;
    graph.setInput(node, slot, place(graph, node.input(slot), to));
    return { ...to, axis: to.axis - Number(along < to.axis) };
  });
  const stackedAlong = (slice: number, rank: number) => op.axis(writes[slice].axis, rank);
  iterate(step, { stateSlots: range(stateCount), firstState: 0, scanned, stackedAlong }, follow);
}

export function throughBodies(step: Step, follow: Follow): void {
  const { op } = step.node;
  if (isOp(op, "If")) throughIf(step, follow);
  else if (isOp(op, "Loop")) throughLoop(step, follow);
  else if (isOp(op, "Scan") && op.version >= 9) throughScan(step, follow);
  else refuse("tgc cannot follow the batch into its body");
}

/** A function that needs repairs gets a copy for this call, as others may have the batch elsewhere. */
export function throughCall(graph: BatchedGraph, node: Node, follow: Follow): void {
  const { root } = graph.batching;
  const callee = present(calledFunction(root.functions, node.op));
  const { body } = known(new Analysis(root.functions).expand(node, (x) => graph.fact(x)));
  if (!body.opsets.has("")) body.opsets.set("", graph.opset);
  const inputs = node.inputs.map((source) => source && graph.placements.get(source));
  const passRows = () => {
    const slot = body.inputs.length;
    for (const omitted of range(slot).slice(node.inputs.length))
      graph.model.addEdge(undefined, InletId.of(node.id, omitted));
    graph.setInput(node, slot, graph.sizes([graph.batching.rows]));
    return body.addInput("rows", Fact.tensor("int64", [1]));
  };
  // A function that is given no rows, but draws random numbers for each, takes their number as a further input.
  const inner = placeInputs(
    new BatchedGraph(body, graph.batching, inputs.some(Boolean) ? undefined : passRows),
    inputs,
  );
  follow(inner, () => {});
  const given = node.outputs.filter(({ name }) => name !== undefined);
  for (const [index, placement] of outputPlacements(inner).entries()) {
    if (placement) graph.placements.set(given[index].id, placement);
  }
  if (!inner.isChanged) return;
  if (given.some(({ id }, index) => id.slot !== index))
    refuse("it leaves out an output of its function before another");
  const names = new Names((name) => root.functions.some((other) => other.name === name));
  const name = names.fresh(`${callee.name}_batched`);
  root.functions = [...root.functions, { ...callee, name, attributes: new Map(), body }];
  node.op = { ...node.op, type: name, attributes: new Map() };
  graph.isChanged = true;
}
