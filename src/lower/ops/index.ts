/** The lowering of each op that has one of its own. An op that is defined by a formula, a view or a reshape needs none. */
import type { Node } from "../../graph/node.ts";
import { opName } from "../../graph/op.ts";
import { isWide } from "../fuse/groups.ts";
import type { LateLowering, Lowering } from "../lowering.ts";
import { nonMaxSuppression, roiAlign } from "./detection.ts";
import { DIVISIONS } from "./division.ts";
import { inStages } from "./elementwise.ts";
import { INDEXING } from "./indexing.ts";
import { asView, MOVES } from "./layout.ts";
import { FEATURES } from "./ml/features.ts";
import { PREDICTORS } from "./ml/predictors.ts";
import { reshapeByOperand, sliceByOperands, withOperands } from "./operands.ts";
import { PRODUCTS } from "./product/matmul.ts";
import { QUANTISED } from "./product/quantised.ts";
import { QUANTISERS } from "./quantise.ts";
import { RANDOM } from "./random.ts";
import { RECURRENT } from "./recurrent.ts";
import { NORMALISATIONS, REDUCTIONS } from "./reduce/reductions.ts";
import { SCANS } from "./reduce/scans.ts";
import { GRIDS } from "./resample/grids.ts";
import { lateResize, RESIZES } from "./resample/resize.ts";
import { SELECTIONS } from "./selections.ts";
import { lateRange, PATTERNS } from "./source.ts";
import { TRANSPOSED } from "./window/transposed.ts";
import { MAX_POOLS, WINDOW_SUMS } from "./window/windows.ts";

/** These give a `Producer`. */
const PRODUCERS = { ...PRODUCTS, ...WINDOW_SUMS, ...QUANTISED, ...TRANSPOSED, ...NORMALISATIONS };

/** The calls of these fail on an index or a length that is out of range. */
const CHECKING = { ...INDEXING, ...RECURRENT, RoiAlign: roiAlign };

const OTHERS = {
  ...MOVES,
  ...RANDOM,
  ...DIVISIONS,
  ...PATTERNS,
  ...RESIZES,
  ...GRIDS,
  ...SCANS,
  ...REDUCTIONS,
  ...MAX_POOLS,
  ...QUANTISERS,
  ...FEATURES,
  ...PREDICTORS,
};

const LOWERINGS = new Map(Object.entries({ ...PRODUCERS, ...CHECKING, ...OTHERS }));

export const takesEpilogue = ({ op }: Node): boolean => Object.hasOwn(PRODUCERS, opName(op));

export const checksItsData = ({ op }: Node): boolean => Object.hasOwn(CHECKING, opName(op));

export const loweringOf = (node: Node): Lowering =>
  LOWERINGS.get(opName(node.op)) ?? (isWide(node) ? inStages : asView);

/** The ops whose usual lowering serves once their operands have been read. */
const BY_OPERANDS = ["ConstantOfShape", "Expand", "OneHot", "Pad", "Split", "Tile", "TopK"];

const LATE_LOWERINGS = new Map<string, LateLowering>([
  ...BY_OPERANDS.map((name) => [name, withOperands(LOWERINGS.get(name) ?? asView)] as const),
  ...Object.entries({
    Reshape: reshapeByOperand,
    Slice: sliceByOperands,
    Range: lateRange,
    Resize: lateResize,
    Upsample: lateResize,
    NonMaxSuppression: nonMaxSuppression,
    ...SELECTIONS,
  }),
]);

/** The lowering for a node whose output sizes only a run can tell, if it has one. */
export const lateLoweringOf = ({ op }: Node): LateLowering | undefined => LATE_LOWERINGS.get(opName(op));
