import type { Capabilities } from "../../plan/backend.ts";
import { channelsLastOrder } from "../../plan/buffers.ts";
import { supportsFormula } from "./formulas/emit.ts";
import { hasKernel } from "./kernels/index.ts";
import { canRecord } from "./repeats.ts";
import { storageOf } from "./target.ts";

/** Tells lowering which calls, formulas and layouts the WebGPU backend supports. They are the same on every adapter. */
export const GPU_CAPABILITIES: Capabilities = {
  supportsCall: (kind, work) =>
    work?.kind === "repeat" ? canRecord(work) : kind === "repeat" || hasKernel(kind, work),
  supportsFormula,
  storageOf,
  imageOrder: channelsLastOrder,
  wantsMargins: () => false,
  keepsCaches: true,
  movesCachesByWords: true,
  lanes: 4,
};
