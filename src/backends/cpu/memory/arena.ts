import type { Dim } from "../../../dims/index.ts";
import type { PlanBuffer } from "../../../plan/buffers.ts";
import { DimTable } from "../dim-table.ts";
import { FreeList } from "./free-list.ts";

/** A size that has grown will probably grow again. It gets room for a quarter more, within these limits. */
const withSpareRoom = (bytes: number) => bytes + Math.min(Math.max(Math.ceil(bytes / 4), 2 ** 10), 2 ** 20);

/** Where the buffers of a segment lie in its arena. A layout serves all sizes at which no buffer outgrows its place. */
export class ArenaLayout {
  readonly offsets = new Map<PlanBuffer, number>();
  /** The size of the arena. */
  bytes = 0;
  private readonly sizes = new DimTable();
  /** For each event, the index of its buffer's size. */
  private readonly sizeIndices: readonly number[];
  /** The room that a buffer of each size has. */
  private rooms?: Float64Array;
  private readonly hasGrown = new Set<number>();

  /** In `events`, a buffer's first mention takes memory, and its second gives it back. */
  constructor(private readonly events: readonly PlanBuffer[]) {
    this.sizeIndices = events.map(({ bytes }) => this.sizes.indexOf(bytes));
  }

  /** Makes the layout fit these sizes. Returns true if it had to be planned again. */
  fit(sizeOf: (dim: Dim) => number): boolean {
    const needs = this.sizes.evaluate(sizeOf);
    const { rooms } = this;
    let fits = rooms !== undefined;
    for (let index = 0; rooms && index < needs.length; index++) {
      if (needs[index] <= rooms[index]) continue;
      fits = false;
      this.hasGrown.add(index);
    }
    if (!fits) this.plan(needs.map((bytes, index) => (this.hasGrown.has(index) ? withSpareRoom(bytes) : bytes)));
    return !fits;
  }

  /** Makes the next `fit` plan for its own sizes with no spare room, as it must when memory has run out. */
  forget(): void {
    this.rooms = undefined;
    this.hasGrown.clear();
  }

  private plan(rooms: Float64Array): void {
    const { offsets } = this;
    const free = new FreeList();
    offsets.clear();
    for (const [event, buffer] of this.events.entries()) {
      const room = rooms[this.sizeIndices[event]];
      const offset = offsets.get(buffer);
      if (offset === undefined) offsets.set(buffer, free.take(room));
      else free.give(offset, room);
    }
    this.rooms = rooms;
    this.bytes = free.peak;
  }
}
