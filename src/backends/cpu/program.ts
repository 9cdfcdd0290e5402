/**
 * An executable that is loaded on a device. The code that every run goes through avoids closures and new lists, which
 * allocate.
 */
import type { Program, Watcher } from "../../plan/backend.ts";
import type { PlanBuffer, View } from "../../plan/buffers.ts";
import { type HostCall, isHostCall } from "../../plan/plan.ts";
import type { Sizes } from "../../plan/sizes.ts";
import type { DType } from "../../tensor/dtype.ts";
import type { Shape } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { commandBytes, encodeCommands, scratchBytesOf } from "./commands.ts";
import { type LoadedCode, storedTypeOf, widthOf } from "./contract.ts";
import type { Executable, LaunchCall } from "./executable.ts";
import { failureOf } from "./failures.ts";
import type { Launcher } from "./launcher.ts";
import { planArena } from "./memory/arena.ts";
import type { ConstantStore } from "./memory/constants.ts";
import type { Heap, MemoryBlock } from "./memory/heap.ts";

/** What the programs on one device share. */
export interface SharedMemory {
  readonly heap: Heap;
  readonly constants: ConstantStore;
  readonly launcher: Launcher;
}

/** A view at one set of sizes. */
interface PlacedView {
  readonly address: number;
  readonly dtype: DType;
  readonly stored: DType;
  readonly shape: Shape;
  readonly strides: readonly number[];
}

/** One segment at one set of sizes. */
interface SegmentBinding {
  readonly arena: Arena;
  readonly sizes: Sizes;
  readonly addressOf: (buffer: PlanBuffer) => number;
  readonly commands: Uint8Array;
  readonly commandsAddress: number;
  readonly scratchBytes: number;
  /** The view of each upload and download, by its index among the calls. */
  readonly views: readonly (PlacedView | undefined)[];
}

/** The memory of one segment: its buffers, and at the far end its commands. */
interface Arena {
  readonly calls: readonly (LaunchCall | HostCall)[];
  readonly launches: readonly LaunchCall[];
  readonly events: readonly PlanBuffer[];
  /** For each call, the byte offset of its commands. A last entry holds their total size. */
  readonly commandOffsets: readonly number[];
  bindings: WeakMap<Sizes, SegmentBinding>;
  block?: MemoryBlock;
  /** The binding whose commands are in the block. */
  written?: SegmentBinding;
}

function arenaFor(calls: Arena["calls"], events: Arena["events"]): Arena {
  const commandOffsets = [0];
  for (const [index, call] of calls.entries()) {
    commandOffsets.push(commandOffsets[index] + (isHostCall(call) ? 0 : commandBytes(call)));
  }
  const launches = calls.filter((call): call is LaunchCall => !isHostCall(call));
  return { calls, launches, events, commandOffsets, bindings: new WeakMap() };
}

export class CpuProgram implements Program {
  private readonly arenas: readonly Arena[];
  private binding?: SegmentBinding;

  /** `events` are those of the executable's lifetimes. */
  constructor(
    readonly outline: Executable,
    private readonly code: LoadedCode,
    events: readonly (readonly PlanBuffer[])[],
    private readonly memory: SharedMemory,
  ) {
    this.arenas = outline.segments.map(({ calls }, segment) => arenaFor(calls, events[segment]));
  }

  bind(segment: number, sizes: Sizes): void {
    const arena = this.arenas[segment];
    const binding = arena.bindings.get(sizes) ?? this.place(segment, sizes);
    if (arena.written !== binding) this.memory.heap.device.write(binding.commandsAddress, binding.commands);
    arena.written = binding;
    this.binding = binding;
  }

  run(first: number, end: number, watcher?: Watcher): void {
    const binding = this.binding as SegmentBinding;
    if (watcher) {
      this.runWatched(binding, first, end, watcher);
      return;
    }
    const { arena, commandsAddress, scratchBytes } = binding;
    const { heap, launcher } = this.memory;
    const done = launcher.run(this.code, commandsAddress + arena.commandOffsets[first], end - first, scratchBytes);
    if (first + done === end) return;
    throw failureOf(arena.calls[first + done] as LaunchCall, {
      heap,
      sizeOf: binding.sizes.of,
      addressOf: binding.addressOf,
    });
  }

  upload(call: number, tensor: Tensor): void {
    const { address, stored, strides } = (this.binding as SegmentBinding).views[call] as PlacedView;
    this.memory.heap.write(address, tensor, stored, strides);
  }

  download(call: number): Tensor {
    const { address, dtype, stored, shape } = (this.binding as SegmentBinding).views[call] as PlacedView;
    return this.memory.heap.read(address, dtype, shape.slice(), stored);
  }

  private runWatched({ arena, sizes }: SegmentBinding, first: number, end: number, watcher: Watcher): void {
    for (let index = first; index < end; index++) {
      const launch = arena.calls[index] as LaunchCall;
      watcher.begin();
      this.run(index, index + 1);
      watcher.end(launch, sizes.of(launch.tasks) > 0 ? sizes.of(launch.flops) : undefined);
    }
  }

  private place(segment: number, sizes: Sizes): SegmentBinding {
    const { heap, constants } = this.memory;
    const arena = this.arenas[segment];
    const earlier = segment > 0 ? this.binding : undefined;
    const { offsets, bytes } = planArena(arena.events, sizes.of);
    const listBytes = arena.commandOffsets[arena.calls.length];
    const block = heap.grow(arena.block, listBytes + bytes);
    // Later segments may read this one's buffers, so their bindings are out of date too.
    if (block !== arena.block) for (const later of this.arenas.slice(segment)) later.bindings = new WeakMap();
    arena.block = block;
    const addressOf = (buffer: PlanBuffer): number => {
      const offset = offsets.get(buffer);
      return offset === undefined ? (earlier ?? constants).addressOf(buffer) : block.address + offset;
    };
    const placed = (view: View): PlacedView => ({
      address: addressOf(view.buffer) + sizes.of(view.offset) * widthOf(storedTypeOf(view)),
      dtype: view.dtype,
      stored: storedTypeOf(view),
      shape: view.shape.map(sizes.of),
      strides: view.strides.map(sizes.of),
    });
    const binding = {
      arena,
      sizes,
      addressOf,
      commands: encodeCommands(arena.launches, heap.device.threads, sizes.of, addressOf),
      commandsAddress: block.address + block.bytes - listBytes,
      scratchBytes: scratchBytesOf(arena.launches, sizes.of),
      views: arena.calls.map((call) => ("view" in call ? placed(call.view) : undefined)),
    };
    arena.bindings.set(sizes, binding);
    return binding;
  }
}
