/** Runs the bodies of If, Loop and Scan on kernels, each as a graph of its own. */
import { analyseForRunning } from "../../passes/runtime/pipeline.ts";
import type { CheckedPremises } from "../analysis/premises.ts";
import * as D from "../dims/index.ts";
import { Fact } from "../graph/fact.ts";
import type { Model, Port } from "../graph/model.ts";
import { captureSlot, initializerOp, inputOp } from "../graph/op.ts";
import { Interpreter, type RunBody } from "../interpreter/interpreter.ts";
import type { Machine } from "../runtime/machine.ts";
import { Runner } from "../runtime/runner.ts";
import type { Engine } from "./variant.ts";

/** A body whose captures are inputs after its own, or constants. It has no outer symbols, so each dim gets its own. */
export function standalone(
  body: Model,
  functions: Model["functions"],
): { model: Model; slots: number[]; premises: CheckedPremises } {
  const model = Object.assign(body.clone(), { functions });
  const captured: [Port, number][] = [];
  for (const node of model.nodes) {
    const slot = captureSlot(node.op);
    if (slot === undefined) continue;
    const { constant } = node.outputs[0].fact;
    node.op = constant ? initializerOp({ weight: constant }) : inputOp();
    if (!constant) captured.push([{ name: node.label, outlet: node.output() }, slot]);
  }
  model.inputs = [...model.inputs, ...captured.map(([port]) => port)];
  const lone = (dim: D.Dim) => (typeof dim === "number" ? dim : D.symbol(D.format(dim)));
  for (const { outlet } of model.inputs) {
    const { kind, dtype, shape, element } = model.fact(outlet);
    const inner = element?.kind === "tensor" ? Fact.tensor(element.dtype) : undefined;
    model.outlet(outlet).given = { kind, dtype, shape: shape?.map(lone), element: inner };
  }
  const premises = analyseForRunning(model.compact());
  return { model, slots: captured.map(([, slot]) => slot), premises };
}

/** An engine whose interpreter hands each body back to the machine. */
export function createEngine(machine: Machine, functions: Model["functions"]): Engine {
  const runners = new WeakMap<Model, { runner: Runner; slots: number[] }>();
  const runBody: RunBody = (body, inputs, captures) => {
    // Its facts are incomplete, and the interpreter will name what is wrong.
    if (body.contradiction !== undefined) return engine.interpreter.run(body, inputs, captures);
    let compiled = runners.get(body);
    if (!compiled) {
      const { model, slots, premises } = standalone(body, functions);
      compiled = { runner: new Runner(model, engine, premises), slots };
      runners.set(body, compiled);
    }
    return compiled.runner.run([...inputs, ...compiled.slots.map((slot) => captures[slot])]);
  };
  const engine = { machine, interpreter: new Interpreter(functions, runBody) };
  return engine;
}
