/** `--to int4`: the weights of products and embeddings take 4 bits, with a scale and a zero point for each block. */
import { InputError, present } from "../../errors.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { isOp } from "../../graph/op.ts";
import { byteLengthOf } from "../../tensor/dtype.ts";
import type { Calibration, Form, Layer, Site } from "../form.ts";
import { readNode } from "../weights.ts";
import { Moments, weightingOf } from "./moments.ts";
import { BLOCK_SIZES, blockingOf, type Rounded, roundMatrix, type ScaleType } from "./rounding.ts";
import { MICROSOFT, type Packing, type Spelling, STANDARD } from "./spellings.ts";
import { type Group, groupByMatrix } from "./tied.ts";
import { findUses, type Use } from "./uses.ts";
import { type Replacement, writeModel } from "./write.ts";

export interface Int4Options {
  /** How many weights along the summed axis share a scale: 16, 32 (the default), 64, 128 or 256. */
  readonly blockSize?: number;
  /** Writes DequantizeLinear of opset 21, in place of onnxruntime's MatMulNBits and GatherBlockQuantized. */
  readonly standardOps?: boolean;
}

const DEFAULT_BLOCK_SIZE = 32;

/** A rounded weight may be larger than the original, and must still be finite. */
const LARGEST_WEIGHTS = { float32: 2 ** 126, float16: 2 ** 14 };

/** The least that a channel counts for, as a share of the mean. A lookup needs all its channels alike, so it has more. */
const FLOORS = { product: 0.01, tied: 0.3 };

const isScaleType = (dtype: string): dtype is ScaleType => dtype in LARGEST_WEIGHTS;
const isProduct = ({ kind }: Use) => kind === "product";

function packedBytes({ matrix, dtype }: Use, blockSize: number): number {
  const { blocks, codeBytes, zeroBytes } = blockingOf(matrix.depth, blockSize);
  return matrix.width * (codeBytes + zeroBytes + byteLengthOf(dtype, blocks));
}

/** The groups that are worth rounding, with only the uses that are to read the result. `decline` hears of the others. */
function chooseGroups(
  model: Model,
  isChosen: (site: Site) => boolean,
  blockSize: number,
  decline: (site: Site, reason: string) => void,
): { groups: Group[]; order: readonly Use[] } {
  const { uses, others, readerCounts } = findUses(model);
  const unless = (use: Use, reason: string | false) => {
    if (reason) decline(use, reason);
    return !reason;
  };
  for (const site of others.filter(isChosen)) decline(site, "the weight is not a matrix on the right of the product");
  const fitting = uses
    .filter(isChosen)
    .filter((use) => unless(use, !isScaleType(use.dtype) && `int4 is for float32 and float16, not ${use.dtype}`))
    .filter((use) => {
      const saves = packedBytes(use, blockSize) < use.matrix.weight.byteLength;
      return unless(use, !saves && "the weight is too narrow for blocks to make it smaller");
    });
  const counts = new Map<Node, number>();
  for (const { source } of fitting) counts.set(source, (counts.get(source) ?? 0) + 1);
  const useful = fitting.filter((use) => {
    const staysAnyway = !isProduct(use) && counts.get(use.source) !== readerCounts.get(use.source);
    return unless(use, staysAnyway && "another node reads the table as floats, so nothing would be saved");
  });
  const groups = groupByMatrix(useful).filter(({ largest, ratios }) =>
    [...ratios.keys()]
      .map((use) =>
        unless(use, largest > LARGEST_WEIGHTS[use.dtype as ScaleType] && "a weight is infinite, or nearly so"),
      )
      .every(Boolean),
  );
  return { groups, order: uses };
}

/** The moments of each product's input. Products of the same input share them. */
async function measureInputs(model: Model, products: readonly Use[], calibration: Calibration) {
  const byUse = new Map<Use, Moments>();
  if (!calibration.hasGivenInputs || products.length === 0) return byUse;
  const watched = new Map<Model, Map<OutletId, { plain?: Moments; transposed?: Moments }>>();
  for (const use of products) {
    const { graph, node, matrix } = use;
    const ofGraph = watched.get(graph) ?? new Map<OutletId, { plain?: Moments; transposed?: Moments }>();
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

export const int4: Form<Int4Options> = {
  needsSamples: false,

  opsetFor(_model, { blockSize = DEFAULT_BLOCK_SIZE, standardOps }) {
    if (!BLOCK_SIZES.includes(blockSize)) {
      throw new InputError(`the block size is ${blockSize}, but must be one of ${BLOCK_SIZES.join(", ")}`);
    }
    // Add broadcasts by itself from opset 7.
    return standardOps ? 21 : 7;
  },

  async measure(model, isChosen, calibration, { blockSize = DEFAULT_BLOCK_SIZE, standardOps }) {
    const declined = new Map<string, Node[]>();
    const { groups, order } = chooseGroups(model, isChosen, blockSize, ({ node }, reason) => {
      if (!declined.get(reason)?.push(node)) declined.set(reason, [node]);
    });
    const products = groups.flatMap(({ ratios }) => [...ratios.keys()].filter(isProduct));
    const moments = await measureInputs(model, products, calibration);
    const spelling = standardOps ? STANDARD : MICROSOFT;
    const packings = groups.map((group) => packingOf(group, spelling, blockSize, moments));
    const layers = new Map(groups.flatMap((group) => [...layersOf(group, blockSize)]));

    const notes = [...declined].map(([reason, [first, ...more]]) => {
      const subject = more.length > 0 ? `${first} and ${more.length} more stay as they are` : `${first} stays as it is`;
      return `${subject}: ${reason}`;
    });
    for (const { ratios } of groups) {
      const uses = [...ratios.keys()];
      const follower = uses.find((use) => !layers.has(use));
      if (follower)
        notes.push(`${follower.node} and ${uses.find(isProduct)?.node} share one table, which is stored once`);
    }

    return {
      layers: order.flatMap((use) => layers.get(use) ?? []),
      notes,
      write(chosen) {
        const replacements = groups.flatMap(({ ratios }, index): Replacement[] => {
          const own = [...ratios.keys()].flatMap((use) => layers.get(use) ?? []);
          const isWhole = own.every((layer) => chosen.has(layer));
          const taken = [...ratios].filter(([use]) => isWhole || chosen.has(layers.get(use) as Layer));
          return taken.length > 0 ? [{ packing: packings[index], ratios: new Map(taken) }] : [];
        });
        return writeModel(model, replacements, spelling);
      },
    };
  },
};
