/** Arranges a segment's transfers so that the GPU is waited for as rarely as the host calls allow. */
import { accessesOf, kernelAccesses, type Location } from "../../plan/accesses.ts";
import { newView } from "../../plan/buffers.ts";
import type { HostCall, KernelCall, Transfer } from "../../plan/plan.ts";
import { fillsBuffer, storageOf } from "./target.ts";

type Call = KernelCall | HostCall;

/** The host writes only whole buffers. An upload to a part of one, such as a Concat's, is followed by a copy. */
export function withWholeUploads(calls: readonly Call[]): Call[] {
  return calls.flatMap((call): Call[] => {
    if (call.kind !== "upload" || fillsBuffer(call.view)) return [call];
    const { dtype, shape } = call.view;
    const view = newView(dtype, shape, { role: "input", storage: storageOf(dtype, "input") });
    return [
      { ...call, view },
      { kind: "copy", input: view, output: call.view, nodes: [] },
    ];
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
