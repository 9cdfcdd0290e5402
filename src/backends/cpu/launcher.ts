import type { PlanBuffer } from "../../plan/buffers.ts";
import { NO_SIZES } from "../../plan/sizes.ts";
import { CommandList } from "./commands.ts";
import { ALIGNMENT, type Device, type Launch, type LoadedCode } from "./contract.ts";
import type { Heap, MemoryBlock } from "./memory/heap.ts";
import type { FileMappings } from "./memory/mappings.ts";

/** Runs commands on a device, and keeps the scratch memory of its threads. */
export class Launcher {
  private scratch?: MemoryBlock;

  constructor(
    private readonly device: Device,
    private readonly heap: Heap,
    private readonly mappings: FileMappings,
  ) {}

  /** Runs commands whose tasks each need `scratchBytes` of private memory. Returns what `LoadedCode.run` does. */
  run(code: LoadedCode, commands: number, count: number, scratchBytes: number): number {
    this.mappings.refresh();
    // The threads' scratch areas are kept apart, so that no two threads write to the same cache line.
    const stride = ALIGNMENT * (Math.ceil(scratchBytes / ALIGNMENT) + 1);
    this.scratch = this.heap.grow(this.scratch, this.device.threads * stride);
    return code.run(commands, count, this.scratch.address, stride);
  }

  /** Runs launches whose sizes are all numbers, and which check no index. */
  runOnce(code: LoadedCode, launches: readonly Launch<number>[], addressOf: (buffer: PlanBuffer) => number): void {
    const commands = new CommandList(launches, this.device.threads);
    commands.encode(NO_SIZES.of, addressOf);
    const list = this.heap.allocate(commands.bytes.length);
    try {
      this.device.write(list.address, commands.bytes);
      this.run(code, list.address, launches.length, commands.scratchBytes);
    } finally {
      this.heap.release(list);
    }
  }
}
