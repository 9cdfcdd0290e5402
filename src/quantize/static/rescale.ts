/** Rescales channels between layers where that lessens the noise of rounding. In floats, the model computes the same. */
import { times } from "../../../passes/fold/affine.ts";
import { type Side, scaleFilter } from "../../../passes/fold/filters.ts";
import { present } from "../../errors.ts";
import { InletId, type OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Node, Outlet } from "../../graph/node.ts";
import { makeOp } from "../../ops/spell.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Weight } from "../../tensor/weight.ts";
import { type ChannelGroup, groupOf, groupOfInput, groupOfResult } from "./channel-groups.ts";
import { chooseFactors, type Spread } from "./factors.ts";
import type { ProductLayer } from "./layers.ts";
import { resultOf } from "./placement.ts";

/** A tensor that will be rounded to bytes. */
export interface Rounded {
  readonly axis: number;
  readonly spread: Spread;
  /** Whether it is rounded as it is made, so that a Mul after it would come too late. */
  readonly isMadeInBytes: boolean;
}

/** A Mul costs a pass over its tensor in onnxruntime, so it must save this much noise, which a typical layer adds. */
const NOISE_PER_MUL = 2e-4;
/** The estimate is rough, so the noise must fall to this share. */
const MAX_NOISE_LEFT = 0.8;

interface Rescaling {
  readonly graph: Model;
  readonly group: ChannelGroup;
  readonly factors: readonly number[];
}

/** A vector that broadcasts along an axis. */
function vectorAlong(axis: number, values: readonly number[], leastRank = 0): Tensor {
  const ones = new Array<number>(Math.max(leastRank, -axis)).fill(1);
  return Tensor.from(values, ones.with(axis, values.length));
}

function multiply(graph: Model, x: OutletId, by: Tensor, readers: readonly InletId[]): void {
  const name = `${graph.outlet(x).name}_rescaled`;
  const op = makeOp("Mul", {}, graph.opsets.get(""));
  const product = graph.addNode(name, op, [x, graph.addConstant(`${name}_factors`, by)]).output();
  for (const inlet of readers) graph.addEdge(product, inlet);
}

const mulsOf = ({ members, entries, exits }: ChannelGroup) =>
  [...members.keys()].filter((member) => entries.has(member) || exits.has(member)).length;

/** The factors for a group. Undefined where it cannot be rescaled, or gains too little. */
function factorsOf(graph: Model, group: ChannelGroup, rounded: ReadonlyMap<Outlet, Rounded>): number[] | undefined {
  // A Mul ahead of a node that gives bytes would take it off its integer kernel.
  const givesBytes = ({ node }: InletId) =>
    rounded.get(graph.outlet(resultOf(graph, graph.node(node)).outlet))?.isMadeInBytes;
  const spreads = new Map<OutletId, Spread>();
  for (const [member, axis] of group.members) {
    const tensor = rounded.get(graph.outlet(member));
    if (!tensor) continue;
    const interruptsBytes = group.entries.has(member) || group.exits.get(member)?.some(givesBytes);
    if (tensor.isMadeInBytes && interruptsBytes) return undefined;
    if (tensor.axis === axis) spreads.set(member, tensor.spread);
  }
  if (spreads.size === 0 || !group.sinks.every(({ node }) => spreads.has(node.input()))) return undefined;
  const sinks = group.sinks.map(({ node, product }) => ({
    filter: product.filter,
    input: present(spreads.get(node.input())),
  }));
  const { factors, before, after } = chooseFactors([...spreads.values()], sinks);
  const isWorthwhile = after <= MAX_NOISE_LEFT * before && before - after > mulsOf(group) * NOISE_PER_MUL;
  return isWorthwhile ? Array.from(factors) : undefined;
}

