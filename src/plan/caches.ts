/**
 * A cache is an output that continues an input: `present = concat(past, new)`, as a generator's keys and values do.
 * Both lie in one buffer, which has room to spare along the joined axis. A backend keeps that buffer after the run, so
 * a caller that feeds the output back pays only for what is new.
 */
import type { Dim } from "../dims/index.ts";

/** A symbol for how many entries the buffers of caches have room for, where they must hold `length`. */
export interface Capacity {
  readonly symbol: Dim;
  readonly length: Dim;
}

/**
 * Rounds up to one of four steps between powers of two, which wastes under a quarter. So a cache that grows an entry at
 * a time is moved rarely, and the moves cost a constant for each entry. Short caches go by powers of two.
 */
export function capacityFor(length: number): number {
  const power = 2 ** Math.ceil(Math.log2(Math.max(length, 1)));
  const step = power <= 128 ? power : power / 8;
  return step * Math.ceil(length / step);
}
