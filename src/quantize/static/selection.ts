/** Decides which layers the form takes, and which of those compute in integers. */
import { MAX_SCALE } from "../../../passes/runtime/quantisers.ts";
import type { Model } from "../../graph/model.ts";
import type { Node, Outlet } from "../../graph/node.ts";
import { isOp } from "../../graph/op.ts";
import { isFloat } from "../../tensor/dtype.ts";
import type { Weight } from "../../tensor/weight.ts";
import { Exactness, WHY_EXACT } from "../exactness.ts";
import type { Site } from "../form.ts";
import { sitesOf } from "../sites.ts";
import { largestPerChannel } from "../weights.ts";
import type { Activation } from "./activations.ts";
import { layersOf, type ProductLayer, type StaticLayer } from "./layers.ts";

/** Collects, for each thing that the user should know, the nodes of which it is true. */
export class Notes {
  private readonly nodes = new Map<string, Node[]>();

  add({ node }: Site, what: string): void {
    const nodes = this.nodes.get(what) ?? [];
    this.nodes.set(what, nodes);
    nodes.push(node);
  }

  lines(): string[] {
    return Array.from(this.nodes, ([what, [first, ...others]]) =>
      others.length === 0 ? `${first}: ${what}` : `${first} and ${others.length} more: ${what}`,
    );
  }
}

const isModest = (weight: Weight) => largestPerChannel(weight, undefined)[0] <= MAX_SCALE;

/** Why a layer's weight cannot be stored as bytes. */
function objectionTo(layer: StaticLayer, exactness: Exactness): string | undefined {
  const { weight } = layer.stored;
  const bias = layer.product?.bias;
  if (weight.dtype !== "float32") return `the weights are ${weight.dtype}, and int8 is made from float32`;
  if (!isModest(weight) || (bias && !isModest(bias.weight))) return "a weight is huge or infinite";
  return exactness.isNeeded(layer, [weight]) ? WHY_EXACT : undefined;
}

/** The chosen nodes whose weights can become bytes. */
export function takenNodes(model: Model, isChosen: (site: Site) => boolean, notes: Notes): Set<Node> {
  for (const site of sitesOf(model)) {
    if (isOp(site.node.op, "LSTM", "GRU", "RNN") && isChosen(site)) {
      notes.add(site, "not quantised, as recurrent layers are for --to int8-dynamic");
    }
  }
  const exactness = new Exactness();
  const taken = new Set<Node>();
  for (const layer of layersOf(model, isChosen).filter(({ stored }) => isFloat(stored.weight.dtype))) {
    const objection = objectionTo(layer, exactness);
    if (objection) notes.add(layer, `not quantised, as ${objection}`);
    else taken.add(layer.node);
  }
  return taken;
}

/** Last convolutions that do no more than this share of the work stay in floats, so that the outputs are not rounded. */
const FLOAT_WORK = 1 / 32;

export function cheapLastConvolutions(
  layers: readonly ProductLayer[],
  activations: ReadonlyMap<Outlet, Activation>,
): Set<Node> {
  const workOf = ({ graph, node, product }: ProductLayer) =>
    (activations.get(graph.outlet(node.input()))?.statistics.count ?? 0) * product.filter.weight.size;
  const leadsToLayer = new Set<Node>();
  const products = new Set(layers.map(({ node }) => node));
  for (const graph of new Set(layers.map((layer) => layer.graph))) {
    for (const node of graph.order().toReversed()) {
      if (!products.has(node) && !leadsToLayer.has(node)) continue;
      for (const source of node.sources()) leadsToLayer.add(graph.node(source.node));
    }
  }
  let budget = FLOAT_WORK * layers.reduce((sum, layer) => sum + workOf(layer), 0);
  const last = layers.filter(({ node }) => isOp(node.op, "Conv") && !leadsToLayer.has(node));
  const cheap = new Set<Node>();
  for (const layer of last.sort((a, b) => workOf(a) - workOf(b))) {
    budget -= workOf(layer);
    if (budget >= 0) cheap.add(layer.node);
  }
  return cheap;
}
