/** The one call that holds other calls. It runs a Loop, a Scan or a branch of an If on the device. */
import type { View } from "./buffers.ts";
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

export interface RepeatSpec extends Repetition<KernelCall> {}
