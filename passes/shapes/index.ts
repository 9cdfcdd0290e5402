import type { Rule } from "../../src/rewrite/rule.ts";
import { narrowFill, omitZeroState, reshapeFill } from "./fills.ts";
import { constantExpand, constantReshape, constantSliceBounds } from "./operands.ts";
import { shiftRange, sliceTable } from "./positions.ts";

export { shareSizes } from "./share.ts";

/** The rules that take computed sizes away from one reader. `shareSizes` shortens what is left. */
export const SHAPE_RULES: readonly Rule[] = [
  constantReshape,
  constantExpand,
  constantSliceBounds,
  omitZeroState,
  narrowFill,
  reshapeFill,
  shiftRange,
  sliceTable,
];
