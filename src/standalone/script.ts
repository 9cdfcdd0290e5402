/**
 * A model as a list of kernel calls, copies and loops, which each standalone target writes out in its own language.
 */
import { inlineDecidedIf, inlineForcedIf } from "../../passes/control/decided.ts";
import { inlineFunctions } from "../../passes/control/functions.ts";
import { optimize } from "../../passes/optimize.ts";
import { analyseForRunning } from "../../passes/runtime/pipeline.ts";
import { cpuCapabilities } from "../backends/cpu/capabilities.ts";
import { ALIGNMENT, widthOf } from "../backends/cpu/contract.ts";
import { type Executable, type LaunchCall, launchAccesses } from "../backends/cpu/executable.ts";
import { CodeGenerator } from "../backends/cpu/generate.ts";
import type { Kernel } from "../backends/cpu/ir/kernel.ts";
import { JUMP_ARGUMENTS, JUMPS } from "../backends/cpu/jumps.ts";
import { Loader } from "../backends/cpu/loader.ts";
import { createWasmDevice, WASM_TARGET } from "../backends/cpu/wasm/device.ts";
import * as D from "../dims/index.ts";
import { present, printable, quote, UnsupportedError } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { Model, Port } from "../graph/model.ts";
import type { Outlet } from "../graph/node.ts";
import { requireSupport } from "../lower/support.ts";
import { Variants } from "../lower/variants.ts";
import { newView, type PlanBuffer, type View } from "../plan/buffers.ts";
import type { Guard } from "../plan/guards.ts";
import { lifetimesOf } from "../plan/liveness.ts";
import { callsOf, type HostCall, type Plan, type ValueId } from "../plan/plan.ts";
import { Slots } from "../plan/slots.ts";
import { DTYPES, type DType, isNarrow } from "../tensor/dtype.ts";
import { Weight } from "../tensor/weight.ts";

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
export type HostData = { readonly input: number } | { readonly values: readonly D.Dim[] };

export type Action =
  | {
      readonly kind: "launch";
      readonly kernel: number;
      readonly tasks: D.Dim;
      readonly args: readonly (D.Dim | Address)[];
    }
  /** `enter` and `next` are the jumps around a loop, and `turn` is where `next` goes back to. */
  | { readonly kind: "enter" | "next"; readonly args: readonly (D.Dim | Address)[] }
  | { readonly kind: "turn" }
  | { readonly kind: "upload"; readonly from: HostData; readonly to: Address; readonly view: View }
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

/** Inlining an If may decide the condition of the next one, which only a fresh analysis shows. */
function withoutBranches(source: Model): Model {
  const passes = [inlineFunctions, inlineDecidedIf, inlineForcedIf];
  let { model, report } = optimize(source, { passes, freezeInitializers: true });
  while (report.patches.length > 0) ({ model, report } = optimize(model, { passes }));
  return model;
}

/** The one plan of the model, in which every node has a kernel. */
function planOf(variants: Variants): Plan {
  const plan = variants.declaredPlan();
  const nodes = plan
    ? callsOf(plan).flatMap((call) => ("graph" in call || call.kind === "key" ? call.nodes : []))
    : variants.forks().map(({ label }) => ({ name: label, op: "If" }));
  if (plan && nodes.length === 0) return plan;
  const advice = (op: string) => (op === "If" ? ": fix what decides it with --set" : "");
  return refuse(nodes.map(({ name, op }) => `${printable(op)} has no kernel (node ${quote(name)})${advice(op)}`));
}

const isJump = (call: LaunchCall | HostCall, kind: keyof typeof JUMPS): call is LaunchCall =>
  call.kind === "launch" && call.kernel === JUMPS[kind];

/** How far a jump goes, in calls. */
const distanceOf = ({ args }: LaunchCall) => (args[JUMP_ARGUMENTS.commands] as { value: number }).value;

/** A script works out all its sizes from the shapes of the inputs, before it starts. */
function requireEarlySizes(model: Model, { segments }: Plan): void {
  if (segments.length === 1 && segments[0].binds.every((source) => "axis" in source)) return;
  const isLate = ({ fact }: Outlet) => fact.shape?.flatMap(D.symbolsOf).some(({ kind }) => kind !== "input");
  const first = model.order().find(({ outputs }) => outputs.some(isLate));
  refuse([`a size depends on data${first ? ` (${first})` : ""}`]);
}

class ScriptWriter {
  readonly actions: Action[] = [];
  readonly weights: Uint8Array[] = [];
  readonly slots: Slots;
  private readonly starts = new Map<PlanBuffer, number>();
  private readonly sources = new Map<ValueId, HostData>();
  private weightBytes = 0;

