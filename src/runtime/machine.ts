/** One device with its memory and weights, shared by all the programs of a session. */
import * as D from "../dims/index.ts";
import { UnsupportedError } from "../errors.ts";
import type { FileRanges } from "../host/host.ts";
import { ALIGNMENT, type Device, type Launch, PAGE, type Region, type View } from "../backends/cpu/contract.ts";
import type { Kernel } from "../backends/cpu/ir/kernel.ts";
import { Schedule } from "../backends/cpu/schedule.ts";
import { isNarrow } from "../tensor/dtype.ts";
import { type Place, Weight } from "../tensor/weight.ts";
import { type Code, encodeCommands, regionsOf } from "./memory/commands.ts";
import { type Block, Heap } from "../backends/cpu/memory/heap.ts";
import type { Watcher } from "./steps.ts";

/** Bytes of a weight that are read at a time. */
const CHUNK = 1 << 18;

/** A weight this large that kernels read unpacked is a table to look rows up in, and most rows are never read. */
const WORTH_MAPPING = 2 ** 22;

const liesAsInMemory = ({ isStored, dtype }: Weight) => isStored && !isNarrow(dtype) && dtype !== "bool";

const NO_SIZES = new Map<string, number>();
const staticSize = (dim: D.Dim) => D.evaluate(dim, NO_SIZES);

/** Where the contents of a constant region come from: a weight, or the launches that write it. */
type Source = Weight | readonly Launch[];

/** A stretch of a file that is shown at an address. */
interface Mapping {
  readonly file: FileRanges;
  readonly address: number;
  readonly offset: number;
  readonly length: number;
  /** The file's descriptor when it was last mapped. */
  descriptor?: number;
}

/** Gives the code of some kernels. */
export type Linker = (kernels: readonly Kernel[]) => Code;

export class Machine {
  readonly heap: Heap;
  readonly schedule: Schedule;
  /** While set, every program runs its steps one at a time, through this. */
  watcher?: Watcher;
  private readonly views = new WeakMap<Weight, View>();
  private readonly sources = new WeakMap<Region, Source>();
  private readonly resident = new Map<Region, Block>();
  private readonly mappings = new Map<Region, Mapping>();
  private scratch?: Block;

  constructor(readonly device: Device) {
    this.heap = new Heap(device);
    this.schedule = new Schedule(device.target);
  }

  /** A weight as kernels see it. It is not read unless a program needs it. */
  viewOf(weight: Weight): View {
    const view = this.views.get(weight) ?? this.schedule.allocate(weight.dtype, weight.shape, { constant: true });
    this.views.set(weight, view);
    this.define(view.region, weight);
    return view;
  }

  define(constant: Region, source: Source): void {
    this.sources.set(constant, source);
  }

  /** The sources of these constants, and of all that they are made from. */
  sourcesOf(constants: Iterable<Region>): [Region, Source][] {
    const regions = new Set(constants);
    for (const region of regions) for (const part of this.partsOf(region)) regions.add(part);
    return [...regions].map((region) => [region, this.sources.get(region) ?? []]);
  }

  /** Empties the schedule. Launches that write constants are kept for `load`; the others are given back. */
  takeLaunches(): Launch[] {
    return this.schedule.launches.splice(0).filter((launch) => {
      const made = regionsOf(launch, "write").filter(({ constant }) => constant);
      for (const region of made) this.define(region, [...this.makersOf(region), launch]);
      return made.length === 0;
    });
  }

  /**
   * Compiles these launches, and puts these constants in place. What was needed only to make them is freed.
   * If it fails, the memory is left as it was.
   */
  load(
    launches: readonly Launch[],
    constants: ReadonlySet<Region>,
    link: Linker = (kernels) => this.compile(kernels),
  ): Code {
    const isNew = (region: Region) => !this.resident.has(region);
    const mapped = new Set([...constants].filter((region) => isNew(region) && this.canMap(region)));
    const kept = new Set([...constants].filter((region) => isNew(region) && !mapped.has(region)));
    // The largest go first, so that the room of what was needed to make them is filled by the rest.
    const missing = this.missing([...kept].sort((a, b) => staticSize(b.bytes) - staticSize(a.bytes)));
    const makers = missing.flatMap((region) => this.makersOf(region));
    const code = link([...new Set([...launches, ...makers].map(({ kernel }) => kernel))]);
    const spare = new Uint8Array(CHUNK);
    const lastUse = new Map<Region, Region>();
    for (const region of missing) for (const part of this.partsOf(region)) lastUse.set(part, region);
    const temporary = new Set(missing.filter((region) => !kept.has(region)));
    this.heap.expect([...kept].reduce((sum, region) => sum + staticSize(region.bytes), 0));
    try {
      for (const region of missing) {
        this.fill(region, code, spare);
        for (const part of this.partsOf(region))
          if (temporary.has(part) && lastUse.get(part) === region) this.evict(part);
      }
      for (const region of mapped) if (!this.map(region)) this.fill(region, code, spare);
    } catch (error) {
      // A region that is half filled must not pass for a resident one.
      for (const region of [...missing, ...mapped]) if (!this.mappings.has(region)) this.evict(region);
      throw error;
    }
    return code;
  }

