/** A lowered graph, bound to sizes and run. */
import { InputError, quote } from "../errors.ts";
import type { OutletId } from "../graph/ids.ts";
import { type Launch, type Region, type View, widthOf } from "../kernels/contract.ts";
import { sameShape } from "../tensor/shape.ts";
import { Tensor } from "../tensor/tensor.ts";
import { copyValue, type Value } from "../tensor/value.ts";
import type { Inputs } from "./feeds.ts";
import type { Linker, Machine } from "./machine.ts";
import { type Code, commandBytes, encodeCommands } from "./memory/commands.ts";
import type { Block } from "./memory/heap.ts";
import { type Lifetimes, lifetimesOf, planArena } from "./memory/plan.ts";
import { Recent } from "./recent.ts";
import { Sizes } from "./sizes.ts";
import type { Plan, Segment, Step, Watcher } from "./steps.ts";

/** One segment at one set of sizes. */
interface Binding {
  readonly sizes: Sizes;
  readonly addressOf: (region: Region) => number;
  readonly commands: Uint8Array;
  readonly scratchBytes: number;
  /** The results of the steps that depend on the sizes alone. */
  readonly kept: Map<Step, readonly (Value | undefined)[]>;
}

/** A segment with its memory: the arena, and at the far end the commands. */
interface Stage extends Segment {
  readonly launches: readonly Launch[];
  readonly bindings: Recent<Binding>;
  block?: Block;
  /** The binding whose commands are in the block. */
  loaded?: Binding;
}

type Store = Map<OutletId, Value | undefined>;

const launchesOf = ({ steps }: Segment) => steps.flatMap((step) => (step.kind === "launch" ? [step.launch] : []));

export class Program {
  private readonly stages: readonly Stage[];
  private readonly lifetimes: Lifetimes;
  readonly code: Code;
  readonly constants: ReadonlySet<Region>;
  /** For each output, whether it is a new copy from the arena, which the caller can have as it is. */
  private readonly isUnshared: readonly boolean[];

  constructor(
    readonly plan: Plan,
    private readonly machine: Machine,
    link?: Linker,
  ) {
    const { segments } = plan;
    this.stages = segments.map((segment) => ({ ...segment, launches: launchesOf(segment), bindings: new Recent() }));
    this.lifetimes = lifetimesOf(plan);
    this.constants = this.lifetimes.constants;
    this.code = machine.load(segments.flatMap(launchesOf), this.constants, link);
    const downloads = new Set(
      segments.flatMap(({ steps }) => steps.map((step) => step.kind === "download" && step.outlet)),
    );
    this.isUnshared = plan.outputs.map((outlet) => downloads.delete(outlet));
  }

  /** The inputs must fit the model's facts. Without a watcher, neighbouring launches run as one call. */
  run(inputs: Inputs, watch = this.machine.watcher): Value[] {
    const store: Store = new Map();
    for (const [index, outlet] of this.plan.inputs.entries()) store.set(outlet, inputs[index]);
    let [key, binding]: [string, Binding | undefined] = ["", undefined];
    for (const [index, stage] of this.stages.entries()) {
      const sizes = stage.binds.map(({ outlet, axis }) => (store.get(outlet) as Tensor).shape[axis]);
      key += `${sizes};`;
      binding = stage.bindings.get(key) ?? stage.bindings.set(key, this.bind(index, sizes, binding));
      // Run again one launch at a time, which finds the node at fault.
      if (!this.runStage(stage, binding, store, watch)) return this.run(inputs, (_step, _sizeOf, run) => run());
    }
    return this.plan.outputs.map((outlet, slot) => {
      const value = store.get(outlet) as Value;
      return this.isUnshared[slot] ? value : copyValue(value);
    });
  }

