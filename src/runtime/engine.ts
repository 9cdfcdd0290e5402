/** A backend together with the interpreter, which takes the nodes that the backend has no kernels for. */
import type { Model } from "../graph/model.ts";
import { bodiesOf } from "../graph/op.ts";
import { driveBodies } from "../interpreter/bodies.ts";
import { Interpreter } from "../interpreter/interpreter.ts";
import { type Variants, variantsOfBody } from "../lower/variants.ts";
import { type Awaitable, andThen, type Backend, type Program, type Watcher } from "../plan/backend.ts";
import { type BodyPlan, type NodeCall, nodeOf, type Plan } from "../plan/plan.ts";
import { accepts, type InputValues } from "../plan/sizes.ts";
import { pinned, unshared } from "../tensor/pinned.ts";
import type { Value } from "../tensor/value.ts";
import type { ExecutionContext, NodeRunner } from "./execution.ts";
import { Runner } from "./runner.ts";

type BodyRunner = (inputs: readonly Value[], captures: readonly Value[]) => Awaitable<Value[]>;

export class Engine implements ExecutionContext {
  watcher?: Watcher;
  private readonly programs = new WeakMap<Plan, Program>();
  /** The turn that each loop under way is on, which seeded random ops read. */
  private readonly turns: number[] = [];

  /** `onCpu` takes the nodes for which only this backend lacks a kernel. */
  constructor(
    readonly backend: Backend,
    private readonly onCpu?: (call: NodeCall) => NodeRunner,
  ) {}

  /** Compiles a plan once. After a failure, the next call tries again. */
  compile(plan: Plan): Awaitable<Program> {
    return (
      this.programs.get(plan) ??
      andThen(this.backend.compile(plan), (program) => {
        this.programs.set(plan, program);
        return program;
      })
    );
  }

  /** Undefined if the plan has not been compiled. */
  programOf(plan: Plan): Program | undefined {
    return this.programs.get(plan);
  }

  /** Runs a graph through its variants, each of which is compiled when a run first needs it. */
  runnerFor(variants: Pick<Variants, "hasSwitches" | "planFor">, isBody = false): Runner {
    const programFor = (inputs: InputValues, mayAssume: boolean) => this.compile(variants.planFor(inputs, mayAssume));
    return new Runner({ hasSwitches: variants.hasSwitches, isBody, programFor }, this);
  }

  runnerOf(call: NodeCall): NodeRunner {
    if (call.lacksKernel && this.onCpu) return this.onCpu(call);
    const { graph, bodies } = call;
    const node = nodeOf(call);
    const interpreter = new Interpreter(graph.functions, this.turns);
    if (bodies.length === 0) return (inputs) => interpreter.runNode(graph, node, inputs);
    const runners = new Map<Model, BodyRunner>();
    const runnerOf = (body: Model): BodyRunner => {
      // Such a body's facts are incomplete, and the interpreter will name what is wrong.
      if (body.contradiction !== undefined) return (inputs, captures) => interpreter.run(body, inputs, captures);
      return this.bodyRunner(body, bodies[bodiesOf(node.op).indexOf(body)], graph.functions);
    };
    // Later turns read the node's operands again, when the caller of the run may have changed its feeds.
    const readsLate = this.backend.isAsynchronous && call.kind !== "branch";
    const mayChange = [...node.inputs, ...node.captures].map((outlet) => outlet && !graph.fact(outlet).constant);
    return (given) => {
      const values = readsLate
        ? given.map((value, slot) => (value && mayChange[slot] ? unshared(value) : value))
        : given;
      const outer = values.slice(node.inputs.length) as Value[];
      // Pinned captures are uploaded once, and not on every turn.
      const captures = call.kind === "branch" ? outer : outer.map(pinned);
      const steps = interpreter.beginNode(graph, node, values.slice(0, node.inputs.length), captures);
      return driveBodies(steps, ({ body, inputs }) => {
        const run = runners.get(body) ?? runnerOf(body);
        runners.set(body, run);
        return run(inputs, captures);
      });
    };
  }

  /** Runs a body by the plan that its call holds. Inputs that this does not accept get a variant of their own. */
  private bodyRunner(body: Model, ready: BodyPlan | undefined, functions: Model["functions"]): BodyRunner {
    const detach = () => variantsOfBody(body, functions, this.backend.capabilities);
    let detached = ready ? undefined : detach();
    const planFor = (inputs: InputValues, mayAssume: boolean) => {
      if (ready && mayAssume && accepts(ready.plan, inputs)) return ready.plan;
      detached ??= detach();
      return detached.variants.planFor(inputs, mayAssume);
    };
    const slots = (ready ?? detached)?.captures ?? [];
    const runner = this.runnerFor({ hasSwitches: detached?.variants.hasSwitches ?? false, planFor }, true);
    return (inputs, captures) => runner.run([...inputs, ...slots.map((slot) => captures[slot])]);
  }
}