  addressOf(constant: Region): number {
    return (this.resident.get(constant) as Block).address;
  }

  /** Runs commands whose tasks each need `scratchBytes` to themselves. False if a kernel refused its data. */
  run({ executable }: Code, commands: number, count: number, scratchBytes: number): boolean {
    for (const mapping of this.mappings.values()) {
      // Even an empty read refuses a file that has been written to, which a mapping would show.
      mapping.file.read(0, 0);
      if (!this.show(mapping)) throw new UnsupportedError("the system would not map the model's weights into memory");
    }
    // A cache line or two apart, so that no two threads write to one.
    const stride = ALIGNMENT * (Math.ceil(scratchBytes / ALIGNMENT) + 1);
    this.scratch = this.heap.grow(this.scratch, this.device.threads * stride);
    return executable.run(commands, count, this.scratch.address, stride);
  }

  private compile(kernels: readonly Kernel[]): Code {
    return { executable: this.device.load(kernels), indices: new Map(kernels.map((kernel, i) => [kernel, i])) };
  }

  private evict(region: Region): void {
    const block = this.resident.get(region);
    if (block) this.heap.release(block);
    this.resident.delete(region);
  }

  private makersOf(region: Region): readonly Launch[] {
    const source = this.sources.get(region) ?? [];
    return source instanceof Weight ? [] : source;
  }

  /** The regions from which a constant one is made. */
  private partsOf(region: Region): Set<Region> {
    const parts = this.makersOf(region).flatMap((launch) => regionsOf(launch, "read"));
    return new Set(parts.filter((part) => part !== region));
  }

  /** The regions that are not yet resident, each after its parts. */
  private missing(wanted: Iterable<Region>): Region[] {
    const order = new Set<Region>();
    const pending = [...wanted].reverse();
    for (let region = pending.pop(); region; region = pending.pop()) {
      if (this.resident.has(region) || order.has(region)) continue;
      const parts = [...this.partsOf(region)].filter((part) => !this.resident.has(part) && !order.has(part));
      if (parts.length === 0) order.add(region);
      else for (const part of [region, ...parts]) pending.push(part);
    }
    return [...order];
  }

  private canMap(region: Region): boolean {
    const source = this.sources.get(region);
    if (!this.device.map || !(source instanceof Weight)) return false;
    return source.byteLength >= WORTH_MAPPING && source.place?.file?.descriptor !== undefined && liesAsInMemory(source);
  }

  private map(region: Region): boolean {
    const { place, byteLength } = this.sources.get(region) as Weight;
    const { file, offset } = place as Required<Place>;
    const lead = offset % PAGE;
    // The block ends in a page that is not mapped, for the loads that run past the end of a region.
    const start = PAGE * Math.ceil(this.heap.allocate(byteLength + 4 * PAGE).address / PAGE);
    const mapping = { file, address: start, offset: offset - lead, length: lead + byteLength };
    if (!this.show(mapping)) return false;
    this.resident.set(region, { address: start + lead, bytes: byteLength });
    this.mappings.set(region, mapping);
    return true;
  }

  /** Maps a file, and maps it again once a private copy has taken its place. False if the system refuses. */
  private show(mapping: Mapping): boolean {
    const { file, address, offset, length } = mapping;
    const descriptor = file.descriptor as number;
    if (descriptor !== mapping.descriptor && this.device.map?.(address, descriptor, offset, length))
      mapping.descriptor = descriptor;
    return descriptor === mapping.descriptor;
  }

  private fill(region: Region, code: Code, spare: Uint8Array): void {
    const block = this.heap.allocate(staticSize(region.bytes));
    this.resident.set(region, block);
    const source = this.sources.get(region) ?? [];
    if (!(source instanceof Weight)) {
      const commands = encodeCommands(source, code, this.device.threads, staticSize, (part) => this.addressOf(part));
      const list = this.heap.allocate(commands.length);
      try {
        this.device.write(list.address, commands);
        this.run(
          code,
          list.address,
          source.length,
          source.reduce((most, made) => Math.max(most, staticSize(made.scratchBytes)), 0),
        );
      } finally {
        this.heap.release(list);
      }
    } else if (liesAsInMemory(source)) {
      for (let at = 0; at < block.bytes; at += CHUNK) {
        this.device.write(block.address + at, source.read(at, Math.min(CHUNK, block.bytes - at), spare));
      }
    } else this.heap.write(block.address, source.tensor());
  }
}
