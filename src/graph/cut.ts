/** Choosing a model's inputs and outputs by name. */
import * as D from "../dims/index.ts";
import { InputError, quote } from "../errors.ts";
import { typeOfFact } from "./declared.ts";
import { Fact } from "./fact.ts";
import type { OutletId } from "./ids.ts";
import type { Model, Port } from "./model.ts";
import { initializerOp, isStructural, storedValue } from "./op.ts";

/** The tensor of that name, else the outputs of the node of that name. A name given twice counts once. */
function resolve(model: Model, names: readonly string[]): Map<string, OutletId> {
  const found = new Map<string, OutletId>();
  for (const name of names) {
    const outlet = model.findOutlet(name);
    const node = outlet ? undefined : model.findNode(name);
    if (!outlet && !node) throw new InputError(`the model has no tensor or node named ${quote(name)}`);
    if (outlet) found.set(name, outlet);
    for (const output of node?.outputs ?? []) if (output.name !== undefined) found.set(output.name, output.id);
  }
  return found;
}

export function chooseOutputs(model: Model, names: readonly string[]): void {
  const existing = new Map(model.outputs.map((port) => [port.name, port]));
  model.outputs = [...resolve(model, names)].map(
    ([name, outlet]) => existing.get(name) ?? { name, outlet, type: typeOfFact(model.fact(outlet)) },
  );
}

/** A new input in place of a computed tensor. It keeps the type and shape, with a lone symbol for each dynamic axis. */
function cutAt(model: Model, name: string, outlet: OutletId): Port {
  const { kind, dtype, shape, element } = model.fact(outlet);
  const lone = (dim: D.Dim, axis: number) =>
    typeof dim === "number" || D.asSymbol(dim)?.kind === "input" ? dim : D.symbol(`${name}_${axis}`);
  const fact: Fact = { kind, dtype, shape: shape?.map(lone), element: element && Fact.tensor(element.dtype) };
  model.outlet(outlet).name = `${name}_cut`;
  const input = model.addInput(name, fact);
  // The names of its axes come from the file's, so they are declared, and not stated by the user.
  model.outlet(input).given = undefined;
  model.reroute(outlet, input);
  return model.inputs[model.inputs.length - 1];
}

export function chooseInputs(model: Model, names: readonly string[]): void {
  const chosen = resolve(model, names);
  const cuts = new Set(chosen.values());
  const reached = new Set(model.outputs.map(({ outlet }) => outlet));
  for (const outlet of reached) {
    if (cuts.has(outlet)) continue;
    const node = model.node(outlet.node);
    if (isStructural(node.op, "Input") && !storedValue(node.op)) {
      throw new InputError(`the outputs still need the input ${quote(node.label)}: add it, or choose other outputs`);
    }
    for (const source of node.sources()) reached.add(source);
  }
  const before = new Map(model.inputs.map((port) => [port.outlet, port]));
  model.inputs = [...chosen].map(([name, outlet]) => before.get(outlet) ?? cutAt(model, name, outlet));
  for (const { outlet } of before.values()) {
    const node = model.node(outlet.node);
    const fallback = storedValue(node.op);
    if (fallback && !cuts.has(outlet)) node.op = initializerOp(fallback);
  }
}
