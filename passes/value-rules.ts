/** The rules that reason about values, in the lists that the pipelines use. */
import type { Rule } from "../src/rewrite/rule.ts";
import {
  absorbNegation,
  absorbReciprocal,
  cancelNegations,
  mergeIntegerConstants,
  swapWhere,
} from "./clean/arithmetic.ts";
import { mergeCasts, resolveCastLike, skipCast, skipRequantise } from "./clean/casts.ts";
import { mergeClamps } from "./clean/clamps.ts";
import { gatherRows } from "./clean/lookups.ts";
import { skipDecided, skipDropout, skipNeutral, skipZeroAddend } from "./clean/neutral.ts";
import { deferBroadcast } from "./clean/repeats.ts";
import { shareSigns } from "./clean/signs.ts";
import { stackOperands } from "./clean/stacks.ts";
import { foldPad } from "./fold/pads.ts";
import { foldAffineDown, foldAffineUp, moveFactor } from "./fold/scales.ts";
import { sumBranches } from "./fold/sums.ts";
import { ACTIVATION_FUSIONS } from "./fuse/activations.ts";
import { packHeads, shareHeads } from "./fuse/attention.ts";
import { NORMALISATION_FUSIONS } from "./fuse/normalisations.ts";
import { fuseGemm, mergeSiblings } from "./fuse/products.ts";
import { fuseSoftmax, fuseVectorNorm } from "./fuse/reductions.ts";

export const SIMPLIFY_RULES: readonly Rule[] = [
  skipNeutral,
  skipZeroAddend,
  skipDecided,
  skipDropout,
  skipCast,
  mergeCasts,
  resolveCastLike,
  skipRequantise,
  cancelNegations,
  swapWhere,
  absorbNegation,
  absorbReciprocal,
  mergeIntegerConstants,
  mergeClamps,
  deferBroadcast,
  shareSigns,
  stackOperands,
  gatherRows,
];

export const FUSE_RULES: readonly Rule[] = [
  ...ACTIVATION_FUSIONS,
  ...NORMALISATION_FUSIONS,
  fuseSoftmax,
  fuseVectorNorm,
  shareHeads,
  packHeads,
];

/** These come after the fusions, whose constants they would move. */
export const WEIGHT_RULES: readonly Rule[] = [foldAffineUp, foldAffineDown, moveFactor, foldPad, sumBranches, fuseGemm];

/** These come last, as a merged layer is harder to fold into. */
export const SIBLING_RULES: readonly Rule[] = [mergeSiblings];
