/** Arranges a segment's transfers so that the GPU is waited for as rarely as the host calls allow. */
import { accessesOf, kernelAccesses, type Location } from "../../plan/accesses.ts";
import { newView } from "../../plan/buffers.ts";
import type { HostCall, KernelCall, Transfer, ValueId } from "../../plan/plan.ts";
import { fillsBuffer, storageOf } from "./target.ts";

type Call = KernelCall | HostCall;

/**
 * An upload, and a download that is `kept` on the GPU, move a whole buffer that holds the tensor as its caller does. Where
 * the view is anything else, such as a part of a Concat, a kernel copies between the two.
 */
export function withWholeTransfers(calls: readonly Call[], kept: ReadonlySet<ValueId>): Call[] {
  return calls.flatMap((call): Call[] => {
    if (!(call.kind === "upload" || (call.kind === "download" && kept.has(call.value))) || call.cache) return [call];
    const { dtype, shape, buffer } = call.view;
    const role = call.kind === "upload" ? "input" : "output";
    const view = newView(dtype, shape, { role, storage: storageOf(dtype, role) });
    if (fillsBuffer(call.view) && buffer.storage === view.buffer.storage) return [call];
    const transfer = { ...call, view };
    return call.kind === "upload"
      ? [transfer, { kind: "copy", input: view, output: call.view, nodes: [] }]
      : [{ kind: "copy", input: call.view, output: view, nodes: [] }, transfer];
  });
}

/** Holds downloads back until one of them is needed, or its buffer is written again. Those in a row are one read-back. */
export function withDownloadsTogether(calls: readonly Call[]): Call[] {
  const ordered: Call[] = [];
  const held: Transfer[] = [];
  const awaited = new Set<Location>();
  for (const call of calls) {
    if (call.kind === "download") {
      held.push(call);
      awaited.add(call.value).add(call.view.buffer);
      continue;
    }
    const { reads, writes } = accessesOf(call, kernelAccesses);
    const values = reads.filter((location) => typeof location === "number");
    if ([...values, ...writes].some((location) => awaited.has(location))) {
      for (const download of held.splice(0)) ordered.push(download);
      awaited.clear();
    }
    ordered.push(call);
  }
  return [...ordered, ...held];
}
