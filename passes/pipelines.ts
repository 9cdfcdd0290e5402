/** The order in which the rules run. */
import type { Pass } from "../src/rewrite/rule.ts";
import { mergeTransposes } from "./layout/transposes.ts";

/** What `optimize` runs. The result is plain ONNX in the model's own opset. */
export const PORTABLE_PASSES: readonly Pass[] = [{ name: "layout", rules: [mergeTransposes] }];
