/** Files and child processes that are not to outlast the process, though Ctrl-C ends it. */
import fs from "node:fs";
import { dirname, sep } from "node:path";

const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

/** How to be rid of each. */
const temporaries = new Map<string | object, () => void>();

/** The newest first, so that a process ends before the folder that it works in is deleted. */
function discardAll(): void {
  for (const temporary of [...temporaries.keys()].reverse()) discard(temporary);
}

/** An application that handles the signal decides for itself whether to end. */
function onSignal(signal: NodeJS.Signals): void {
  if (process.listenerCount(signal) > 1) return;
  discardAll();
  process.kill(process.pid, signal);
}

function watch(method: "on" | "off"): void {
  // First in line, as a handler that was added with `once` is no longer counted after its turn.
  for (const signal of SIGNALS) process[method === "on" ? "prependListener" : method](signal, onSignal);
  process[method]("exit", discardAll);
}

/** Calls `cleanUp` once: when `temporary` is discarded, or else when the process ends. */
export function cleanUpAtExit(temporary: string | object, cleanUp: () => void): void {
  if (temporaries.size === 0) watch("on");
  temporaries.set(temporary, cleanUp);
}

/** An unused name in the folder of `path`. The caller discards it. */
export function temporaryBeside(path: string): string {
  const temporary = `${dirname(path)}${sep}.tgc-${process.pid}-${Math.random().toString(36).slice(2)}.tmp`;
  cleanUpAtExit(temporary, () => fs.rmSync(temporary, { force: true }));
  return temporary;
}

export function discard(temporary: string | object): void {
  const cleanUp = temporaries.get(temporary);
  temporaries.delete(temporary);
  cleanUp?.();
  if (temporaries.size === 0) watch("off");
}

/** Signals arrive when the event loop polls, which it is sure to do between two immediates. */
export const heedSignals = (): Promise<void> => new Promise((done) => setImmediate(() => setImmediate(done)));
