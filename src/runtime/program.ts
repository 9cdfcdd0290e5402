/** A lowered graph, bound to sizes and run. What a call repeats is kept free of closures and lists, which allocate. */
import type { OutletId } from "../graph/ids.ts";
import { type Launch, type Region, type View, widthOf } from "../backends/cpu/contract.ts";
import { type Shape, sameShape } from "../tensor/shape.ts";
import { Tensor } from "../tensor/tensor.ts";
import { copyValue, type Value } from "../tensor/value.ts";
import { failureOf } from "../backends/cpu/failures.ts";
import type { Inputs } from "./feeds.ts";
import type { Linker, Machine } from "./machine.ts";
import { type Code, commandBytes, encodeCommands } from "./memory/commands.ts";
import type { Block } from "../backends/cpu/memory/heap.ts";
import { type Lifetimes, lifetimesOf, planArena } from "./memory/plan.ts";
import { type Entry, Recent } from "./recent.ts";
import { Sizes } from "./sizes.ts";
import type { Plan, Segment, Step, SymbolSource, Watcher } from "./steps.ts";

/** A view at one set of sizes. */
interface Place {
  readonly address: number;
  readonly shape: Shape;
  readonly strides: readonly number[];
}

/** One segment at one set of sizes. */
interface Binding {
  readonly sizes: Sizes;
  readonly addressOf: (region: Region) => number;
  readonly commands: Uint8Array;
  readonly scratchBytes: number;
  /** Of each upload and download. */
  readonly places: ReadonlyMap<Step, Place>;
  /** The results of the steps that depend on the sizes alone. */
  readonly kept: Map<Step, readonly (Value | undefined)[]>;
}

/** A segment with its memory: the arena, and at the far end the commands. */
interface Stage extends Segment {
  readonly launches: readonly Launch[];
  /** The sizes that this segment and those before it bind. */
  readonly deciding: readonly SymbolSource[];
  readonly bindings: Recent<Binding>;
  block?: Block;
  /** The binding whose commands are in the block. */
  loaded?: Binding;
}

const launchesOf = ({ steps }: Segment) => steps.flatMap((step) => (step.kind === "launch" ? [step.launch] : []));

