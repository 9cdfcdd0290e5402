/** Files that are not to outlast the process, though Ctrl-C ends it. */
import fs from "node:fs";
import { dirname, sep } from "node:path";

const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

const temporaries = new Set<string>();

function discardAll(): void {
  for (const path of temporaries) discard(path);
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

/** An unused name in the folder of `path`. The caller discards it. */
export function temporaryBeside(path: string): string {
  const temporary = `${dirname(path)}${sep}.tgc-${process.pid}-${Math.random().toString(36).slice(2)}.tmp`;
  if (temporaries.size === 0) watch("on");
  temporaries.add(temporary);
  return temporary;
}

export function discard(temporary: string): void {
  temporaries.delete(temporary);
  fs.rmSync(temporary, { force: true });
  if (temporaries.size === 0) watch("off");
}

/** Signals arrive when the event loop polls, which it is sure to do between two immediates. */
export const heedSignals = (): Promise<void> => new Promise((done) => setImmediate(() => setImmediate(done)));
