/**
 * An arena for code that has no allocator. Buffers that are never live together take turns in one slot, whatever the
 * sizes are, so at run time a slot only has to be as large as its largest buffer.
 */
import * as D from "../dims/index.ts";
import type { PlanBuffer } from "./buffers.ts";

/** Buffers are matched by their size at this value of every symbol. Any match is correct. */
const TYPICAL_SIZE = 64;

const typical = (dim: D.Dim) => D.evaluate(dim, new Map(D.symbolsOf(dim).map(({ key }) => [key, TYPICAL_SIZE]))) || 1;

export class Slots {
  readonly sizes: D.Dim[][];
  private readonly slots = new Map<PlanBuffer, number>();

  /** In `events`, a buffer's first mention begins its life and its second ends it. Slot 0 holds `scratch`. */
  constructor(events: readonly PlanBuffer[], scratch: readonly D.Dim[]) {
    this.sizes = [[...scratch]];
    // By the typical size of each, so that many slots of one size cost no more to search than one.
    const free = new Map<number, number[]>();
    const sizeOf = (slot: number) =>
      this.sizes[slot].reduce<number>((most, bytes) => Math.max(most, typical(bytes)), 0);
    const takeBestFit = (bytes: D.Dim): number | undefined => {
      const misfit = (size: number) => Math.abs(Math.log(size / typical(bytes)));
      const [best] = [...free.keys()].sort((a, b) => misfit(a) - misfit(b));
      const slot = free.get(best)?.pop();
      if (free.get(best)?.length === 0) free.delete(best);
      return slot;
    };
    for (const buffer of events) {
      const held = this.slots.get(buffer);
      if (held !== undefined) {
        const alike = free.get(sizeOf(held)) ?? [];
        alike.push(held);
        free.set(sizeOf(held), alike);
        continue;
      }
      const slot = takeBestFit(buffer.bytes) ?? this.add(buffer.bytes);
      if (!this.sizes[slot].some((bytes) => D.equals(bytes, buffer.bytes))) this.sizes[slot].push(buffer.bytes);
      this.slots.set(buffer, slot);
    }
  }

  of(buffer: PlanBuffer): number {
    return this.slots.get(buffer) as number;
  }

  /** A new slot. */
  add(bytes: D.Dim): number {
    return this.sizes.push([bytes]) - 1;
  }
}
