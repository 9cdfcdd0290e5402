/** Finds the nodes whose weights can be stored as bytes. Axes of activations are counted from the end: -1 is the last. */
import { countWeights } from "../../../passes/census.ts";
import { channelCount, type Filter } from "../../../passes/fold/filters.ts";
import { MAX_SCALE } from "../../../passes/runtime/quantisers.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Node, Outlet } from "../../graph/node.ts";
import { isOp } from "../../graph/op.ts";
import type { Weight } from "../../tensor/weight.ts";
import { behindTransposes, isLookup } from "../constants.ts";
import type { Layer, Site } from "../form.ts";
import { type Located, Scopes } from "../scopes.ts";
import { sitesOf } from "../sites.ts";
import { filterOf, largestPerChannel, outputAxisOf, readNode, scalesFor } from "../weights.ts";

/** A constant with a scale for each entry of an axis, or with one for all. Layers that read it alike share one. */
export interface StoredWeight {
  readonly weight: Weight;
  readonly axis?: number;
  readonly origin: Located;
}

/** A constant with a value for each output channel, and the inlet that adds it to a product. */
export interface Bias {
  readonly node: Node;
  readonly slot: number;
  readonly weight: Weight;
}

/** What an integer kernel can compute: a convolution, or a product of input 0 and a constant matrix. */
export interface Product {
  readonly filter: Filter;
  /** The axis of the channels, in the input and in the output. */
  readonly axis: number;
  readonly bias?: Bias;
}

export interface StaticLayer extends Layer {
  /** The input that reads the weight. */
  readonly slot: number;
  readonly stored: StoredWeight;
  /** The node reads the stored matrix through a Transpose, as the last product of a language model often does. */
  readonly isTransposed: boolean;
  /** Absent where bytes only save space: in a table, an addend, or a MatMul's weight that comes first or has batch axes. */
  readonly product?: Product;
}

export type ProductLayer = StaticLayer & { readonly product: Product };

export const isProduct = (layer: StaticLayer): layer is ProductLayer => layer.product !== undefined;

/** The terms in each sum of a product. */
export const termsOf = ({ filter }: Product): number => filter.weight.size / channelCount(filter, "output");

/** Below these sizes, the scales and the nodes that a weight needs outweigh what it saves, if no kernel gains from it. */
const MIN_ELEMENTS = 512;
const MIN_ELEMENTS_PER_SCALE = 8;

/** The node that alone reads a value. */
export function soleReader(graph: Model, outlet: OutletId): Node | undefined {
  const [first, second] = graph.outlet(outlet).successors;
  return first && !second && !first.captured && !graph.isOutput(outlet) ? graph.node(first.node) : undefined;
}

function biasOf(site: Site, filter: Filter): Bias | undefined {
  const { graph } = site;
  const isMatMul = isOp(site.node.op, "MatMul");
  const node = isMatMul ? soleReader(graph, site.node.output()) : site.node;
  if (!node || (isMatMul && !isOp(node.op, "Add"))) return undefined;
  if (isOp(node.op, "Gemm") && ["alpha", "beta"].some((factor) => readNode(site)?.float(factor) !== 1))
    return undefined;
  const slot = isMatMul ? 1 - node.inputs.indexOf(site.node.output()) : 2;
  const source = node.inputs[slot];
  const weight = source && graph.fact(source).constant;
  // The groups of a ConvTranspose share their scales, so its bias could not have the scales of its weights.
  const channels = filter.weight.shape[outputAxisOf(filter)];
  return weight?.size === channels && weight.shape.at(-1) === channels ? { node, slot, weight } : undefined;
}

type Use = Pick<StaticLayer, "slot" | "isTransposed" | "product"> & StoredWeight;

