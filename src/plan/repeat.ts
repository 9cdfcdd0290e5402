/** The one call that holds other calls. It runs a Loop, a Scan or a branch of an If on the device. */
import type { Dim } from "../dims/index.ts";
import type { Accesses, AccessesOf } from "./accesses.ts";
import type { PlanBuffer, View } from "./buffers.ts";
import type { KernelCall } from "./plan.ts";

/**
 * for (turn = 0; turn < limit && condition; turn++) calls
 *
 * The three views have one element each. Every size is the same on all turns, so a call finds its place in a scanned
 * input or a stacked output by using `turn` as an index.
 */
export interface Repetition<Call> {
  /** int64. Afterwards it holds the number of turns that ran. */
  readonly turn: View;
  /** int64. The calls do not change it. */
  readonly limit: View;
  /** bool. The calls may change it. */
  readonly condition: View;
  /** What the calls write that must outlast a turn. Any other buffer that they write is written afresh on each turn. */
  readonly carried: readonly View[];
  readonly calls: readonly Call[];
}

export interface RepeatSpec extends Repetition<KernelCall> {
  /** No more turns than this run. It is absent where the sizes do not tell. */
  readonly maxTurns?: Dim;
  /** Whether the calls may change the condition. */
  readonly mayBreak: boolean;
}

/** The calls that write the same values on every turn, such as those that pack a captured matrix for a product. */
export function invariantCalls<Call>({ turn, carried, calls }: Repetition<Call>, ofCall: AccessesOf<Call>): Set<Call> {
  const accesses = calls.map(ofCall);
  const lastWrite = new Map(accesses.flatMap(({ writes }, index) => writes.map((buffer) => [buffer, index] as const)));
  const varying = new Set([turn, ...carried].map(({ buffer }) => buffer));
  const varies = ({ reads, writes }: Accesses<PlanBuffer>) => [...reads, ...writes].some((part) => varying.has(part));
  for (let count = 0; count < varying.size; ) {
    count = varying.size;
    for (const [index, call] of accesses.entries()) {
      if (!varies(call)) continue;
      // A buffer that is written again after this call would not hold, on the next turn, what the call has to read.
      const overwritten = call.reads.filter((buffer) => (lastWrite.get(buffer) ?? -1) > index);
      for (const buffer of [...call.writes, ...overwritten]) varying.add(buffer);
    }
  }
  return new Set(calls.filter((_, index) => !varies(accesses[index])));
}

/** The buffers that the calls of a turn use, but do not write afresh. No other buffer may share their memory. */
export function lastingBuffers(accesses: readonly Accesses<PlanBuffer>[], carried: readonly View[]): PlanBuffer[] {
  const written = new Set(accesses.flatMap(({ writes }) => writes));
  const read = accesses.flatMap(({ reads }) => reads).filter((buffer) => !written.has(buffer));
  return [...new Set([...read, ...carried.map(({ buffer }) => buffer)])].filter(({ role }) => role !== "constant");
}
