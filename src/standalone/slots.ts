/**
 * An arena for code that has no allocator. Regions that are never live together take turns in one slot, whatever the
 * sizes are, so at run time a slot only has to be as large as its largest region.
 */
import * as D from "../dims/index.ts";
import type { Region } from "../kernels/index.ts";

/** Regions are matched by their size at this value of every symbol. Any match is correct. */
const TYPICAL_SIZE = 64;

const typical = (dim: D.Dim) => D.evaluate(dim, new Map(D.symbolsOf(dim).map(({ key }) => [key, TYPICAL_SIZE]))) || 1;

export class Slots {
  readonly sizes: D.Dim[][];
  private readonly slots = new Map<Region, number>();

  /** In `events`, a region's first mention begins its life and its second ends it. Slot 0 holds `scratch`. */
  constructor(events: readonly Region[], scratch: readonly D.Dim[]) {
    this.sizes = [[...scratch]];
    const free = new Set<number>();
    const misfit = (slot: number, bytes: D.Dim) =>
      Math.abs(Math.log(Math.max(...this.sizes[slot].map(typical)) / typical(bytes)));
    for (const region of events) {
      const held = this.slots.get(region);
      if (held !== undefined) {
        free.add(held);
        continue;
      }
      const [slot = this.add(region.bytes)] = [...free].sort(
        (a, b) => misfit(a, region.bytes) - misfit(b, region.bytes),
      );
      if (!this.sizes[slot].some((bytes) => D.equals(bytes, region.bytes))) this.sizes[slot].push(region.bytes);
      free.delete(slot);
      this.slots.set(region, slot);
    }
  }

  of(region: Region): number {
    return this.slots.get(region) as number;
  }

  /** A new slot. */
  add(bytes: D.Dim): number {
    return this.sizes.push([bytes]) - 1;
  }
}
