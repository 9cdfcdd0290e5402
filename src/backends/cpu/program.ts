/**
 * An executable that is loaded on a device. The code that every run goes through avoids closures and new lists, which
 * allocate.
 */
import { checkInterrupt, isInterruptible } from "../../interruption.ts";
import type { Program, Watcher } from "../../plan/backend.ts";
import type { PlanBuffer, View } from "../../plan/buffers.ts";
import type { Lifetimes } from "../../plan/liveness.ts";
import { type HostCall, isHostCall, type Transfer } from "../../plan/plan.ts";
import { NO_SIZES, type Sizes } from "../../plan/sizes.ts";
import { type DType, storageClass } from "../../tensor/dtype.ts";
import { type Shape, sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { CommandList, commandBytes } from "./commands.ts";
import { ALIGNMENT, type LoadedCode, storedTypeOf, widthOf } from "./contract.ts";
import type { Executable, LaunchCall } from "./executable.ts";
import { failureOf } from "./failures.ts";
import type { Launcher } from "./launcher.ts";
import { ArenaLayout } from "./memory/arena.ts";
import type { CachePool, CachePools } from "./memory/cache-pools.ts";
import type { ConstantStore } from "./memory/constants.ts";
import { type DirectOutput, findDirectOutputs, renewArrays } from "./memory/direct-outputs.ts";
import type { Heap, MemoryBlock } from "./memory/heap.ts";
import { RepeatedInputs } from "./memory/repeated-inputs.ts";

/** What the programs on one device share. */
export interface SharedMemory {
  readonly heap: Heap;
  readonly constants: ConstantStore;
  readonly caches: CachePools;
  readonly launcher: Launcher;
}

/** The view of a transfer, and the size of its buffer, at one set of sizes. */
interface SizedView {
  readonly dtype: DType;
  readonly stored: DType;
  readonly shape: Shape;
  readonly strides: Shape;
  readonly byteOffset: number;
  readonly bytes: number;
}

/** One segment on the device. Its block holds its commands, and then its arena. */
class LoadedSegment {
  readonly layout: ArenaLayout;
  readonly commands: CommandList;
  /** For each call, the byte offset of its commands. */
  readonly commandOffsets = [0];
  block?: MemoryBlock;
  /** The sizes that it is bound to, and the views of its transfers at those sizes, by the index of the call. */
  sizes?: Sizes;
  views: (SizedView | undefined)[] = [];
  /** The sizes, and the version of the program's addresses, of the commands in the block. */
  writtenSizes?: Sizes;
  writtenVersion = -1;
  /** Whether `commands` has changed since it was written to the block. */
  hasMovedBuffers = false;
  readonly directOutputs: ReadonlyMap<HostCall, DirectOutput>;

  constructor(
    readonly calls: readonly (LaunchCall | HostCall)[],
    events: readonly PlanBuffer[],
    directOutputs: readonly DirectOutput[],
    threads: number,
  ) {
    this.directOutputs = new Map(directOutputs.map((output) => [output.download, output]));
    this.layout = new ArenaLayout(events.filter(({ role }) => role !== "cache"));
    this.commands = new CommandList(
      calls.filter((call): call is LaunchCall => !isHostCall(call)),
      threads,
    );
    for (const [index, call] of calls.entries()) {
      this.commandOffsets.push(this.commandOffsets[index] + (isHostCall(call) ? 0 : commandBytes(call)));
    }
  }
}

export class CpuProgram implements Program {
  private readonly segments: readonly LoadedSegment[];
  private readonly repeatedInputs: RepeatedInputs;
  private readonly inArenas = new Map<PlanBuffer, number>();
  /** The addresses of caches, repeated inputs and direct outputs, whose memory outlives a run. */
  private readonly elsewhere = new Map<PlanBuffer, number>();
  /** Changes whenever an address does, except when a direct output goes from one array to the next. */
  private version = 0;
  /** The heap's generation when its blocks were allocated. */
  private generation: number;
  private readonly constants: ReadonlySet<PlanBuffer>;
  private segment: LoadedSegment;
  private sizes = NO_SIZES;

  constructor(
    readonly outline: Executable,
    private readonly code: LoadedCode,
    { lasting, events }: Lifetimes,
    private readonly memory: SharedMemory,
  ) {
    const { heap } = memory;
    const direct = heap.device.hostArray ? findDirectOutputs(outline) : [];
    this.segments = outline.segments.map(
      ({ calls }, at) => new LoadedSegment(calls, events[at], direct[at] ?? [], heap.device.threads),
    );
    this.repeatedInputs = new RepeatedInputs(outline, heap);
    this.segment = this.segments[0];
    this.generation = heap.generation;
    this.constants = lasting;
  }

  get freshStarts(): number {
    return this.memory.heap.generation;
  }

  bind(index: number, sizes: Sizes): void {
    if (this.generation !== this.memory.heap.generation) this.startAfresh();
    const segment = this.segments[index];
    this.segment = segment;
    this.sizes = sizes;
    if (segment.sizes !== sizes) {
      segment.sizes = undefined;
      if (segment.layout.fit(sizes.of)) this.place(segment);
      segment.sizes = sizes;
      segment.views = [];
    }
    if (segment.directOutputs.size > 0) this.placeDirectOutputs(segment);
  }

  run(first: number, end: number, watcher?: Watcher): void {
    if (watcher) this.runWatched(first, end, watcher);
    else if (isInterruptible()) this.runInterruptibly(first, end);
    else this.runCommands(first, end);
  }

  upload(call: number, tensor: Tensor): void {
    const { view, cache } = this.segment.calls[call] as Transfer;
    const { dtype, stored, strides, byteOffset, bytes } = this.viewAt(call);
    const address = cache
      ? this.poolOf(view, cache.input).open(tensor, { dtype, stored, axis: cache.axis, strides, bytes })
      : this.repeatedInputs.hold(view.buffer, tensor, bytes);
    if (address === undefined)
      this.memory.heap.write(this.addressOf(view.buffer) + byteOffset, tensor, stored, strides);
    else if (address !== this.elsewhere.get(view.buffer)) {
      this.elsewhere.set(view.buffer, address);
      this.version++;
    }
  }

  download(call: number): Tensor {
    const transfer = this.segment.calls[call] as Transfer;
    const { view, cache } = transfer;
    const { dtype, stored, shape, byteOffset } = this.viewAt(call);
    const direct = this.segment.directOutputs.get(transfer);
    if (direct?.array) {
      const { memory } = direct.array;
      direct.array = undefined;
      return new Tensor(dtype, shape.slice(), new (storageClass(dtype))(memory, 0, sizeOf(shape)));
    }
    if (cache) return this.poolOf(view, cache.input).close(shape.slice());
    return this.memory.heap.read(this.addressOf(view.buffer) + byteOffset, dtype, shape.slice(), stored);
  }

  /** Forgets the blocks that the device has taken back to make room, and has its constants put in place again. */
  private startAfresh(): void {
    this.memory.constants.restore(this.constants);
    this.repeatedInputs.forget();
    this.elsewhere.clear();
    for (const segment of this.segments) {
      segment.layout.forget();
      segment.sizes = undefined;
    }
    this.version++;
    this.generation = this.memory.heap.generation;
  }

  private readonly addressOf = (buffer: PlanBuffer): number =>
    this.elsewhere.get(buffer) ?? this.inArenas.get(buffer) ?? this.memory.constants.addressOf(buffer);

  private poolOf({ buffer }: View, input: number): CachePool {
    return this.memory.caches.of(this.outline.isBody ? buffer : input);
  }

  private viewAt(call: number): SizedView {
    const { segment } = this;
    segment.views[call] ??= sized(segment.calls[call] as Transfer, this.sizes);
    return segment.views[call];
  }

  private writeCommands(address: number): void {
    const { segment, sizes, version } = this;
    if (segment.writtenVersion !== version) segment.commands.encode(sizes.of, this.addressOf);
    else if (segment.writtenSizes !== sizes) segment.commands.resize(sizes.of);
    else if (!segment.hasMovedBuffers) return;
    this.memory.heap.device.write(address, segment.commands.bytes);
    segment.writtenSizes = sizes;
    segment.writtenVersion = version;
    segment.hasMovedBuffers = false;
  }

  /** Returns the index of the call that comes next, which after a jump need not be `end`. */
  private runCommands(first: number, end: number): number {
    const { segment, sizes } = this;
    const { heap, launcher } = this.memory;
    const { address } = segment.block as MemoryBlock;
    this.writeCommands(address);
    const commands = address + segment.commandOffsets[first];
    const next = first + launcher.run(this.code, commands, end - first, segment.commands.scratchBytes);
    if (next < first || next >= end) return next;
    throw failureOf(segment.calls[next] as LaunchCall, { heap, sizeOf: sizes.of, addressOf: this.addressOf });
  }

  private runInterruptibly(first: number, end: number): void {
    for (let index = first; index < end; index = this.runCommands(index, index + 1)) checkInterrupt();
  }

  private runWatched(first: number, end: number, watcher: Watcher): void {
    const { segment, sizes } = this;
    for (let index = first; index < end; ) {
      const launch = segment.calls[index] as LaunchCall;
      watcher.begin();
      index = this.runCommands(index, index + 1);
      watcher.end(launch, sizes.of(launch.tasks) > 0 ? sizes.of(launch.flops) : undefined);
    }
  }

  /** Gives each direct output a new array for this run, or else its place in the arena. */
  private placeDirectOutputs(segment: LoadedSegment): void {
    const { directOutputs, commands } = segment;
    renewArrays(directOutputs, this.memory.heap.device, this.sizes, commands.bytes.length);
    for (const output of directOutputs.values()) {
      const { buffer } = output.download.view;
      if (output.array) {
        if (this.elsewhere.has(buffer)) {
          // Only this segment uses the buffer. A new `version` would have every command of all segments encoded again.
          commands.move(buffer, output.array.address);
          segment.hasMovedBuffers = true;
        } else this.version++;
        this.elsewhere.set(buffer, output.array.address);
        if (output.clearing) commands.skipped.add(output.clearing);
      } else {
        if (output.clearing) commands.skipped.delete(output.clearing);
        if (this.elsewhere.delete(buffer)) this.version++;
      }
    }
  }

  /** Gives memory to a segment whose layout has changed. */
  private place(segment: LoadedSegment): void {
    const { layout, commands } = segment;
    const start = ALIGNMENT * Math.ceil(commands.bytes.length / ALIGNMENT);
    try {
      segment.block = this.memory.heap.grow(segment.block, start + layout.bytes);
    } catch (error) {
      layout.forget();
      throw error;
    }
    for (const [buffer, offset] of layout.offsets) this.inArenas.set(buffer, segment.block.address + start + offset);
    this.version++;
  }
}

function sized({ view }: Transfer, { of }: Sizes): SizedView {
  const stored = storedTypeOf(view);
  return {
    dtype: view.dtype,
    stored,
    shape: view.shape.map(of),
    strides: view.strides.map(of),
    byteOffset: of(view.offset) * widthOf(stored),
    bytes: of(view.buffer.bytes),
  };
}
