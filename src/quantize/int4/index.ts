/** `--to int4`: the weights of products and embeddings take 4 bits, with a scale and a zero point for each block. */
import { InputError, present } from "../../errors.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import { isOp } from "../../graph/op.ts";
import type { Calibration, Form, Layer } from "../form.ts";
import { readNode } from "../weights.ts";
import { Moments, weightingOf } from "./moments.ts";
import { BLOCK_SIZES, blockingOf, type Rounded, roundMatrix, type ScaleType } from "./rounding.ts";
import { packedBytes, selectMatrices } from "./select.ts";
import { MICROSOFT, type Packing, type Spelling, STANDARD } from "./spellings.ts";
import type { Group } from "./tied.ts";
import { isProduct, type Use } from "./uses.ts";
import { type Replacement, writeModel } from "./write.ts";

export interface Int4Options {
  /** How many weights along the summed axis share a scale: 16, 32 (the default), 64, 128 or 256. */
  readonly blockSize?: number;
  /** Writes DequantizeLinear of opset 21, in place of onnxruntime's MatMulNBits and GatherBlockQuantized. */
  readonly standardOps?: boolean;
}

const DEFAULT_BLOCK_SIZE = 32;

/** The least that a channel counts for, as a share of the mean. A lookup needs all its channels alike, so it has more. */
const FLOORS = { product: 0.01, tied: 0.3 };

/** A Gemm may read its input transposed, so that the channels lie along the other axis. */
interface InputMoments {
  plain?: Moments;
  transposed?: Moments;
}

/** The moments of each product's input. Products of the same input share them. */
async function measureInputs(model: Model, products: readonly Use[], calibration: Calibration) {
  const byUse = new Map<Use, Moments>();
  if (!calibration.hasGivenInputs || products.length === 0) return byUse;
  const watched = new Map<Model, Map<OutletId, InputMoments>>();
  for (const use of products) {
    const { graph, node, matrix } = use;
    const ofGraph = watched.get(graph) ?? new Map<OutletId, InputMoments>();
    const ofInput = ofGraph.get(node.input()) ?? {};
    watched.set(graph, ofGraph.set(node.input(), ofInput));
    const way = isOp(node.op, "Gemm") && readNode(use)?.flag("transA") ? "transposed" : "plain";
    ofInput[way] ??= new Moments(matrix.depth);
    byUse.set(use, ofInput[way]);
  }
  await calibration.watch(
    model,
    (graph, outlet) => watched.get(graph)?.has(outlet) ?? false,
    (graph, outlet, value) => {
      const { plain, transposed } = present(watched.get(graph)?.get(outlet));
      plain?.add(value);
      transposed?.add(value.transpose([1, 0]));
    },
  );
  return byUse;
}

/** The rounded matrix is kept once it has been computed: the search is slow, and the result a sixth of the weight. */
function packingOf(
  { matrix, ratios }: Group,
  spelling: Spelling,
  blockSize: number,
  moments: ReadonlyMap<Use, Moments>,
): Packing {
  const uses = [...ratios.keys()];
  const { depth, width } = matrix;
  const dtype = uses[0].dtype as ScaleType;
  const isLookedUp = !uses.every(isProduct);
  const blocking = spelling.blocking(blockingOf(depth, blockSize), isLookedUp);
  const inputs = [...new Set(uses.flatMap((use) => moments.get(use) ?? []))];
  const floor = isLookedUp ? FLOORS.tied : FLOORS.product;
  let kept: Rounded | undefined;
  const rounded = () => (kept ??= roundMatrix(matrix, blocking, dtype, weightingOf(depth, inputs, floor)));
  return { ...blocking, depth, width, dtype, isMultiplied: uses.some(isProduct), rounded };
}

/** The lookups of a matrix that products read are no layers of their own: alone they would save nothing. */
function layersOf({ ratios }: Group, blockSize: number): Map<Use, Layer> {
  const uses = [...ratios.keys()];
  const leaders = uses.some(isProduct) ? uses.filter(isProduct) : uses;
  const sources = new Map(uses.map(({ source, matrix }) => [source, matrix.weight.byteLength]));
  const saved = [...sources.values()].reduce((sum, bytes) => sum + bytes) - packedBytes(uses[0], blockSize);
  const savedBytes = Math.round(saved / leaders.length);
  return new Map(leaders.map((use) => [use, { graph: use.graph, node: use.node, savedBytes }]));
}

function noteOnTie({ ratios }: Group): string[] {
  const uses = [...ratios.keys()];
  const product = uses.find(isProduct);
  const lookup = uses.find((use) => !isProduct(use));
  return lookup && product ? [`${lookup.node} and ${product.node} share one table, which is stored once`] : [];
}

export const int4: Form<Int4Options> = {
  needsSamples: false,

  opsetFor(_model, { blockSize = DEFAULT_BLOCK_SIZE, standardOps }) {
    if (!BLOCK_SIZES.includes(blockSize)) {
      throw new InputError(`the block size is ${blockSize}, but must be one of ${BLOCK_SIZES.join(", ")}`);
    }
    // DequantizeLinear has blocks from opset 21. The Add of a Gemm's bias broadcasts by itself from opset 7.
    return standardOps ? 21 : 7;
  },

  async measure(model, isChosen, calibration, { blockSize = DEFAULT_BLOCK_SIZE, standardOps }) {
    const { groups, order, notes } = selectMatrices(model, isChosen, blockSize);
    const products = groups.flatMap(({ ratios }) => [...ratios.keys()].filter(isProduct));
    const moments = await measureInputs(model, products, calibration);
    const spelling = standardOps ? STANDARD : MICROSOFT;
    const packings = groups.map((group) => packingOf(group, spelling, blockSize, moments));
    const layers = new Map(groups.flatMap((group) => [...layersOf(group, blockSize)]));

    return {
      layers: order.flatMap((use) => layers.get(use) ?? []),
      notes: [...notes, ...groups.flatMap(noteOnTie)],
      write(chosen) {
        const lowered = new Set([...layers].flatMap(([use, layer]) => (chosen.has(layer) ? [use] : [])));
        const replacements = groups.flatMap(({ ratios }, index): Replacement[] => {
          // The lookups that are no layers go with the products, once none of those needs the floats.
          const isWhole = [...ratios.keys()].every((use) => lowered.has(use) || !layers.has(use));
          const taken = [...ratios].filter(([use]) => isWhole || lowered.has(use));
          return taken.length > 0 ? [{ packing: packings[index], ratios: new Map(taken) }] : [];
        });
        return writeModel(model, replacements, spelling);
      },
    };
  },
};
