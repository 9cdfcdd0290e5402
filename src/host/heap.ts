/** What outgrows the JavaScript heap ends the process, so it is refused before it is built. */
import { host } from "#host";
import { checkLimit, HEAP_PER_NODE, LimitError, MAX_NODES } from "../limits.ts";

const MIB = 2 ** 20;

/** Asking for the heap's size costs start-up time, and any heap holds this much. */
const LITTLE = 60 * MIB;

/** `what` is a plural, such as "its 500000 nodes". */
export function checkHeap(bytes: number, what: string): void {
  if (bytes <= LITTLE || bytes <= host.heapLimit()) return;
  const needed = Math.ceil(bytes / MIB);
  const limit = Math.ceil(host.heapLimit() / MIB);
  throw new LimitError(
    `${what} need about ${needed} MiB of heap, and Node allows ${limit}: set NODE_OPTIONS=--max-old-space-size=${2 * needed}`,
  );
}

export function checkNodeCount(count: number): void {
  checkLimit(count, MAX_NODES, "the number of its nodes");
  checkHeap(count * HEAP_PER_NODE, `its ${count} nodes`);
}