  /** The executable has one segment, and `loader` has packed its weights. */
  constructor(
    private readonly executable: Executable,
    private readonly loader: Loader,
  ) {
    const { calls } = executable.segments[0];
    const scratch = calls.flatMap((call) => (call.kind === "launch" ? [call.scratchBytes] : []));
    this.slots = new Slots(lifetimesOf(executable, launchAccesses).events[0], scratch);
    for (const [input, port] of executable.inputs.entries()) this.sources.set(present(port).value, { input });
    const turns = new Set(calls.flatMap((call, index) => (isJump(call, "next") ? index + distanceOf(call) : [])));
    for (const [index, call] of calls.entries()) {
      if (turns.has(index)) this.actions.push({ kind: "turn" });
      this.add(call);
    }
  }

  /** An output that no kernel writes is first copied into the arena, so that every output is read from there. */
  passThrough(output: number, { dtype, shape }: ScriptPort): void {
    const from = this.sources.get(this.executable.outputs[output]);
    if (!from) return;
    const view = newView(dtype, shape, { role: "output", storage: dtype });
    const to = { slot: this.slots.add(view.buffer.bytes), offset: 0 };
    this.actions.push({ kind: "upload", from, to, view }, { kind: "download", from: to, output });
  }

  /** Appends bytes to the weights, and gives their offset. */
  store(bytes: Uint8Array): number {
    const start = this.weightBytes;
    this.weightBytes += Math.ceil(bytes.length / ALIGNMENT) * ALIGNMENT;
    this.weights.push(bytes, new Uint8Array(this.weightBytes - start - bytes.length));
    return start;
  }

  private add(call: LaunchCall | HostCall): void {
    if (call.kind === "launch") {
      const args = call.args.map((arg) => (arg.kind === "size" ? arg.value : this.address(arg.buffer, arg.byteOffset)));
      const jump = (["enter", "next"] as const).find((kind) => isJump(call, kind));
      if (jump) this.actions.push({ kind: jump, args: args.slice(0, JUMP_ARGUMENTS.commands) });
      else this.actions.push({ kind: "launch", kernel: call.kernel, tasks: call.tasks, args });
    } else if (call.kind === "known") {
      const { value, contents } = call;
      if (contents instanceof Weight) this.download(value, { slot: "weights", offset: this.store(contents.read()) });
      else this.sources.set(value, { values: contents });
    } else if ("view" in call) {
      const { view, value } = call;
      const place = this.address(view.buffer, D.mul(view.offset, widthOf(view.dtype)));
      if (call.kind === "download") this.download(value, place);
      else this.actions.push({ kind: "upload", from: this.sources.get(value) as HostData, to: place, view });
    }
  }

  private download(value: ValueId, from: Address): void {
    for (const [output, other] of this.executable.outputs.entries()) {
      if (other === value) this.actions.push({ kind: "download", from, output });
    }
  }

  private address(buffer: PlanBuffer, offset: D.Dim): Address {
    if (buffer.role !== "constant") return { slot: this.slots.of(buffer), offset };
    if (!this.starts.has(buffer)) {
      const bytes = new Uint8Array(buffer.bytes as number);
      this.loader.device.read(this.loader.constants.addressOf(buffer), bytes);
      this.starts.set(buffer, this.store(bytes));
    }
    return { slot: "weights", offset: D.add(this.starts.get(buffer) as number, offset) };
  }
}

/** Inputs that have a default become constants. A node that has no kernel is refused by name. */
export function scriptOf(source: Model): Script {
  const model = withoutBranches(source);
  const premises = analyseForRunning(model);
  requireSupport(model);
  const inputs = model.inputs.map((port) => portOf(model, port));
  const plan = planOf(new Variants(model, cpuCapabilities(WASM_TARGET), premises));
  const outputs = model.outputs.map((port) => portOf(model, port));
  requireEarlySizes(model, plan);
  const generated = new CodeGenerator(WASM_TARGET).generate(plan);
  // The weights are packed by running the same kernels that a session would.
  const loader = new Loader(createWasmDevice());
  const executable = { ...generated, code: loader.device.build(generated.code) };
  loader.load(executable);
  const writer = new ScriptWriter(executable, loader);
  // The kernels that pack weights come last, and are left out.
  const lastKernel = writer.actions.reduce(
    (last, action) => ("kernel" in action ? Math.max(last, action.kernel) : last),
    -1,
  );
  for (const [index, port] of outputs.entries()) writer.passThrough(index, port);
  writer.store(new Uint8Array(ALIGNMENT));
  const symbols = new Map(
    inputs.flatMap(({ shape }) => shape.flatMap(D.symbolsOf)).map((symbol) => [symbol.key, symbol]),
  );
  return {
    inputs,
    outputs,
    symbols: [...symbols.values()],
    // A build has only this variant, so it refuses the inputs that the plan is not made for.
    guards: [...plan.conditions, ...plan.segments[0].guards],
    slots: writer.slots.sizes,
    actions: writer.actions,
    kernels: generated.code.slice(0, lastKernel + 1),
    lanes: WASM_TARGET.lanes,
    weights: writer.weights,
  };
}
