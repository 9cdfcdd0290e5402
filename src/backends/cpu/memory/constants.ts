/** The buffers that outlive a run: weights, their packed forms, and state. */
import type { PlanBuffer } from "../../../plan/buffers.ts";
import type { ConstantTable } from "../../../plan/plan.ts";
import { NO_SIZES } from "../../../plan/sizes.ts";
import { Weight } from "../../../tensor/weight.ts";
import { ALIGNMENT, type Device, type LoadedCode } from "../contract.ts";
import { type LaunchCall, launchAccesses, packingOrder, partsOfConstant } from "../executable.ts";
import type { Launcher } from "../launcher.ts";
import type { Heap, MemoryBlock } from "./heap.ts";
import { type FileMappings, liesAsInMemory } from "./mappings.ts";

/** Bytes of a weight that are read at a time. */
const CHUNK = 1 << 18;

export class ConstantStore {
  private readonly blocks = new Map<PlanBuffer, MemoryBlock>();
  private readonly mapped = new Map<PlanBuffer, number>();
  /** The contents of the buffers that have had to leave the device. Their files may have changed since they were read. */
  private readonly evicted = new Map<PlanBuffer, Uint8Array>();

  constructor(
    private readonly device: Device,
    private readonly heap: Heap,
    private readonly mappings: FileMappings,
    private readonly launcher: Launcher,
  ) {}

  readonly addressOf = (buffer: PlanBuffer): number =>
    this.mapped.get(buffer) ?? (this.blocks.get(buffer) as MemoryBlock).address;

  /** Puts the wanted buffers in place, and frees what was needed only to make them. */
  fill(table: ConstantTable<LaunchCall>, wanted: ReadonlySet<PlanBuffer>, code: LoadedCode): void {
    this.restore(wanted);
    const isFilled = (buffer: PlanBuffer) => this.blocks.has(buffer) || this.mapped.has(buffer);
    const isWorthMapping = (buffer: PlanBuffer) => {
      const source = table.get(buffer);
      return source instanceof Weight && this.mappings.isWorthMapping(source);
    };
    const missing = [...wanted].filter((buffer) => !isFilled(buffer));
    const kept = new Set(missing.filter((buffer) => !isWorthMapping(buffer)));
    const order = packingOrder(table, kept, isFilled);
    const lastReader = new Map<PlanBuffer, PlanBuffer>();
    for (const buffer of order) for (const part of partsOfConstant(table, buffer)) lastReader.set(part, buffer);
    const temporary = new Set(order.filter((buffer) => !kept.has(buffer)));
    const chunk = new Uint8Array(CHUNK);
    this.heap.expect([...kept].reduce((sum, { bytes }) => sum + NO_SIZES.of(bytes), 0));
    try {
      for (const buffer of order) {
        this.write(buffer, table.get(buffer), code, chunk);
        const parts = partsOfConstant(table, buffer);
        for (const part of parts) if (temporary.has(part) && lastReader.get(part) === buffer) this.free(part);
      }
      for (const buffer of missing.filter(isWorthMapping)) {
        const address = this.mappings.add(table.get(buffer) as Weight);
        if (address === undefined) this.write(buffer, table.get(buffer), code, chunk);
        else this.mapped.set(buffer, address);
      }
    } catch (error) {
      // After a failure, a half-filled buffer must not be mistaken for a filled one.
      for (const buffer of [...order, ...missing]) this.free(buffer);
      throw error;
    }
  }

  get holdsState(): boolean {
    return [...this.blocks.keys()].some(({ role }) => role === "state");
  }

  /** Moves every buffer into JavaScript's memory, until it is restored. */
  evict(): void {
    for (const [buffer, { address, bytes }] of this.blocks) {
      const contents = new Uint8Array(bytes);
      this.device.readIntoZeros(address, contents);
      this.evicted.set(buffer, contents);
      this.free(buffer);
    }
  }

  /** Puts back those of the wanted buffers that have been evicted. */
  restore(wanted: ReadonlySet<PlanBuffer>): void {
    for (const buffer of wanted) {
      const contents = this.evicted.get(buffer);
      if (!contents) continue;
      this.device.write(this.allocatePadded(buffer).address, contents);
      this.evicted.delete(buffer);
    }
  }

  /** The spare lanes of a last vector read past the end. Leftovers there could be subnormals, which are very slow. */
  private allocatePadded(buffer: PlanBuffer): MemoryBlock {
    const block = this.allocate(buffer);
    this.device.write(block.address + block.bytes, new Uint8Array(-block.bytes & (ALIGNMENT - 1)));
    return block;
  }

  private allocate(buffer: PlanBuffer): MemoryBlock {
    const block = this.heap.allocate(NO_SIZES.of(buffer.bytes));
    this.blocks.set(buffer, block);
    return block;
  }

  private free(buffer: PlanBuffer): void {
    const block = this.blocks.get(buffer);
    if (block) this.heap.release(block);
    this.blocks.delete(buffer);
  }

  /** A buffer with no source is state, which starts as zeros. */
  private write(
    buffer: PlanBuffer,
    source: Weight | readonly LaunchCall[] | undefined,
    code: LoadedCode,
    chunk: Uint8Array,
  ): void {
    const { address, bytes } = this.allocatePadded(buffer);
    if (source === undefined) this.device.write(address, new Uint8Array(bytes));
    else if (!(source instanceof Weight)) this.compute(source, code);
    else if (!liesAsInMemory(source)) this.heap.write(address, source.tensor(), buffer.storage);
    else {
      let next = address;
      for (const part of source.chunks(CHUNK, chunk)) {
        this.device.write(next, part);
        next += part.length;
      }
    }
  }

  /** A launch may write a second result, which needs memory only while it runs. */
  private compute(launches: readonly LaunchCall[], code: LoadedCode): void {
    const written = new Set(launches.flatMap((launch) => launchAccesses(launch).writes));
    const others = [...written].filter((buffer) => !this.blocks.has(buffer));
    try {
      for (const buffer of others) this.allocate(buffer);
      this.launcher.runOnce(code, launches, this.addressOf);
    } finally {
      for (const buffer of others) this.free(buffer);
    }
  }
}
