/** Moves a model to newer opsets in place. */
import { Analysis, type Builder } from "../../src/analysis/index.ts";
import { Fact } from "../../src/graph/fact.ts";
import { InletId, type OutletId } from "../../src/graph/ids.ts";
import type { Model } from "../../src/graph/model.ts";
import type { Node } from "../../src/graph/node.ts";
import { graphsOf, isStructural } from "../../src/graph/op.ts";
import { createOp } from "../../src/ops/registry.ts";
import { restate } from "./restate.ts";

type Edit = () => void;

/** Makes `node` do the work of the last node that was staged for it, so that its outlets stay. */
function takeOver(node: Node, patch: Builder, outputs: readonly OutletId[]): Edit {
  const { model } = patch;
  const isStaged = outputs[0].node >= model.nextId;
  const last = patch.node((isStaged ? outputs[0] : patch.op("Identity", outputs)).node);
  return () => {
    node.op = last.op;
    model.clearInputs(node);
    for (const [slot, source] of last.inputs.entries()) model.addEdge(source, InletId.of(node.id, slot));
    // An output that nothing reads may have another type now.
    for (const { id, fact } of last.outputs) {
      if (Fact.conflicts(fact, node.outputs[id.slot].fact)) node.outputs[id.slot].fact = fact;
    }
    model.removeNode(model.node(last.id));
  };
}

function plan(graph: Model, nodes: readonly Node[], opsets: ReadonlyMap<string, number>, analysis: Analysis): Edit[] {
  let label = "";
  const patch = analysis.builder(graph, () => label);
  const edits = nodes.flatMap((node): Edit[] => {
    const version = opsets.get(node.op.domain) ?? node.op.version;
    if (isStructural(node.op) || version === node.op.version) return [];
    label = node.label;
    const outputs = restate(node, patch, version);
    if (outputs) return [takeOver(node, patch, outputs)];
    const op = createOp({ ...node.op, version });
    return [() => Object.assign(node, { op })];
  });
  return [() => patch.commit(), ...edits];
}

/**
 * Writes the nodes of an analysed model, in bodies too, in these opsets. Every outlet keeps its id, and its value if it
 * is read. A refusal leaves the model as it was.
 */
export function raiseOpsets(model: Model, opsets: ReadonlyMap<string, number>, scope: "needed" | "all"): void {
  const analysis = new Analysis(model.functions);
  const graphs = graphsOf(model);
  const before = graphs.map((graph) => [...graph.opsets]);
  for (const graph of graphs) for (const [domain, version] of opsets) graph.opsets.set(domain, version);
  try {
    for (const edit of graphs.flatMap((graph) => plan(graph, graph.order(scope), opsets, analysis))) edit();
  } catch (error) {
    for (const [index, graph] of graphs.entries()) {
      graph.opsets.clear();
      for (const [domain, version] of before[index]) graph.opsets.set(domain, version);
    }
    throw error;
  }
}
