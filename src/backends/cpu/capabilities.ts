import type { Capabilities } from "../../plan/backend.ts";
import { channelsLastOrder } from "../../plan/buffers.ts";
import { range } from "../../tensor/shape.ts";
import { storageOf, type Target } from "./contract.ts";
import { readsPaddedInput } from "./generators/conv.ts";
import { suitsPlanes } from "./generators/planar-conv.ts";
import { supportsFormula } from "./loops/formula.ts";

/** Tells lowering which calls, formulas and layouts the CPU backend supports. */
export const cpuCapabilities = (target: Target): Capabilities => ({
  supportsCall: () => true,
  supportsFormula,
  storageOf,
  imageOrder: (rank, conv) => (conv && suitsPlanes(target, conv) ? range(rank) : channelsLastOrder(rank)),
  wantsMargins: (conv) => readsPaddedInput(target, conv),
  lanes: target.lanes,
});