/** No two of the groups have a tensor in common, so each can be applied on its own. */
function chooseRescalings(layers: readonly ProductLayer[], rounded: ReadonlyMap<Outlet, Rounded>): Rescaling[] {
  const products = new Map(layers.map((layer) => [layer.node, layer]));
  const chosen: Rescaling[] = [];
  const taken = new Set<Outlet>();
  const consider = (graph: Model, group: ChannelGroup | undefined) => {
    const outlets = Array.from(group?.members.keys() ?? [], (member) => graph.outlet(member));
    const factors = group && !outlets.some((outlet) => taken.has(outlet)) && factorsOf(graph, group, rounded);
    if (!factors) return;
    chosen.push({ graph, group, factors });
    for (const outlet of outlets) taken.add(outlet);
  };
  const isMadeInBytes = (outlet: Outlet) => rounded.get(outlet)?.isMadeInBytes ?? false;

  const grouped = new Set<Outlet>();
  for (const layer of new Map(layers.map((layer) => [layer.graph.outlet(layer.node.input()), layer])).values()) {
    const { graph } = layer;
    const x = graph.outlet(layer.node.input());
    const whole = grouped.has(x) ? undefined : groupOf(layer, products);
    for (const member of whole?.members.keys() ?? []) grouped.add(graph.outlet(member));
    // Where a Mul is needed in any case, the tensors on its two sides do better with factors of their own.
    const isFree = whole !== undefined && mulsOf(whole) === 0;
    consider(graph, isFree || isMadeInBytes(x) ? whole : groupOfInput(layer, products));
  }
  for (const layer of layers) if (isMadeInBytes(layer.node.outputs[0])) consider(layer.graph, groupOfResult(layer));
  return chosen;
}

/** Returns false, and changes nothing, if a filter cannot be scaled without loss. */
function apply({ graph, group, factors }: Rescaling): boolean {
  const inverses = factors.map((factor) => 1 / factor);
  const constantAt = ({ node, slot }: InletId) => present(graph.fact(graph.node(node).input(slot)).constant);
  const replace = (inlet: InletId, value: Tensor | Weight) => {
    const { name } = graph.outlet(graph.node(inlet.node).input(inlet.slot));
    graph.addEdge(graph.addConstant(`${name}_rescaled`, value), inlet);
  };

  const filters = new Map<Node, Weight>();
  const stage = ({ node, product }: ProductLayer, side: Side) => {
    const weight = filters.get(node) ?? constantAt(InletId.of(node.id, 1));
    const scaled = scaleFilter({ ...product.filter, weight }, side, side === "input" ? factors : inverses);
    if (scaled) filters.set(node, scaled);
    return scaled !== undefined;
  };
  if (!group.sources.every((layer) => stage(layer, "output"))) return false;
  if (!group.sinks.every((layer) => stage(layer, "input"))) return false;
  for (const [node, weight] of filters) replace(InletId.of(node.id, 1), weight);
  for (const { inlet, axis } of group.parameters) {
    const weight = constantAt(inlet);
    const values = Array.from(weight.tensor().numbers());
    replace(inlet, vectorAlong(axis, times(inverses, values), weight.shape.length));
  }
  for (const [member, axis] of group.members) {
    const exits = group.exits.get(member) ?? [];
    if (group.entries.has(member)) {
      const outside = new Set(exits.map(String));
      const inside = graph.outlet(member).successors.filter((inlet) => !outside.has(String(inlet)));
      multiply(graph, member, vectorAlong(axis, inverses), inside);
    } else if (exits.length > 0) multiply(graph, member, vectorAlong(axis, factors), exits);
  }
  return true;
}

/** Changes the layers' graphs. No other node may read their weights. Gives the factors of each tensor that is divided. */
export function rescale(
  layers: readonly ProductLayer[],
  rounded: ReadonlyMap<Outlet, Rounded>,
): Map<Outlet, readonly number[]> {
  const divided = new Map<Outlet, readonly number[]>();
  for (const rescaling of chooseRescalings(layers, rounded)) {
    if (!apply(rescaling)) continue;
    const { graph, group, factors } = rescaling;
    for (const member of group.members.keys()) {
      if (!group.entries.has(member)) divided.set(graph.outlet(member), factors);
    }
  }
  return divided;
}
