/** A model as a straight list of kernel calls and copies, which each standalone target only has to spell. */
import { inlineDecidedIf, inlineForcedIf } from "../../passes/control/decided.ts";
import { inlineFunctions } from "../../passes/control/functions.ts";
import { optimize } from "../../passes/optimize.ts";
import { analyseForRunning } from "../../passes/runtime/pipeline.ts";
import type { CheckedPremises } from "../analysis/premises.ts";
import * as D from "../dims/index.ts";
import { printable, quote, UnsupportedError } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model, Port } from "../graph/model.ts";
import { isOp } from "../graph/op.ts";
import { ALIGNMENT, createWasmDevice, type Kernel, type Region, type View, widthOf } from "../backends/cpu/index.ts";
import { createEngine } from "../lower/bodies.ts";
import { Machine } from "../runtime/machine.ts";
import { lifetimesOf } from "../runtime/memory/plan.ts";
import type { Program } from "../runtime/program.ts";
import { distinct } from "../runtime/sizes.ts";
import type { Guard, Plan, Step } from "../runtime/steps.ts";
import { requireSupport } from "../lower/support.ts";
import { Variant } from "../lower/variant.ts";
import { DTYPES, type DType, isNarrow } from "../tensor/dtype.ts";
import { Slots } from "../plan/slots.ts";

export interface ScriptPort {
  readonly name: string;
  readonly dtype: DType;
  readonly shape: readonly D.Dim[];
}

/** Bytes from the start of a slot of the arena, or of the weights. */
export interface Address {
  readonly slot: number | "weights";
  readonly offset: D.Dim;
}

/** Row-major data outside the arena: an input, or numbers that follow from the sizes. */
export type Source = { readonly input: number } | { readonly values: readonly D.Dim[] };

export type Action =
  | {
      readonly kind: "launch";
      readonly kernel: number;
      readonly tasks: D.Dim;
      readonly args: readonly (D.Dim | Address)[];
    }
  | { readonly kind: "upload"; readonly from: Source; readonly to: Address; readonly view: View }
  | { readonly kind: "download"; readonly from: Address; readonly output: number };

export interface Script {
  readonly inputs: readonly ScriptPort[];
  readonly outputs: readonly ScriptPort[];
  readonly symbols: readonly D.DimSymbol[];
  readonly guards: readonly Guard[];
  /** For each slot, the sizes of what it holds in turn. The first is the kernels' scratch memory. */
  readonly slots: readonly (readonly D.Dim[])[];
  readonly actions: readonly Action[];
  readonly kernels: readonly Kernel[];
  readonly lanes: number;
  /** Packed for the kernels, with room at the end for a load that runs over. */
  readonly weights: readonly Uint8Array[];
}

function refuse(reasons: readonly string[]): never {
  const lines = ["this model cannot be compiled to stand alone:", ...new Set(reasons)];
  throw new UnsupportedError(lines.join("\n  "));
}

function portOf(model: Model, { name, outlet }: Port): ScriptPort {
  const fact = model.fact(outlet);
  const { dtype, shape } = fact;
  const isSized = shape?.flatMap(D.symbolsOf).every(({ kind }) => kind === "input");
  if (fact.kind === "tensor" && dtype && DTYPES[dtype].storage && !isNarrow(dtype) && shape && isSized)
    return { name, dtype, shape };
  return refuse([
    `${quote(name)} is ${Fact.format(fact)}, but must be an array of a known shape, and of a type that C has`,
  ]);
}

/** Inlining an If may decide the next, which only a fresh analysis shows. */
function withoutBranches(source: Model): Model {
  const passes = [inlineFunctions, inlineDecidedIf, inlineForcedIf];
  let { model, report } = optimize(source, { passes, freezeInitializers: true });
  while (report.patches.length > 0) ({ model, report } = optimize(model, { passes }));
  return model;
}

function programOf(
  model: Model,
  machine: Machine,
  premises: CheckedPremises,
): { program: Program; guards: readonly Guard[] } {
  const variant = new Variant(model, createEngine(machine, model.functions), premises);
  const program = variant.prepare();
  const steps = program?.plan.segments.flatMap((segment) => segment.steps) ?? [];
  const nodes = program
    ? steps.flatMap((step) => (step.kind === "interpret" ? step.nodes : []))
    : model.nodes.filter(({ op }) => isOp(op, "If")).map(({ label }) => ({ name: label, op: "If" }));
  const advice = (op: string) => (op === "If" ? ": fix what decides it with --set" : "");
  // A build has no general path to take, so it refuses the sizes that break an assumption.
  const complaint = (a: string, b: string) => `this build is made only for sizes at which ${a} is at most ${b}`;
  const assumed = premises.assumed.map((condition) => ({ ...condition, complaint, node: "the model" }));
  if (program && nodes.length === 0) return { program, guards: distinct([...variant.guards, ...assumed]) };
  return refuse(nodes.map(({ name, op }) => `${printable(op)} has no kernel (node ${quote(name)})${advice(op)}`));
}

