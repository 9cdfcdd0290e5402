import type { Dim } from "../../../dims/index.ts";
import type { PlanBuffer } from "../../../plan/buffers.ts";
import { FreeList } from "./free-list.ts";

/** Where each buffer of a segment lies in its arena at one set of sizes, and how large the arena is. */
export function planArena(
  events: readonly PlanBuffer[],
  sizeOf: (dim: Dim) => number,
): { offsets: Map<PlanBuffer, number>; bytes: number } {
  const free = new FreeList();
  const offsets = new Map<PlanBuffer, number>();
  for (const buffer of events) {
    const offset = offsets.get(buffer);
    if (offset === undefined) offsets.set(buffer, free.take(sizeOf(buffer.bytes)));
    else free.give(offset, sizeOf(buffer.bytes));
  }
  return { offsets, bytes: free.peak };
}
