/** Runs the samples, and keeps statistics of every activation that may become bytes. */
import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Outlet } from "../../graph/node.ts";
import type { Calibration } from "../form.ts";
import type { ProductLayer } from "./layers.ts";
import { place, resultOf } from "./placement.ts";
import { type Bounds, Recorder, type Statistics, UNBOUNDED } from "./statistics.ts";

export interface Activation {
  readonly graph: Model;
  /** The axis of its channels, if it has one of a fixed size. */
  readonly axis: number | undefined;
  readonly bounds: Bounds;
  /** Whether the node that makes it gives bytes. */
  readonly isMadeInBytes: boolean;
  readonly statistics: Statistics;
}

/** The axis after the batch, counted from the end, if its size is fixed. */
function imageChannelsOf(graph: Model, outlet: OutletId): number | undefined {
  const shape = graph.fact(outlet).shape ?? [];
  return shape.length > 1 && D.isStatic([shape[1]]) ? 1 - shape.length : undefined;
}

/** A tensor that no sample reaches is left out. `saturations` has the bounds that are known from an earlier pass. */
export async function measureActivations(
  model: Model,
  layers: readonly ProductLayer[],
  calibration: Calibration,
  saturations: ReadonlyMap<Outlet, Bounds> = new Map(),
): Promise<Map<Outlet, Activation>> {
  const watched = new Map<Outlet, { graph: Model; isMadeInBytes: boolean; recorder: Recorder }>();
  const products = new Set(layers.map(({ node }) => node));
  const axes = new Map(layers.map(({ graph, node, product }) => [graph.outlet(node.input()), product.axis]));
  for (const graph of new Set(layers.map((layer) => layer.graph))) {
    const { inBytes, alsoInBytes, joins } = place(graph, products, () => true);
    const bounds = new Map<OutletId, Bounds>();
    for (const node of graph.nodes.filter((node) => products.has(node) || joins.has(node))) {
      const { outlet, ceiling } = resultOf(graph, node);
      if (ceiling !== undefined) bounds.set(outlet, { low: [0], high: [ceiling] });
    }
    for (const id of [...inBytes.keys(), ...alsoInBytes]) {
      const outlet = graph.outlet(id);
      const axis = axes.get(outlet) ?? imageChannelsOf(graph, id);
      const recorder = new Recorder(axis, bounds.get(id) ?? saturations.get(outlet) ?? UNBOUNDED);
      watched.set(outlet, { graph, isMadeInBytes: inBytes.has(id), recorder });
    }
  }
  if (watched.size === 0) return new Map();
  await calibration.watch(
    model,
    (graph, outlet) => watched.has(graph.outlet(outlet)),
    (graph, outlet, value) => watched.get(graph.outlet(outlet))?.recorder.record(value),
  );
  const activations = new Map<Outlet, Activation>();
  for (const [outlet, { graph, isMadeInBytes, recorder }] of watched) {
    const { axis, bounds } = recorder;
    const statistics = recorder.statistics();
    if (statistics) activations.set(outlet, { graph, axis, bounds, isMadeInBytes, statistics });
  }
  return activations;
}
