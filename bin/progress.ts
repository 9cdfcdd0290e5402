/** One line on a terminal that says what long work is doing. */
import { onProgress } from "../src/progress.ts";

/** Quick commands show nothing. */
const FIRST_MS = 400;
const INTERVAL_MS = 100;

const ERASE_LINE = "\r\x1b[K";

let isShown = false;

export function showProgress(): void {
  if (!process.stderr.isTTY || process.env.TERM === "dumb") return;
  let due = FIRST_MS;
  let shownActivity: string | undefined;
  onProgress((activity, fraction) => {
    const now = performance.now();
    // A new activity may be one long step, which says nothing more until it ends.
    if (now < FIRST_MS || (now < due && activity === shownActivity)) return;
    [due, shownActivity, isShown] = [now + INTERVAL_MS, activity, true];
    const text = fraction === undefined ? `${activity}…` : `${activity} ${Math.floor(100 * fraction)}%`;
    process.stderr.write(ERASE_LINE + text.slice(0, (process.stderr.columns || 80) - 1));
  });
  process.on("exit", clearProgress);
}

/** Call this before printing anything. */
export function clearProgress(): void {
  if (isShown) process.stderr.write(ERASE_LINE);
  isShown = false;
}