export class Program {
  private readonly stages: readonly Stage[];
  private readonly lifetimes: Lifetimes;
  /** The values outside the arena, during a run. */
  private readonly store = new Map<OutletId, Value | undefined>();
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
    this.stages = segments.map((segment, index) => ({
      ...segment,
      launches: launchesOf(segment),
      deciding: segments.slice(0, index + 1).flatMap(({ binds }) => binds),
      bindings: new Recent(),
    }));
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
    const { store, plan, stages } = this;
    try {
      for (let slot = 0; slot < plan.inputs.length; slot++) store.set(plan.inputs[slot], inputs[slot]);
      let binding: Binding | undefined;
      for (let index = 0; index < stages.length; index++) {
        let entry = stages[index].bindings.start();
        for (const source of stages[index].deciding) entry = entry.after(this.sizeAt(source));
        binding = entry.value ?? this.learn(entry, index, binding);
        // Run again one launch at a time, which finds the node at fault.
        if (!this.runStage(stages[index], binding, watch)) return this.run(inputs, (_step, _sizeOf, run) => run());
      }
      return plan.outputs.map(this.takeOutput);
    } finally {
      for (const outlet of store.keys()) store.set(outlet, undefined);
    }
  }

  private readonly takeOutput = (outlet: OutletId, slot: number): Value => {
    const value = this.store.get(outlet) as Value;
    return this.isUnshared[slot] ? value : copyValue(value);
  };

  private sizeAt({ outlet, axis }: SymbolSource): number {
    return (this.store.get(outlet) as Tensor).shape[axis];
  }

  private learn(entry: Entry<Binding>, index: number, previous: Binding | undefined): Binding {
    return this.stages[index].bindings.fill(entry, () => this.bind(index, previous));
  }

  private bind(index: number, previous: Binding | undefined): Binding {
    const { machine } = this;
    const stage = this.stages[index];
    const symbols = stage.binds.map((source): [string, number] => [source.symbol, this.sizeAt(source)]);
    const sizes = new Sizes(new Map([...(previous?.sizes.symbols ?? []), ...symbols]));
    sizes.check(stage.guards);
    const { offsets, bytes } = planArena(this.lifetimes.events[index], sizes.of);
    const listBytes = stage.launches.reduce((sum, launch) => sum + commandBytes(launch), 0);
    const block = machine.heap.grow(stage.block, listBytes + bytes);
    if (stage.block && block !== stage.block) for (const later of this.stages.slice(index)) later.bindings.clear();
    stage.block = block;
    const addressOf = (region: Region): number => {
      const offset = offsets.get(region);
      if (offset !== undefined) return block.address + offset;
      return region.constant || !previous ? machine.addressOf(region) : previous.addressOf(region);
    };
    const commands = encodeCommands(stage.launches, this.code, machine.device.threads, sizes.of, addressOf);
    const scratchBytes = stage.launches.reduce((most, launch) => Math.max(most, sizes.of(launch.scratchBytes)), 0);
    const placeOf = ({ region, offset, dtype, shape, strides }: View): Place => ({
      address: addressOf(region) + sizes.of(offset) * widthOf(dtype),
      shape: shape.map(sizes.of),
      strides: strides.map(sizes.of),
    });
    const places = new Map(
      stage.steps.flatMap((step) => ("view" in step ? [[step, placeOf(step.view)] as const] : [])),
    );
    return { sizes, addressOf, commands, scratchBytes, places, kept: new Map() };
  }

  /** False if a kernel refused its data, and the launch is not known. */
  private runStage(stage: Stage, binding: Binding, watch: Watcher | undefined): boolean {
    const { address, bytes } = stage.block as Block;
    let first = address + bytes - binding.commands.length;
    if (stage.loaded !== binding) this.machine.device.write(first, binding.commands);
    stage.loaded = binding;
    let next = first;
    let count = 0;
    for (const step of stage.steps) {
      if (step.kind === "launch") {
        if (watch) this.watched(watch, step, binding, next);
        else count++;
        next += commandBytes(step.launch);
        continue;
      }
      if (!this.launch(binding, first, count)) return false;
      first = next;
      count = 0;
      if (watch) this.watched(watch, step, binding, next);
      else this.runStep(step, binding);
      for (const outlet of this.lifetimes.expiring.get(step) ?? []) this.store.set(outlet, undefined);
    }
    return this.launch(binding, first, count);
  }

  private launch({ scratchBytes }: Binding, commands: number, count: number): boolean {
    return count === 0 || this.machine.run(this.code, commands, count, scratchBytes);
  }

  private watched(watch: Watcher, step: Step, binding: Binding, command: number): void {
    watch(step, binding.sizes.of, () => {
      if (step.kind !== "launch") this.runStep(step, binding);
      else if (!this.launch(binding, command, 1)) {
        throw failureOf(step, { heap: this.machine.heap, sizeOf: binding.sizes.of, addressOf: binding.addressOf });
      }
    });
  }

  private runStep(step: Exclude<Step, { kind: "launch" }>, binding: Binding): void {
    if (step.kind === "interpret" || step.kind === "known") {
      this.compute(step, binding);
      return;
    }
    const { outlet, view } = step;
    const { address, shape, strides } = binding.places.get(step) as Place;
    if (step.kind === "download") this.store.set(outlet, this.machine.heap.read(address, view.dtype, shape.slice()));
    else this.machine.heap.write(address, this.expect(outlet, view, shape), strides);
  }

  private compute(step: Extract<Step, { kind: "interpret" | "known" }>, { sizes, kept }: Binding): void {
    const { store } = this;
    if (step.kind === "interpret") {
      const results = kept.get(step) ?? step.run(step.inputs.map((source) => source && store.get(source)));
      if (step.fixed) kept.set(step, results);
      for (const [slot, outlet] of step.outputs.entries()) store.set(outlet, results[slot]);
      return;
    }
    const { constant, values = [], shape = [], dtype } = step.fact;
    const [tensor] = kept.get(step) ?? [
      constant?.tensor() ?? Tensor.from(values.map(sizes.of), shape.map(sizes.of), dtype),
    ];
    kept.set(step, [tensor]);
    store.set(step.outlet, tensor);
  }

  /** A value that belies its fact would be written past its place, so it stops the run. */
  private expect(outlet: OutletId, { dtype }: View, shape: Shape): Tensor {
    const value = this.store.get(outlet);
    if (value instanceof Tensor && value.dtype === dtype && sameShape(value.shape, shape)) return value;
    throw new Error(`outlet ${outlet} has ${value}, where analysis said ${dtype}[${shape.join(", ")}]`);
  }
}
