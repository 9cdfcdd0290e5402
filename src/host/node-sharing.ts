/**
 * Windows refuses to rename over a file while anyone has it open, and so may a network share that is mounted elsewhere.
 * Moving the old file aside first would often get round that, but a kill in between would leave no file under the name.
 */
import { InputError, quote } from "../errors.ts";
import { attempt, closeReaders } from "./node-files.ts";

/** What libuv makes of Windows's "access denied" and "sharing violation". */
const REFUSALS = ["EPERM", "EBUSY"];

/** Before each further try. A virus scanner, or a `load` in another process, has a file open only briefly. */
const PAUSES_MS = [0, 10, 30, 100, 300, 600];

/** Makes the change, and returns the error if that may be due to an open file. */
function refusalOf(change: () => void): unknown {
  try {
    change();
    return undefined;
  } catch (error) {
    if (REFUSALS.includes((error as NodeJS.ErrnoException).code ?? "")) return error;
    throw error;
  }
}

/** Replaces or deletes a file. If that is refused, it closes tgc's own descriptors, and waits a little for others. */
export function onceClosed(path: string, change: () => void): void {
  attempt("write", path, () => {
    let cause = refusalOf(change);
    if (cause) closeReaders(path);
    for (const pause of PAUSES_MS) {
      if (!cause) return;
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, pause);
      cause = refusalOf(change);
    }
    if (!cause) return;
    throw new InputError(`cannot write ${quote(path)}: permission is denied, or another program has it open`, {
      cause,
    });
  });
}