  private bind(index: number, values: readonly number[], previous: Binding | undefined): Binding {
    const { machine } = this;
    const stage = this.stages[index];
    const symbols = stage.binds.map(({ symbol }, i): [string, number] => [symbol, values[i]]);
    const sizes = new Sizes(new Map([...(previous?.sizes.symbols ?? []), ...symbols]));
    sizes.check(stage.guards);
    const { offsets, bytes } = planArena(this.lifetimes.events[index], sizes.of);
    const listBytes = stage.launches.reduce((sum, launch) => sum + commandBytes(launch), 0);
    const block = machine.heap.grow(stage.block, listBytes + bytes);
    if (block !== stage.block) for (const later of this.stages.slice(index)) later.bindings.clear();
    stage.block = block;
    const addressOf = (region: Region): number => {
      const offset = offsets.get(region);
      if (offset !== undefined) return block.address + offset;
      return region.constant || !previous ? machine.addressOf(region) : previous.addressOf(region);
    };
    const commands = encodeCommands(stage.launches, this.code, machine.device.threads, sizes.of, addressOf);
    const scratchBytes = stage.launches.reduce((most, launch) => Math.max(most, sizes.of(launch.scratchBytes)), 0);
    return { sizes, addressOf, commands, scratchBytes, kept: new Map() };
  }

  /** False if a kernel refused its data, and the launch is not known. */
  private runStage(stage: Stage, binding: Binding, store: Store, watch: Watcher | undefined): boolean {
    const { address, bytes } = stage.block as Block;
    let first = address + bytes - binding.commands.length;
    if (stage.loaded !== binding) this.machine.device.write(first, binding.commands);
    stage.loaded = binding;
    let [next, count] = [first, 0];
    const launch = () => {
      const done = count === 0 || this.machine.run(this.code, first, count, binding.scratchBytes);
      [first, count] = [next, 0];
      return done;
    };
    for (const step of stage.steps) {
      if (step.kind === "launch") {
        next += commandBytes(step.launch);
        count++;
        watch?.(step, binding.sizes.of, () => {
          const [{ name, op }] = step.nodes;
          if (!launch()) throw new InputError(`node ${quote(name)} (${op}): an index is out of range`);
        });
        continue;
      }
      if (!launch()) return false;
      if (watch) watch(step, binding.sizes.of, () => this.runStep(step, binding, store));
      else this.runStep(step, binding, store);
      for (const outlet of this.lifetimes.expiring.get(step) ?? []) store.delete(outlet);
    }
    return launch();
  }

  private runStep(step: Exclude<Step, { kind: "launch" }>, binding: Binding, store: Store): void {
    const { machine } = this;
    const { sizes, kept } = binding;
    const addressOf = ({ region, offset, dtype }: View) =>
      binding.addressOf(region) + sizes.of(offset) * widthOf(dtype);
    if (step.kind === "interpret") {
      const results = kept.get(step) ?? step.run(step.inputs.map((source) => source && store.get(source)));
      if (step.fixed) kept.set(step, results);
      for (const [slot, outlet] of step.outputs.entries()) store.set(outlet, results[slot]);
    } else if (step.kind === "known") {
      const { constant, values = [], shape = [], dtype } = step.fact;
      const [tensor] = kept.get(step) ?? [
        constant?.tensor() ?? Tensor.from(values.map(sizes.of), shape.map(sizes.of), dtype),
      ];
      kept.set(step, [tensor]);
      store.set(step.outlet, tensor);
    } else {
      const { view, outlet } = step;
      const shape = view.shape.map(sizes.of);
      if (step.kind === "download") store.set(outlet, machine.heap.read(addressOf(view), view.dtype, shape));
      else
        machine.heap.write(
          addressOf(view),
          this.expect(outlet, store.get(outlet), view, shape),
          view.strides.map(sizes.of),
        );
    }
  }

  /** A value that belies its fact would be written past its place, so it stops the run. */
  private expect(outlet: OutletId, value: Value | undefined, { dtype }: View, shape: readonly number[]): Tensor {
    if (value instanceof Tensor && value.dtype === dtype && sameShape(value.shape, shape)) return value;
    throw new Error(`outlet ${outlet} has ${value}, where analysis said ${dtype}[${shape.join(", ")}]`);
  }
}
