/** The memory plan: when each region and value is first and last needed, and from that, where it lies. */
import type { Dim } from "../../dims/index.ts";
import { OutletId } from "../../graph/ids.ts";
import type { Region } from "../../backends/cpu/contract.ts";
import { readBy, writtenBy } from "../lower/prune.ts";
import type { Plan, Segment, Step } from "../steps.ts";
import { FreeList } from "../../backends/cpu/memory/free-list.ts";

export interface Lifetimes {
  readonly constants: ReadonlySet<Region>;
  /** For each segment, in order of time: a region's first mention takes memory, and its second gives it back. */
  readonly events: readonly (readonly Region[])[];
  /** The values outside the arena that are no longer needed after a step. */
  readonly expiring: ReadonlyMap<Step, readonly OutletId[]>;
}

/** A region that outlives the segment that made it keeps its memory to the end. */
export function lifetimesOf({ outputs, segments }: Plan): Lifetimes {
  const touched = (step: Step) => new Set([...readBy(step), ...writtenBy(step)]);
  const lastUse = new Map<OutletId | Region, Step>();
  for (const step of segments.flatMap(({ steps }) => steps))
    for (const place of touched(step)) lastUse.set(place, step);
  for (const outlet of [...outputs, ...segments.flatMap(({ binds }) => binds.map((source) => source.outlet))])
    lastUse.delete(outlet);
  const constants = new Set<Region>();
  const expiring = new Map<Step, OutletId[]>();
  const homes = new Map<Region, Segment>();
  const events = segments.map((segment) =>
    segment.steps.flatMap((step) => {
      const [born, dead, values]: [Region[], Region[], OutletId[]] = [[], [], []];
      for (const place of touched(step)) {
        const isLast = lastUse.get(place) === step;
        if (place instanceof OutletId) {
          if (isLast) values.push(place);
        } else if (place.constant) constants.add(place);
        else {
          if (!homes.has(place)) born.push(place);
          homes.set(place, homes.get(place) ?? segment);
          if (isLast && homes.get(place) === segment) dead.push(place);
        }
      }
      expiring.set(step, values);
      return [...born, ...dead];
    }),
  );
  return { constants, events, expiring };
}

/** Where each region of a segment lies in its arena, and how large that is. */
export function planArena(
  events: readonly Region[],
  sizeOf: (dim: Dim) => number,
): { offsets: Map<Region, number>; bytes: number } {
  const free = new FreeList();
  const offsets = new Map<Region, number>();
  for (const region of events) {
    const offset = offsets.get(region);
    if (offset === undefined) offsets.set(region, free.take(sizeOf(region.bytes)));
    else free.give(offset, sizeOf(region.bytes));
  }
  return { offsets, bytes: free.peak };
}
