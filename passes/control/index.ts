import type { Rule } from "../../src/rewrite/rule.ts";
import { hoistCommonHeads, pruneIfOutputs, sinkCommonTails, swapBranches } from "./branches.ts";
import { inlineForcedIf } from "./decided.ts";
import { copyConstantResult, hoistInvariants, pruneLoop } from "./loops.ts";
import { SEQUENCE_RULES } from "./sequences.ts";
import { unrollLoops } from "./unroll.ts";

export { inlineDecidedIf } from "./decided.ts";

/** These compare and count the nodes of bodies, so they do best after the bodies are simplified. */
export const CONTROL_RULES: readonly Rule[] = [
  inlineForcedIf,
  swapBranches,
  pruneIfOutputs,
  hoistCommonHeads,
  sinkCommonTails,
  pruneLoop,
  hoistInvariants,
  copyConstantResult,
  unrollLoops(),
  ...SEQUENCE_RULES,
];
