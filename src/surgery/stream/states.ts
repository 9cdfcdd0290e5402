/** Completes a step's graph: finds what its states hold at the start, and makes ports of those that it needs. */

import { present } from "../../errors.ts";
import { typeOfFact } from "../../graph/declared.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model, Port } from "../../graph/model.ts";
import { storedValue } from "../../graph/op.ts";
import { Interpreter } from "../../interpreter/interpreter.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { State, Step } from "./step.ts";

export const stateName = (index: number): string => `state_${index}`;

export const nextName = (state: string): string => `next_${state}`;

/** The states that these tensors depend on, in this step or through earlier ones. */
function statesBehind({ model, states }: Step, tensors: readonly OutletId[]): State[] {
  const byInput = new Map(states.map((state) => [state.input, state]));
  const reached = new Set(tensors);
  for (const outlet of reached) {
    for (const source of model.node(outlet.node).sources()) reached.add(source);
    const next = byInput.get(outlet)?.next;
    if (next) reached.add(next);
  }
  return states.filter(({ input }) => reached.has(input));
}

function zerosFor(model: Model, input: OutletId): Tensor | undefined {
  const { dtype, shape } = model.fact(input);
  if (!dtype || !shape || storedValue(model.node(input.node).op)) return undefined;
  const sizes = shape.map((dim) => (typeof dim === "number" ? dim : 1));
  return Tensor.zeros(sizes, dtype);
}

/** Runs the steps before the first, in which only padding flows. Gives what these states then hold. */
function warmUp(step: Step, inputs: readonly Port[], wanted: readonly State[]): Map<State, Tensor> {
  const { model, counter } = step;
  const involved = statesBehind(step, [counter.input, ...wanted.map(({ input }) => input)]);
  const firstChunk = involved.reduce((first, state) => Math.min(first, state.firstChunk), 0);
  model.inputs = [...involved.map(({ input }) => ({ name: "", outlet: input })), ...inputs];
  model.outputs = involved.map(({ next }) => ({ name: "", outlet: present(next) }));
  const values = model.inputs.map(({ outlet }) => zerosFor(model, outlet));
  values[involved.indexOf(counter)] = Tensor.from([firstChunk], [1], "int64");
  const interpreter = new Interpreter(model.functions);
  for (let chunk = firstChunk; chunk < 0; chunk++) {
    for (const [slot, value] of interpreter.run(model, values).entries()) values[slot] = value as Tensor;
  }
  return new Map(wanted.map((state) => [state, present(values[involved.indexOf(state)])]));
}

/** Every state comes in as zeros, so the first step takes its true value from a constant. */
function startWith(step: Step, values: ReadonlyMap<State, Tensor>): void {
  const { model } = step;
  const changes = [...values]
    .filter(([, value]) => value.numbers().some((element) => element !== 0))
    .map(([{ input }, value]) => ({
      input,
      readers: [...model.outlet(input).successors],
      started: step.select(step.isChunk(0), step.graph.constant(value), input),
    }));
  step.commit();
  for (const { input, readers, started } of changes) model.reroute(input, started, readers);
}

/** Gives the model these ports, and those of its states. Returns the name of each state that it has. */
export function completeStep(step: Step, inputs: readonly Port[], outputs: readonly Port[]): Map<State, string> {
  const { model } = step;
  step.label = "stream";
  step.commit();
  const early = step.states.filter(({ firstChunk, next }) => firstChunk < 0 && next);
  const values = warmUp(
    step,
    inputs,
    early.filter(({ fill }) => !fill),
  );
  for (const state of early) if (state.fill) values.set(state, state.fill);
  model.outputs = outputs;
  // One of these tensors may stand in for an earlier one.
  for (const [warming, running] of [...step.warmUpOnly].reverse()) model.reroute(warming, running);
  startWith(step, values);

  const results = model.outputs.map(({ outlet }) => outlet);
  const names = new Map(statesBehind(step, results).map((state, index) => [state, stateName(index)]));
  for (const [{ next }, name] of names) model.addOutput(nextName(name), present(next));
  const stateInputs = [...names].map(([{ input }, name]) => {
    model.node(input.node).name = name;
    model.outlet(input).name = name;
    return { name, outlet: input, type: typeOfFact(model.fact(input)) };
  });
  model.inputs = [...inputs, ...stateInputs];
  model.compact();
  return names;
}
