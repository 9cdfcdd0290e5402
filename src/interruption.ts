/**
 * Lets another thread stop the run that this one is computing. A run is synchronous, so no message could reach it: it
 * reads a shared flag between its steps instead.
 */

let flag: Int32Array | undefined;

/** From now on, runs on this thread fail while the first element of `next` is not 0. */
export function setInterruptFlag(next: Int32Array | undefined): void {
  flag = next;
}

/** Whether a run should take small steps, with a call of `checkInterrupt` before each. */
export const isInterruptible = (): boolean => flag !== undefined;

/** What it throws is no `TgcError`, as tgc would take that for an answer, and try another way. */
export function checkInterrupt(): void {
  if (flag && Atomics.load(flag, 0) !== 0) throw new Error("the run was interrupted");
}
