import { Analysis } from "../../src/analysis/index.ts";
import { CheckedPremises } from "../../src/analysis/premises.ts";
import type { Model } from "../../src/graph/model.ts";
import { NEWEST_OPSET } from "../../src/ops/spell.ts";
import { isDequantiser } from "../../src/ops/traits.ts";
import { Driver, type PatchListener } from "../../src/rewrite/driver.ts";
import type { Pass, Rule } from "../../src/rewrite/rule.ts";
import { removeDead } from "../clean/dead.ts";
import { mergeEqual } from "../clean/equal.ts";
import { removeIdentity } from "../clean/identities.ts";
import { pruneLoop } from "../control/loops.ts";
import { SEQUENCE_RULES } from "../control/sequences.ts";
import { unrollLoops } from "../control/unroll.ts";
import { foldConstants } from "../fold/constants.ts";
import { NORMALISATION_FUSIONS } from "../fuse/normalisations.ts";
import { fuseSoftmax } from "../fuse/reductions.ts";
import { mergeReshapes, skipReshape } from "../layout/reshapes.ts";
import { mergeTransposes, skipTranspose } from "../layout/transposes.ts";
import { accumulatorRules } from "./accumulators.ts";
import { appendToCaches } from "./append.ts";
import { expandCompositions } from "./expand.ts";
import { readSizeOffInput } from "./input-sizes.ts";
import { hoistFromHostLoops } from "./invariants.ts";
import { numberLabels } from "./labels.ts";
import { withProvenance } from "./provenance.ts";
import { QUANTISED_RULES } from "./quantised.ts";
import { dequantiseForEachReader, QUANTISER_RULES } from "./quantisers.ts";
import { rotateHalf } from "./rotary.ts";
import { gatherSqueezedSlice } from "./squeezed-slices.ts";
import { gatherSlicesByTurn } from "./turn-slices.ts";

/** The copies of a body fold and fuse with what is around them, which is worth this many more nodes. */
const UNROLLED_NODES = 256;

const MERGES = [readSizeOffInput, mergeEqual, skipReshape, mergeReshapes, skipTranspose, mergeTransposes];
const CONTROL = [unrollLoops({ growth: UNROLLED_NODES }), ...SEQUENCE_RULES, gatherSqueezedSlice];

/**
 * Few rules are needed here. Layout ops become strides, shape programs are read off the facts, scales and biases
 * become epilogues, and large work on weights is done by kernels at load.
 */
const runtimePasses = (premises: CheckedPremises, speculative: readonly Rule[]): Pass[] =>
  [
    { name: "quantisers", rules: QUANTISER_RULES },
    { name: "quantised", rules: QUANTISED_RULES },
    {
      name: "clean",
      rules: [removeDead, removeIdentity, ...speculative, expandCompositions, foldConstants({ keepViews: true })],
    },
    { name: "merge", rules: [...MERGES, ...NORMALISATION_FUSIONS, fuseSoftmax, rotateHalf, numberLabels, ...CONTROL] },
    {
      name: "loops",
      rules: [pruneLoop, gatherSlicesByTurn(premises), ...accumulatorRules(premises), hoistFromHostLoops(premises)],
    },
  ].map(withProvenance);

/** This follows the other passes, which would merge each reader's own dequantiser with its twins. */
const OWN_DEQUANTISERS = withProvenance({ name: "dequantisers", rules: [dequantiseForEachReader] });

/** A run knows its inputs, so it needs no inference backwards. */
const analysisOf = (model: Model, premises: CheckedPremises) =>
  new Analysis(model.functions, { premises, triesCases: false });

/** Returns the premises, which hold what a run must check before it relies on the facts. */
export function analyseForRunning(model: Model, premises = new CheckedPremises()): CheckedPremises {
  analysisOf(model, premises).run(model);
  return premises;
}

/**
 * Rewrites an analysed model in place for running. New nodes are in the newest opset, so the result is not for saving.
 * Bodies stay as they are: each is rewritten when it is compiled, after its requirements have been taken.
 */
export function rewriteForRunning(
  model: Model,
  premises = new CheckedPremises(),
  keepsCaches = false,
  onPatch?: PatchListener,
): void {
  const passes = runtimePasses(premises, keepsCaches && premises.mayAssume ? [appendToCaches(premises)] : []);
  model.opsets.set("", NEWEST_OPSET).set("com.microsoft", 1);
  const driver = new Driver(model, analysisOf(model, premises), undefined, onPatch);
  driver.toFixedPoint(passes, { entersBodies: false });
  if (model.nodes.some(({ op }) => isDequantiser(op))) driver.toFixedPoint([OWN_DEQUANTISERS], { entersBodies: false });
  analyseForRunning(model.compact(), premises);
}
