/**
 * Arrays of JavaScript's that kernels write their results into.
 *
 * V8 collects its whole heap whenever its count of memory outside the heap has risen by some tens of MiB. Many large
 * results, such as the gradients of all weights, outlive the minor collections that they cause, so a full one would
 * follow nearly every run. Their arrays are therefore reported to V8 for several runs in advance, which causes one
 * collection, and each is taken off that credit as V8 counts it. V8's count is never too low, and the credit limits the
 * garbage that waits.
 */
import { host } from "#host";
import { ALIGNMENT, type HostArray, LEAST_PAGE } from "../contract.ts";
import type { Addon } from "./addon.ts";

/** From this size on, glibc takes a block from new pages, which are zeros already, unless a freed block is large enough. */
const ALWAYS_MAPPED = 32 * 2 ** 20;

/** Runs with fewer arrays or bytes than these get no credit: it would save little time, and let more garbage wait. */
const MANY_ARRAYS = 8;
const MANY_BYTES = 8 * 2 ** 20;

/** The most that one credit covers. */
const MAX_RUNS = 16;
const MAX_CREDIT = 384 * 2 ** 20;

/** V8 has one count for each thread, so all devices share one of these. Each would otherwise let more garbage wait. */
export class NativeHostArrays {
  /** The bytes that have been reported to V8, and not yet allocated. */
  private credit = 0;

  constructor(private readonly addon: Pick<Addon, "locate" | "zeros" | "report_memory">) {}

  /** As `Device.expectHostArrays`. */
  expect(count: number, bytes: number): void {
    if (count < MANY_ARRAYS || bytes < MANY_BYTES || bytes <= this.credit) return;
    const runs = Math.min(Math.floor(MAX_CREDIT / bytes), MAX_RUNS);
    if (runs > 1) this.setCredit(runs * bytes);
  }

  /** As `Device.hostArray`. */
  allocate(bytes: number, contents: "zeros" | "any"): HostArray | undefined {
    let memory: ArrayBuffer | undefined;
    try {
      memory = contents === "zeros" ? this.zeros(bytes) : host.unclearedMemory(bytes);
    } catch (error) {
      if (error instanceof RangeError) return undefined;
      throw error;
    }
    if (!memory) return undefined;
    // V8 measures the rise from the lowest count, so the credit must not go down before the array is counted.
    this.setCredit(Math.max(this.credit - bytes, 0));
    // Most pages of an array of zeros may never be written, and then they take no memory.
    const address = this.addon.locate(contents === "zeros" ? 0 : 1, new Uint8Array(memory));
    // The page after the array need not exist, so a read past its end must stay in its last page.
    const restOfPage = LEAST_PAGE - 1 - ((address + bytes - 1) % LEAST_PAGE);
    return restOfPage >= ALIGNMENT ? { memory, address } : undefined;
  }

  /** Takes back the credit that is left. The next run that needs some reports it again. */
  dropCredit(): void {
    this.setCredit(0);
  }

  private zeros(bytes: number): ArrayBuffer | undefined {
    return bytes < ALWAYS_MAPPED ? new ArrayBuffer(bytes) : this.addon.zeros(bytes, ArrayBuffer);
  }

  private setCredit(bytes: number): void {
    if (bytes !== this.credit) this.addon.report_memory(bytes - this.credit);
    this.credit = bytes;
  }
}
