/** The order in which the rules run. */
import type { Pass } from "../src/rewrite/rule.ts";
import { removeDead } from "./clean/dead.ts";
import { mergeEqual } from "./clean/equal.ts";
import { removeIdentity } from "./clean/identities.ts";
import { spellPlainly } from "./clean/spellings.ts";
import { inlineFunctions } from "./control/functions.ts";
import { CONTROL_RULES, inlineDecidedIf } from "./control/index.ts";
import { type FoldPolicy, foldConstants } from "./fold/constants.ts";
import { LAYOUT_RULES, REARRANGING_RULES } from "./layout/index.ts";
import { SHAPE_RULES, shareSizes } from "./shapes/index.ts";
import { FUSE_RULES, SIBLING_RULES, SIMPLIFY_RULES, WEIGHT_RULES } from "./value-rules.ts";

/** The passes that keep a model plain ONNX in its own opset. */
export const portablePasses = (folding?: FoldPolicy): Pass[] => [
  { name: "inline", rules: [inlineFunctions, inlineDecidedIf] },
  { name: "clean", rules: [removeDead, removeIdentity] },
  { name: "shapes", rules: SHAPE_RULES },
  { name: "sizes", rules: [shareSizes] },
  { name: "layout", rules: LAYOUT_RULES },
  // Folding comes first: once equal constants are one, it has several readers, and folding any would copy it.
  { name: "fold", rules: [foldConstants(folding)] },
  { name: "simplify", rules: SIMPLIFY_RULES },
  { name: "fuse", rules: FUSE_RULES },
  { name: "weights", rules: WEIGHT_RULES },
  { name: "siblings", rules: SIBLING_RULES },
  { name: "merge", rules: [mergeEqual] },
  { name: "rearrange", rules: REARRANGING_RULES },
  { name: "control", rules: CONTROL_RULES },
  { name: "spelling", rules: [spellPlainly] },
];

/** What `optimize` runs. */
export const PORTABLE_PASSES: readonly Pass[] = portablePasses();
