/** Moves a model to other opsets in place. */
import { Analysis, Builder } from "../../src/analysis/index.ts";
import { InvalidModelError, UnsupportedError } from "../../src/errors.ts";
import { Fact } from "../../src/graph/fact.ts";
import { InletId, type OutletId } from "../../src/graph/ids.ts";
import type { Model } from "../../src/graph/model.ts";
import type { Node } from "../../src/graph/node.ts";
import { graphsOf, isStructural } from "../../src/graph/op.ts";
import { createOp } from "../../src/ops/registry.ts";
import { restate } from "./restate.ts";

type Edit = () => void;

/** Removes each of these nodes that nothing reads. They are listed in evaluation order. */
export function removeUnread(graph: Model, nodes: readonly Node[]): void {
  for (const node of nodes.toReversed()) {
    if (graph.has(node) && !node.outputs.some(({ id }) => graph.isRead(id))) graph.removeNode(node);
  }
}

/** Makes `node` do the work of `last`, which was staged for it, so that its outlets stay. */
function takeOver(model: Model, node: Node, last: Node): void {
  node.op = last.op;
  model.clearInputs(node);
  for (const [slot, source] of last.inputs.entries()) model.addEdge(source, InletId.of(node.id, slot));
  // An output that nothing reads may have another type now.
  for (const { id, fact } of last.outputs) {
    const outlet = node.outputs[id.slot];
    if (Fact.conflicts(fact, outlet.fact)) Object.assign(outlet, { fact, declared: undefined });
  }
}

/** Gives the readers, names and declarations of a node's outputs to the outputs of several new nodes. */
function handOver(model: Model, node: Node, outputs: readonly OutletId[]): void {
  for (const [slot, outlet] of outputs.entries()) {
    const { name, declared } = node.outputs[slot];
    if (name !== undefined) Object.assign(model.outlet(outlet), { name, declared });
    model.reroute(node.output(slot), outlet);
  }
  Object.assign(model.node(outputs[0].node), { name: node.name, notes: node.notes });
  model.removeNode(node);
}

function replacement(node: Node, patch: Builder, restated: readonly OutletId[], version: number): Edit {
  const { model } = patch;
  const identity = createOp({ domain: "", type: "Identity", version, attributes: new Map() });
  const outputs = restated
    .slice(0, node.outputs.findLastIndex(({ name }) => name !== undefined) + 1)
    .map((outlet) => (outlet.node >= model.nextId ? outlet : patch.add(identity, [outlet])[0]));
  return () => {
    const last = model.node(outputs[0].node);
    const isOneNode = last.outputs.length === outputs.length && outputs.every((id, slot) => id === last.output(slot));
    if (isOneNode) takeOver(model, node, last);
    else handOver(model, node, outputs);
  };
}

/** A body that contradicts its inputs never runs, but must still be written in the new opset. */
function builderFor(graph: Model, analysis: Analysis, label: () => string): Builder {
  if (graph.contradiction === undefined) return analysis.builder(graph, label);
  return new Builder(graph, (node, factOf) => inferIfSound(analysis, node, factOf), label);
}

/** Leaves the facts as they are if the node contradicts its inputs. */
export function inferIfSound(analysis: Analysis, node: Node, factOf: (outlet: OutletId) => Fact): void {
  try {
    analysis.update(node, factOf);
  } catch (error) {
    if (!(error instanceof InvalidModelError)) throw error;
  }
}

class Move {
  readonly refusals: UnsupportedError[] = [];

  constructor(
    private readonly opsets: ReadonlyMap<string, number>,
    private readonly analysis: Analysis,
  ) {}

  plan(graph: Model, nodes: readonly Node[]): Edit {
    let label = "";
    const patch = builderFor(graph, this.analysis, () => label);
    const edits = nodes.flatMap((node) => {
      label = node.label;
      return this.editOf(node, patch) ?? [];
    });
    return () => {
      for (const [domain, version] of this.opsets) graph.opsets.set(domain, version);
      const added = patch.commit();
      for (const edit of edits) edit();
      removeUnread(graph, added);
    };
  }

  private editOf(node: Node, patch: Builder): Edit | undefined {
    const version = this.opsets.get(node.op.domain) ?? node.op.version;
    if (isStructural(node.op) || version === node.op.version) return undefined;
    try {
      const outputs = restate(node, patch, version);
      if (outputs) return replacement(node, patch, outputs, version);
    } catch (error) {
      if (!(error instanceof UnsupportedError)) throw error;
      this.refusals.push(error);
    }
    const op = createOp({ ...node.op, version });
    return () => Object.assign(node, { op });
  }
}

/**
 * Writes the nodes of an analysed model, in bodies too, in these opsets. Every outlet keeps its value if it is read. It
 * keeps its id too, unless the outputs of its node now come from several nodes, as only happens on the way down. A
 * refusal names every node that is in the way, and leaves the model as it was.
 */
export function moveOpsets(model: Model, opsets: ReadonlyMap<string, number>, scope: "needed" | "all"): void {
  const move = new Move(opsets, new Analysis(model.functions));
  const edits = graphsOf(model).map((graph) => move.plan(graph, graph.order(scope)));
  const { refusals } = move;
  if (refusals.length === 1) throw refusals[0];
  if (refusals.length > 1) {
    const lines = [`${refusals.length} nodes are in the way:`, ...refusals.map(({ message }) => message)];
    throw new UnsupportedError(lines.join("\n  "), refusals[0].fault);
  }
  for (const edit of edits) edit();
}
