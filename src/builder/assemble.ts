/** From values to the nodes of a model. */

import { unifyOpsets } from "../../passes/upgrade/unify.ts";
import { AnalysableModel } from "../analysis/index.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { isStructural, mapBodies } from "../graph/op.ts";
import BASE_OPSETS from "./base-opsets.json" with { type: "json" };
import { ancestry, type Expression, type OpCall } from "./expression.ts";

export interface Assembly {
  readonly model: Model;
  /** The placeholder or variable behind each input. */
  readonly sources: readonly Expression[];
  /** The value that each outlet stands for. */
  readonly values: ReadonlyMap<OutletId, Expression>;
}

/** An analysed model with an output for each value. It has inputs for `listed`, and then for the other sources. */
export function assemble(outputs: readonly Expression[], listed: readonly Expression[] = []): Assembly {
  const model = new AnalysableModel();
  const nodes = new Map<OpCall, Node>();
  const outletOf = ({ opCall, slot }: Expression) => (nodes.get(opCall) as Node).output(slot);
  const needed = ancestry(outputs);
  const sources = [...new Set([...listed, ...needed.filter(({ opCall }) => isStructural(opCall.op, "Input"))])];
  const taken = new Set<string>();
  const portName = (wanted: string) => {
    let name = wanted;
    for (let count = taken.size; taken.has(name); count++) name = `${wanted}_${count}`;
    taken.add(name);
    return name;
  };
  for (const { opCall, name, fact } of sources)
    nodes.set(opCall, model.node(model.addInput(portName(name), fact).node));
  for (const { opCall } of needed) {
    if (nodes.has(opCall)) continue;
    const op = mapBodies(opCall.op, (body) => body.clone());
    const inputs = opCall.inputs.map((input) => input && outletOf(input));
    const node = model.addNode(opCall.name, op, inputs, opCall.outputNames);
    model.setCaptures(node, opCall.captures.map(outletOf));
    nodes.set(opCall, node);
  }
  for (const output of outputs) model.addOutput(portName(output.name), outletOf(output));
  unifyOpsets(model.analyse(), BASE_OPSETS);
  return { model, sources, values: new Map([...sources, ...needed].map((value) => [outletOf(value), value])) };
}
