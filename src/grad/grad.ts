/** A model that also gives gradients, for people who name its tensors. */
import { optimize } from "../../passes/optimize.ts";
import { analyseForRewriting } from "../analysis/index.ts";
import * as D from "../dims/index.ts";
import { InputError, present, quote } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import { type Model, type Port, requireModel } from "../graph/model.ts";
import { checkOptions } from "../options.ts";
import { choices } from "../suggest.ts";
import type { Weight } from "../tensor/weight.ts";
import { differentiate, requireLeastOpset, varyingWith } from "./differentiate.ts";

export interface GradOptions {
  /** An output, or any other tensor. A model with one output needs none. */
  readonly of?: string;
  /** Inputs and weights. */
  readonly wrt: readonly string[];
}

const namesOf = (ports: readonly Port[]) => ports.map(({ name }) => name);
const outletAt = (ports: readonly Port[], name: string) => present(ports.find((port) => port.name === name)).outlet;

function chooseResult(model: Model, name: string | undefined): string {
  const outputs = namesOf(model.outputs);
  if (name === undefined && outputs.length === 1) return outputs[0];
  if (name === undefined) throw new InputError(`say which output to differentiate${choices("", outputs)}`);
  if (!model.findOutlet(name)) throw new InputError(`the model has no tensor ${quote(name)}${choices(name, outputs)}`);
  return name;
}

/** A name that is taken, as it is in a second derivative, gets a number. */
function gradientNames(model: Model, tensors: readonly string[]): string[] {
  const taken = new Set([...namesOf(model.inputs), ...namesOf(model.outputs), ...tensors]);
  return tensors.map((tensor) => {
    let name = `grad_${tensor}`;
    for (let count = 2; taken.has(name); count++) name = `grad_${tensor}_${count}`;
    taken.add(name);
    return name;
  });
}

/** Makes a weight an input, so that no rule folds it into others or merges it with an equal one. */
function expose(model: Model, name: string): Weight {
  const isWeight = (outlet: OutletId) => model.fact(outlet).constant && model.node(outlet.node).inputs.length === 0;
  const outlet = model.findOutlet(name);
  if (!outlet || !isWeight(outlet)) {
    const weights = model.nodes.flatMap(({ outputs }) => outputs).filter(({ id }) => isWeight(id));
    const names = [...namesOf(model.inputs), ...weights.flatMap((weight) => weight.name ?? [])];
    throw new InputError(`the model has no input or weight ${quote(name)}${choices(name, names)}`);
  }
  const weight = present(model.fact(outlet).constant);
  model.reroute(outlet, model.addInput(name, Fact.tensor(weight.dtype, weight.shape)));
  return weight;
}

/** An input's axis is a number or a name, so a computed size gets a name of its own. */
function addSeed(model: Model, name: string, like: OutletId): OutletId {
  const { dtype, shape } = model.fact(like);
  const declarable = (dim: D.Dim, axis: number) =>
    typeof dim === "number" || D.asSymbol(dim)?.kind === "input" ? dim : D.symbol(`${name}_${axis}`);
  return model.addInput(name, Fact.tensor(dtype, shape?.map(declarable)));
}

/**
 * An optimised model with one more input, `grad_Y`, shaped like the tensor `of`, and an output `grad_X` for each of
 * `wrt`: the gradient of Σ Y·grad_Y. The notes name those that are always 0. The argument stays as it was.
 */
export function grad(source: Model, options: GradOptions): { model: Model; notes: string[] } {
  checkOptions("grad", options, { of: "string", wrt: "list" });
  const forward = requireModel(source).clone().analyse();
  const [of, wrt] = [chooseResult(forward, options.of), [...new Set(options.wrt)]];
  if (wrt.length === 0) throw new InputError("name at least one input or weight to differentiate by");
  const [seed, ...results] = gradientNames(forward, [of, ...wrt]);
  const inputs = namesOf(forward.inputs);
  const weights = wrt.filter((name) => !inputs.includes(name)).map((name) => [name, expose(forward, name)] as const);
  if (!namesOf(forward.outputs).includes(of)) forward.addOutput(of, present(forward.findOutlet(of)));

  // Optimising first inlines functions, settles branches, and fuses what has a shorter gradient than its parts.
  // Some of those fused ops need a newer opset, which can be raised only once the functions are gone.
  const inlined = optimize(forward).model;
  const model = requireLeastOpset(inlined) ? optimize(inlined).model : inlined;
  analyseForRewriting(model);
  // The seed shares symbols with the inputs, so their axes must keep the symbols that they have now.
  for (const { outlet } of model.inputs) model.outlet(outlet).given = model.fact(outlet);
  const result = outletAt(model.outputs, of);
  const sources = wrt.map((name) => outletAt(model.inputs, name));
  const order = model.order();
  const notes = wrt
    .filter((_, index) => !varyingWith(order, [sources[index]]).has(result))
    .map((name) => `${quote(of)} depends on ${quote(name)} through integers or not at all, so that gradient is 0`);
  const gradients = differentiate(model, result, sources, addSeed(model, seed, result));
  model.outputs = model.outputs.slice(0, source.outputs.length);
  for (const [index, name] of results.entries()) model.addOutput(name, gradients[index]);
  for (const [name, weight] of weights) {
    const input = outletAt(model.inputs, name);
    model.reroute(input, model.addConstant(name, weight));
    model.inputs = model.inputs.filter(({ outlet }) => outlet !== input);
    model.removeNode(model.node(input.node));
  }
  return { model: optimize(model).model, notes };
}
