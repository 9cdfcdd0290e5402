/** The layout rules. For each node they are tried in this order, the cheap and sure ones first. */
import type { Rule } from "../../src/rewrite/rule.ts";
import { broadcastImplicitly, gatherRepeats, skipExpand } from "./broadcasts.ts";
import { gatherParts, joinParts, mergeConcats, skipConcat, takeFromConcat } from "./concats.ts";
import { assignBlock, sliceGrid } from "./grids.ts";
import { swapOperands, transposeInEinsum, transposeInGemm } from "./products.ts";
import { absorbIntoKeepdims, flattenGlobalPool } from "./reductions.ts";
import { cancelReshapes, cancelTransposes } from "./regions.ts";
import { mergeReshapes, skipReshape } from "./reshapes.ts";
import { gatherSqueezedSlice, mergeSlices, reshapeIndices, skipCopy } from "./slices.ts";
import { reshapeBeforeSplit, splitSiblings } from "./splits.ts";
import { mergeTransposes, skipTranspose } from "./transposes.ts";
import { composeViews, fuseBlockShuffle, gatherShuffledAxis } from "./views.ts";

/** These look at a node and what makes its inputs. */
export const LAYOUT_RULES: readonly Rule[] = [
  ...[skipReshape, skipTranspose, skipConcat, skipExpand, skipCopy],
  ...[mergeReshapes, mergeTransposes, composeViews, broadcastImplicitly],
  ...[mergeSlices, mergeConcats, joinParts, takeFromConcat, absorbIntoKeepdims, reshapeIndices],
];

/** These weigh all the readers of a value, or hide a layout op in another op, so they suit a graph that is clean. */
export const REARRANGING_RULES: readonly Rule[] = [
  ...[sliceGrid, assignBlock, cancelTransposes, cancelReshapes, reshapeBeforeSplit, splitSiblings],
  ...[transposeInGemm, swapOperands, transposeInEinsum, flattenGlobalPool],
  ...[fuseBlockShuffle, gatherShuffledAxis, gatherRepeats, gatherParts, gatherSqueezedSlice],
];
