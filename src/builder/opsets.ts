/** Writes all the nodes of a model in one opset for each domain. */
import { calledFunction, instantiate } from "../analysis/functions.ts";
import { Analysis, type Builder } from "../analysis/index.ts";
import { printable, TgcError, UnsupportedError } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { graphsOf, isStructural } from "../graph/op.ts";
import { createOp } from "../ops/registry.ts";
import BASE_OPSETS from "./base-opsets.json" with { type: "json" };
import { upgrade } from "./upgrades.ts";

/** The IR version that came with each standard opset, from the base one on. */
const IR_VERSIONS = [
  { since: 25, irVersion: 13 },
  { since: 24, irVersion: 12 },
  { since: 23, irVersion: 11 },
];

/** Replaces nodes, in bodies too, by what `change` stages. It then sees the new nodes. */
function replaceNodes(
  model: Model,
  change: (node: Node, patch: Builder) => readonly (OutletId | undefined)[] | undefined,
): void {
  const analysis = new Analysis(model.functions);
  const pending = graphsOf(model).flatMap((graph) => graph.order().map((node) => ({ graph, node })));
  for (const { graph, node } of pending) {
    if (isStructural(node.op) || !graph.has(node)) continue;
    const patch = analysis.builder(graph, () => node.label);
    const outputs = change(node, patch);
    if (outputs)
      for (const added of patch.replace(node, ...outputs).apply().added) pending.push({ graph, node: added });
  }
}

function inlineCalls(model: Model): void {
  const calleeOf = ({ op }: Node) => calledFunction(model.functions, op);
  // Another round is for calls in the bodies that the last one brought in.
  while (graphsOf(model).some((graph) => graph.order().some(calleeOf))) {
    replaceNodes(model, (node, patch) => {
      const callee = calleeOf(node);
      if (!callee) return undefined;
      return patch.inline(instantiate(callee, node.op, node.inputs.map(Boolean), node.outputs.length), node.inputs);
    });
  }
  model.functions = [];
}

function raise(node: Node, patch: Builder, version: number) {
  try {
    const outputs = upgrade(node, patch, version);
    const changed = outputs?.some(
      (outlet, slot) =>
        outlet && patch.model.isRead(node.output(slot)) && Fact.conflicts(patch.fact(outlet), node.outputs[slot].fact),
    );
    if (changed) throw new UnsupportedError("an output has another type or shape there");
    if (!outputs) node.op = createOp({ ...node.op, version });
    return outputs;
  } catch (error) {
    if (!(error instanceof TgcError)) throw error;
    const what = `${node} of opset ${node.op.version} cannot be written in opset ${version}`;
    throw new UnsupportedError(`${what}: ${printable(error.message)}. Export the model in opset ${version}`, {
      cause: error,
    });
  }
}

/** Inlines functions, and raises each op of an analysed model to the newest opset among them, or to the base one. */
export function unifyOpsets(model: Model): void {
  inlineCalls(model);
  const graphs = graphsOf(model);
  const base = new Map(Object.entries(BASE_OPSETS));
  const opsets = new Map([["", BASE_OPSETS[""]]]);
  for (const { op } of graphs.flatMap((graph) => graph.order())) {
    const { domain, version } = op;
    if (!isStructural(op)) opsets.set(domain, Math.max(version, opsets.get(domain) ?? base.get(domain) ?? 0));
  }
  for (const graph of graphs) for (const [domain, version] of opsets) graph.opsets.set(domain, version);
  model.irVersion = IR_VERSIONS.find(({ since }) => since <= (opsets.get("") ?? 0))?.irVersion ?? 10;
  replaceNodes(model, (node, patch) => {
    const version = opsets.get(node.op.domain) ?? node.op.version;
    return version === node.op.version ? undefined : raise(node, patch, version);
  });
}
