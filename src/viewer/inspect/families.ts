/** The kind of work that an op does, by which the page colours it. */
import type { Op } from "../../graph/op.ts";
import { attentions } from "../../ops/attention/attention.ts";
import { rotations } from "../../ops/attention/rotary.ts";
import type { Definition } from "../../ops/definition.ts";
import { activations } from "../../ops/elementwise/activations.ts";
import { gathers } from "../../ops/index/gathers.ts";
import { scatters } from "../../ops/index/scatters.ts";
import { selections } from "../../ops/index/selections.ts";
import { fusedAttentions } from "../../ops/microsoft/attention.ts";
import { blockQuantised } from "../../ops/microsoft/blocks.ts";
import { groupQueryAttentions } from "../../ops/microsoft/group-query.ts";
import { scaledProducts } from "../../ops/microsoft/integer-products.ts";
import { fusedNormalisations } from "../../ops/microsoft/normalisations.ts";
import { fusedRotations } from "../../ops/microsoft/rotary.ts";
import { batchNormalisation } from "../../ops/normalise/batch.ts";
import { composedNormalisations } from "../../ops/normalise/composed.ts";
import { standardisations } from "../../ops/normalise/standardise.ts";
import { einsums } from "../../ops/product/einsum.ts";
import { integerProducts } from "../../ops/product/integer.ts";
import { matrixProducts } from "../../ops/product/matmul.ts";
import { quantisation } from "../../ops/quantise/linear.ts";
import { recurrents } from "../../ops/recurrent/operators.ts";
import { softmaxes } from "../../ops/reduce/softmax.ts";
import { definitionOf } from "../../ops/registry.ts";
import { isElementwise, isReduction, onlyMoves } from "../../ops/traits.ts";
import { convolutions } from "../../ops/window/conv.ts";
import { pools } from "../../ops/window/pools.ts";

const MEMBERS: Record<string, readonly (readonly Definition[])[]> = {
  product: [matrixProducts, integerProducts, einsums, blockQuantised, scaledProducts],
  window: [convolutions],
  pool: [pools],
  attention: [attentions, rotations, fusedAttentions, groupQueryAttentions, fusedRotations],
  normalise: [standardisations, batchNormalisation, composedNormalisations, fusedNormalisations],
  activation: [activations, softmaxes],
  index: [gathers, scatters, selections],
  recurrent: [recurrents],
  quantise: [quantisation],
};

const FAMILY_OF = new Map(
  Object.entries(MEMBERS).flatMap(([family, lists]) => lists.flat().map((definition) => [definition, family] as const)),
);

export function familyOf(op: Op): string | undefined {
  const definition = definitionOf(op);
  if (!definition) return undefined;
  if (FAMILY_OF.has(definition)) return FAMILY_OF.get(definition);
  if (op.domain === "ai.onnx.ml") return "ml";
  if (definition.runs) return "control";
  if (isReduction(op)) return "reduce";
  if (onlyMoves(op)) return "layout";
  return isElementwise(op) ? "elementwise" : undefined;
}