function productUse(site: Site, scopes: Scopes): Use | undefined {
  const { graph, node } = site;
  if (!isOp(node.op, "Conv", "ConvTranspose", "Gemm", "MatMul") || graph.fact(node.input()).constant) return undefined;
  const read = scopes.originOf(graph, node.input(1));
  const { origin, isTransposed } = behindTransposes(scopes, graph, node.input(1));
  const matrix = isTransposed && isOp(node.op, "MatMul") ? origin.graph.fact(origin.outlet).constant : undefined;
  const filter: Filter | undefined = matrix?.size ? { weight: matrix, groups: 1, rows: "output" } : filterOf(site);
  if (!filter) return undefined;
  const { weight } = filter;
  const use = { slot: 1, isTransposed: !!matrix, weight, axis: outputAxisOf(filter), origin: matrix ? origin : read };
  if (isOp(node.op, "Gemm") && readNode(site)?.flag("transA")) return use;
  return { ...use, product: { filter, axis: 1 - weight.shape.length, bias: biasOf(site, filter) } };
}

/** A table of embeddings gets a scale for each row, and the constant of another MatMul one for each result it makes. */
function otherUse(site: Site, scopes: Scopes): Use | undefined {
  const { graph, node } = site;
  const op = isOp(node.op, "Gather", "MatMul") ? readNode(site) : undefined;
  const slot = node.inputs.findIndex((source) => source && graph.fact(source).constant);
  const weight = op && slot >= 0 ? graph.fact(node.input(slot)).constant : undefined;
  if (!op || !weight || weight.shape.length < 2) return undefined;
  const isTable = isOp(node.op, "Gather");
  if (isTable && (slot !== 0 || !isLookup(site))) return undefined;
  const axis = isTable ? 0 : weight.shape.length - 2 + slot;
  if (weight.size < Math.max(MIN_ELEMENTS, MIN_ELEMENTS_PER_SCALE * weight.shape[axis])) return undefined;
  return { slot, isTransposed: false, weight, axis, origin: scopes.originOf(graph, node.input(slot)) };
}

/** An addend is stored as bytes if it has this share of the model's weights, and this few of its values round to 0. */
const MIN_ADDEND_SHARE = 1 / 128;
const MAX_LOST_SHARE = 0.05;

/** A large constant that is added, such as an embedding of positions. A mask with small values beside it is none. */
function addendUse({ graph, node }: Site, scopes: Scopes, weightBytes: number): Use | undefined {
  const slot = isOp(node.op, "Add") ? node.sources().findIndex((source) => graph.fact(source).constant) : -1;
  const weight = slot < 0 ? undefined : graph.fact(node.input(slot)).constant;
  if (weight?.dtype !== "float32" || weight.size < MIN_ELEMENTS || weight.shape.includes(weight.size)) return undefined;
  if (weight.byteLength < MIN_ADDEND_SHARE * weightBytes) return undefined;
  const [scale] = scalesFor(largestPerChannel(weight, undefined));
  let others = 0;
  let lost = 0;
  for (const value of weight.tensor().numbers()) {
    if (value !== 0) others++;
    if (value !== 0 && Math.abs(value) < scale / 2) lost++;
  }
  if (!(scale <= MAX_SCALE) || lost > MAX_LOST_SHARE * others) return undefined;
  return { slot, isTransposed: false, weight, origin: scopes.originOf(graph, node.input(slot)) };
}

/** The layers with weights of any type, in the order in which they run. */
export function layersOf(model: Model, isChosen: (site: Site) => boolean): StaticLayer[] {
  const scopes = new Scopes(model);
  const weightBytes = countWeights(model).bytes;
  const storedAt = new Map<Outlet, Map<number | undefined, StoredWeight>>();
  return sitesOf(model).flatMap((site) => {
    const use = isChosen(site)
      ? (productUse(site, scopes) ?? otherUse(site, scopes) ?? addendUse(site, scopes, weightBytes))
      : undefined;
    if (!use) return [];
    const { weight, axis, origin, slot, isTransposed, product } = use;
    const outlet = origin.graph.outlet(origin.outlet);
    const byAxis = storedAt.get(outlet) ?? new Map<number | undefined, StoredWeight>();
    const stored = byAxis.get(axis) ?? { weight, axis, origin };
    storedAt.set(outlet, byAxis.set(axis, stored));
    return [{ ...site, slot, isTransposed, product, stored, savedBytes: weight.byteLength - weight.size }];
  });
}
