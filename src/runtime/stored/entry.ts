/** What is stored of a compiled model: enough to run it again without the compiler. */
import * as D from "../../dims/index.ts";
import type { Condition, Fact } from "../../graph/fact.ts";
import type { Launch, Region } from "../../backends/cpu/contract.ts";
import type { Kernel } from "../../backends/cpu/ir/kernel.ts";
import { Weight } from "../../tensor/weight.ts";
import type { Inputs, SessionPort } from "../feeds.ts";
import type { Machine } from "../machine.ts";
import { Program } from "../program.ts";
import { type Route, sizesFor } from "../routes.ts";
import type { Ports } from "../session.ts";
import type { Sizes } from "../sizes.ts";
import type { Plan, Step } from "../steps.ts";

/** A route without its program. Launches name their kernel by its index in `library`. */
export interface StoredRoute extends Omit<Route, "program"> {
  readonly plan: Plan;
  readonly sources: readonly (readonly [Region, Weight | readonly Launch[]])[];
  readonly library: string;
}

export interface Entry {
  /** Each data file's location, with the version that the routes were made from. */
  readonly dataFiles: readonly (readonly [location: string, version: string])[];
  readonly ports: Ports;
  readonly routes: readonly StoredRoute[];
}

type StoredKernel = Pick<Kernel, "name"> & { readonly index: number };

const isPlain = ({ kind, dtype }: Fact) => kind === "tensor" && dtype !== "string";

/** A session's ports, if all are numeric tensors whose sizes follow from the inputs'. */
export function storedPorts({ inputs, outputs, inputNames }: Ports): Ports | undefined {
  if (![...inputs, ...outputs].every(({ fact }) => isPlain(fact))) return undefined;
  const stored = ({ fact: { kind, dtype, shape }, ...port }: SessionPort) => {
    const isSized = shape?.flatMap(D.symbolsOf).every((symbol) => symbol.kind === "input");
    return { ...port, fact: { kind, dtype, shape: isSized ? shape : undefined } };
  };
  return { inputs: inputs.map(stored), outputs: outputs.map(stored), inputNames };
}

/** A route that has just served `inputs`, unless it needs the interpreter or kernels of another program. */
export function storedRoute(
  { facts, conditions, program }: Route,
  inputs: Inputs,
  machine: Machine,
): StoredRoute | undefined {
  const { plan, code, constants } = program;
  const [segment, ...later] = plan.segments;
  const sources = machine.sourcesOf(constants);
  const makers = sources.flatMap(([, source]) => (source instanceof Weight ? [] : source));
  const isData = (step: Step) => step.kind !== "interpret" && (step.kind !== "known" || isPlain(step.fact));
  const { library } = code.executable;
  if (!library || later.length > 0 || !segment.steps.every(isData)) return undefined;
  if (!makers.every(({ kernel }) => code.indices.has(kernel))) return undefined;
  // The route is stored for the switches as they are now, which leaves no symbol that could be negative.
  const { symbols } = sizesFor(facts, inputs) as Sizes;
  const fixed = (dim: D.Dim) => D.substitute(dim, ({ kind, key }) => (kind === "value" ? symbols.get(key) : undefined));
  const condition = ({ relation, left, right }: Condition) => ({ relation, left: fixed(left), right: fixed(right) });
  const indexed = (launch: Launch): Launch => {
    const kernel: StoredKernel = { name: launch.kernel.name, index: code.indices.get(launch.kernel) as number };
    return { ...launch, kernel: kernel as unknown as Kernel };
  };
  const steps = segment.steps.map((step) =>
    step.kind === "launch" ? { ...step, launch: indexed(step.launch) } : step,
  );
  return {
    facts: facts.map((fact) => fact && { ...fact, values: fact.values?.map(fixed) }),
    conditions: [...conditions, ...segment.guards].map(condition),
    plan: { ...plan, segments: [{ binds: segment.binds, guards: [], steps }] },
    sources: sources.map(([region, source]) => [region, source instanceof Weight ? source : source.map(indexed)]),
    library,
  };
}

export function serves({ facts, conditions }: StoredRoute, inputs: Inputs): boolean {
  const sizes = inputs.every((value, slot) => !value === !facts[slot]) ? sizesFor(facts, inputs) : undefined;
  return sizes !== undefined && conditions.every((condition) => sizes.holds(condition));
}

/** Undefined if the route's library is gone. */
export function restore({ plan, sources, library }: StoredRoute, machine: Machine): Program | undefined {
  const executable = machine.device.reload?.(library);
  if (!executable) return undefined;
  for (const [region, source] of sources) machine.define(region, source);
  return new Program(plan, machine, (kernels) => ({
    executable,
    indices: new Map(kernels.map((kernel) => [kernel, (kernel as unknown as StoredKernel).index])),
  }));
}
