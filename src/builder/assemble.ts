/** From values to the nodes of a model, and back. */

import { unifyOpsets } from "../../passes/upgrade/unify.ts";
import type { OutletId } from "../graph/ids.ts";
import { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { isStructural, mapBodies, storedValue } from "../graph/op.ts";
import BASE_OPSETS from "./base-opsets.json" with { type: "json" };
import { ancestry, applyOp, type Expression, type Step } from "./expression.ts";
import { constantOf } from "./sources.ts";

export interface Assembly {
  readonly model: Model;
  /** The placeholder or variable behind each input. */
  readonly sources: readonly Expression[];
  /** The value that each outlet stands for. */
  readonly values: ReadonlyMap<OutletId, Expression>;
}

/** An analysed model with an output for each value. It has inputs for `listed`, and then for the other sources. */
export function assemble(outputs: readonly Expression[], listed: readonly Expression[] = []): Assembly {
  const model = new Model();
  const nodes = new Map<Step, Node>();
  const outletOf = ({ step, slot }: Expression) => (nodes.get(step) as Node).output(slot);
  const needed = ancestry(outputs);
  const sources = [...new Set([...listed, ...needed.filter(({ step }) => isStructural(step.op, "Input"))])];
  const taken = new Set<string>();
  const portName = (wanted: string) => {
    let name = wanted;
    for (let count = taken.size; taken.has(name); count++) name = `${wanted}_${count}`;
    taken.add(name);
    return name;
  };
  for (const { step, name, fact } of sources) nodes.set(step, model.node(model.addInput(portName(name), fact).node));
  for (const { step } of needed) {
    if (nodes.has(step)) continue;
    const op = mapBodies(step.op, (body) => body.clone());
    const inputs = step.inputs.map((input) => input && outletOf(input));
    const node = model.addNode(step.name, op, inputs, step.outputNames);
    model.setCaptures(node, step.captures.map(outletOf));
    nodes.set(step, node);
  }
  for (const output of outputs) model.addOutput(portName(output.name), outletOf(output));
  unifyOpsets(model.analyse(), BASE_OPSETS);
  return { model, sources, values: new Map([...sources, ...needed].map((value) => [outletOf(value), value])) };
}

/** The values of a model's outputs. Nodes are copied, apart from those whose outlets have a value in `given`. */
export function adopt(model: Model, given: ReadonlyMap<OutletId, Expression>): Expression[] {
  const values = new Map(given);
  const valueAt = (outlet: OutletId) => values.get(outlet) as Expression;
  const copy = ({ op, inputs, outputs, captures }: Node) => {
    const stored = storedValue(op);
    if (stored) return [constantOf(stored.weight, outputs[0].name)];
    const produced = outputs.map(({ name }) => name !== undefined);
    const sources = inputs.map((input) => input && valueAt(input));
    return applyOp(op, sources, produced, captures.map(valueAt));
  };
  for (const node of model.order()) {
    const known = node.outputs.map(({ id }) => values.get(id)).find((value) => value !== undefined);
    const outputs = known ? known.step.outputs : copy(node);
    for (const { id } of node.outputs) values.set(id, outputs[id.slot]);
  }
  return model.outputs.map(({ outlet }) => valueAt(outlet));
}