class ScriptWriter {
  readonly actions: Action[] = [];
  readonly weights: Uint8Array[] = [];
  readonly kernels = new Map<Kernel, number>();
  readonly slots: Slots;
  private readonly starts = new Map<Region, number>();
  private readonly sources = new Map<OutletId, Source>();
  private weightBytes = 0;

  constructor(
    private readonly plan: Plan,
    private readonly machine: Machine,
  ) {
    const { steps } = plan.segments[0];
    const scratch = steps.flatMap((step) => (step.kind === "launch" ? [step.launch.scratchBytes] : []));
    this.slots = new Slots(lifetimesOf(plan).events[0], scratch);
    for (const [input, outlet] of plan.inputs.entries()) this.sources.set(outlet, { input });
    for (const step of steps) this.add(step);
  }

  /** An output that no kernel wrote takes a turn through the arena, so that every output comes from there. */
  passThrough(output: number, { dtype, shape }: ScriptPort): void {
    const from = this.sources.get(this.plan.outputs[output]);
    if (!from) return;
    const view = this.machine.schedule.allocate(dtype, shape);
    const to = { slot: this.slots.add(view.region.bytes), offset: 0 };
    this.actions.push({ kind: "upload", from, to, view }, { kind: "download", from: to, output });
  }

  /** Appends bytes to the weights, and gives their offset. */
  store(bytes: Uint8Array): number {
    const start = this.weightBytes;
    this.weightBytes += Math.ceil(bytes.length / ALIGNMENT) * ALIGNMENT;
    this.weights.push(bytes, new Uint8Array(this.weightBytes - start - bytes.length));
    return start;
  }

  private add(step: Step): void {
    if (step.kind === "launch") {
      const { kernel, tasks, args } = step.launch;
      this.kernels.set(kernel, this.kernels.get(kernel) ?? this.kernels.size);
      const words = args.map((arg) => (arg.kind === "size" ? arg.value : this.address(arg.region, arg.byteOffset)));
      this.actions.push({ kind: "launch", kernel: this.kernels.get(kernel) as number, tasks, args: words });
    } else if (step.kind === "known") {
      const { constant, values = [] } = step.fact;
      if (constant) this.download(step.outlet, { slot: "weights", offset: this.store(constant.read()) });
      else this.sources.set(step.outlet, { values });
    } else if (step.kind !== "interpret") {
      const { view, outlet } = step;
      const place = this.address(view.region, D.mul(view.offset, widthOf(view.dtype)));
      if (step.kind === "download") this.download(outlet, place);
      else this.actions.push({ kind: "upload", from: this.sources.get(outlet) as Source, to: place, view });
    }
  }

  private download(outlet: OutletId, from: Address): void {
    for (const [output, other] of this.plan.outputs.entries()) {
      if (other === outlet) this.actions.push({ kind: "download", from, output });
    }
  }

  private address(region: Region, offset: D.Dim): Address {
    if (!region.constant) return { slot: this.slots.of(region), offset };
    if (!this.starts.has(region)) {
      const bytes = new Uint8Array(region.bytes as number);
      this.machine.device.read(this.machine.addressOf(region), bytes);
      this.starts.set(region, this.store(bytes));
    }
    return { slot: "weights", offset: D.add(this.starts.get(region) as number, offset) };
  }
}

/** Inputs that have a default become constants. A node that has no kernel is refused by name. */
export function scriptOf(source: Model): Script {
  const model = withoutBranches(source);
  const premises = analyseForRunning(model);
  requireSupport(model);
  const inputs = model.inputs.map((port) => portOf(model, port));
  // The weights are packed by running the same kernels that a session would.
  const machine = new Machine(createWasmDevice());
  const { program, guards } = programOf(model, machine, premises);
  const outputs = model.outputs.map((port) => portOf(model, port));
  const writer = new ScriptWriter(program.plan, machine);
  for (const [index, port] of outputs.entries()) writer.passThrough(index, port);
  writer.store(new Uint8Array(ALIGNMENT));
  const symbols = new Map(
    inputs.flatMap(({ shape }) => shape.flatMap(D.symbolsOf)).map((symbol) => [symbol.key, symbol]),
  );
  return {
    inputs,
    outputs,
    symbols: [...symbols.values()],
    guards: [...guards, ...program.plan.segments[0].guards],
    slots: writer.slots.sizes,
    actions: writer.actions,
    kernels: [...writer.kernels.keys()],
    lanes: machine.device.target.lanes,
    weights: writer.weights,
  };
}
