import { attentions } from "./attention/attention.ts";
import { flexAttentions } from "./attention/flex.ts";
import { rotations } from "./attention/rotary.ts";
import { statefulLayers } from "./attention/stateful.ts";
import { conditionals } from "./control/if.ts";
import { loops } from "./control/loop.ts";
import { scans } from "./control/scan.ts";
import type { Definition } from "./definition.ts";
import { regionPools } from "./detect/regions.ts";
import { suppressions } from "./detect/suppression.ts";
import { activations } from "./elementwise/activations.ts";
import { arithmetic } from "./elementwise/arithmetic.ts";
import { casts } from "./elementwise/cast.ts";
import { experimentalOps } from "./experimental.ts";
import { gathers } from "./index/gathers.ts";
import { scatters } from "./index/scatters.ts";
import { selections } from "./index/selections.ts";
import { bitCasts } from "./layout/bitcast.ts";
import { joins } from "./layout/joins.ts";
import { pads } from "./layout/pad.ts";
import { reshapes } from "./layout/reshapes.ts";
import { shuffles } from "./layout/shuffles.ts";
import { slices } from "./layout/slices.ts";
import { views } from "./layout/views.ts";
import { losses } from "./loss/likelihood.ts";
import { fusedAttentions } from "./microsoft/attention.ts";
import { blockQuantised } from "./microsoft/blocks.ts";
import { codebookProducts } from "./microsoft/codebooks.ts";
import { crops } from "./microsoft/crop.ts";
import { mixtures } from "./microsoft/experts.ts";
import { fusedOps } from "./microsoft/fused.ts";
import { groupQueryAttentions } from "./microsoft/group-query.ts";
import { hashes } from "./microsoft/hash.ts";
import { scaledProducts } from "./microsoft/integer-products.ts";
import { quantisedRecurrents } from "./microsoft/lstm.ts";
import { fusedNormalisations } from "./microsoft/normalisations.ts";
import { numericOps } from "./microsoft/numeric.ts";
import { qlinearOps } from "./microsoft/qlinear.ts";
import { fusedRotations } from "./microsoft/rotary.ts";
import { hybridLayers } from "./microsoft/stateful.ts";
import { streamOps } from "./microsoft/streams.ts";
import { tokenizers } from "./microsoft/tokenizer.ts";
import { standardVariants } from "./microsoft/variants.ts";
import { encoders } from "./ml/encoders.ts";
import { featureOps } from "./ml/features.ts";
import { linearModels } from "./ml/linear.ts";
import { mapOps } from "./ml/maps.ts";
import { supportVectorMachines } from "./ml/svm.ts";
import { treeEnsembles } from "./ml/trees.ts";
import { batchNormalisation } from "./normalise/batch.ts";
import { composedNormalisations } from "./normalise/composed.ts";
import { standardisations } from "./normalise/standardise.ts";
import { determinants } from "./product/determinant.ts";
import { einsums } from "./product/einsum.ts";
import { integerProducts } from "./product/integer.ts";
import { matrixProducts } from "./product/matmul.ts";
import { quantisation } from "./quantise/linear.ts";
import { sampling } from "./random/sampling.ts";
import { recurrents } from "./recurrent/operators.ts";
import { cumulative } from "./reduce/cumulative.ts";
import { reductions } from "./reduce/reductions.ts";
import { softmaxes } from "./reduce/softmax.ts";
import { grids } from "./resample/grids.ts";
import { resizes } from "./resample/resize.ts";
import { lists } from "./sequence/lists.ts";
import { maps } from "./sequence/map.ts";
import { optionals } from "./sequence/optionals.ts";
import { pieces } from "./sequence/pieces.ts";
import { spectra } from "./signal/spectra.ts";
import { signalWeights } from "./signal/weights.ts";
import { constants } from "./source/constants.ts";
import { patterns } from "./source/patterns.ts";
import { ranges } from "./source/range.ts";
import { ngrams } from "./text/ngrams.ts";
import { strings } from "./text/strings.ts";
import { optimisers } from "./training/optimisers.ts";
import { convolutions } from "./window/conv.ts";
import { deformations } from "./window/deform.ts";
import { pools } from "./window/pools.ts";
import { windowScatters } from "./window/scatter.ts";

/** Every operator definition. */
export const FAMILIES: readonly (readonly Definition[])[] = [
  reductions,
  cumulative,
  softmaxes,
  standardisations,
  batchNormalisation,
  composedNormalisations,
  attentions,
  rotations,
  flexAttentions,
  statefulLayers,
  losses,
  optimisers,
  spectra,
  signalWeights,
  quantisation,
  sampling,
  arithmetic,
  activations,
  casts,
  reshapes,
  views,
  matrixProducts,
  convolutions,
  pools,
  constants,
  ranges,
  slices,
  joins,
  pads,
  gathers,
  integerProducts,
  determinants,
  einsums,
  deformations,
  windowScatters,
  resizes,
  grids,
  recurrents,
  fusedOps,
  fusedNormalisations,
  blockQuantised,
  scaledProducts,
  qlinearOps,
  fusedAttentions,
  groupQueryAttentions,
  quantisedRecurrents,
  fusedRotations,
  tokenizers,
  codebookProducts,
  mixtures,
  hybridLayers,
  streamOps,
  standardVariants,
  numericOps,
  hashes,
  crops,
  suppressions,
  regionPools,
  conditionals,
  loops,
  scans,
  lists,
  pieces,
  maps,
  optionals,
  linearModels,
  supportVectorMachines,
  treeEnsembles,
  featureOps,
  encoders,
  mapOps,
  strings,
  ngrams,
  scatters,
  selections,
  patterns,
  shuffles,
  bitCasts,
  experimentalOps,
];
