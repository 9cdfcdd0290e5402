/** A graph that outgrows the JavaScript heap would end the process, so it is refused before it is built. */
import { host } from "#host";
import { HEAP_PER_NODE, LimitError } from "../limits.ts";

/** Asking for the heap's size costs start-up time, and any heap holds this many. */
const FEW_NODES = 10_000;

export function checkHeap(nodes: number): void {
  if (nodes <= FEW_NODES) return;
  const [needed, limit] = [nodes * HEAP_PER_NODE, host.heapLimit()].map((bytes) => Math.ceil(bytes / 2 ** 20));
  if (needed <= limit) return;
  throw new LimitError(
    `its ${nodes} nodes need about ${needed} MiB of heap, and Node allows ${limit}: set NODE_OPTIONS=--max-old-space-size=${2 * needed}`,
  );
}
