/**
 * The `int8` form: weights and activations as bytes, with ranges that calibration fixes. The samples run twice: once to
 * choose how channels are rescaled, and once on the rescaled model to choose the ranges.
 */
import { at } from "../../../passes/fold/affine.ts";
import { MAX_SCALE } from "../../../passes/runtime/quantisers.ts";
import type { Model } from "../../graph/model.ts";
import type { Outlet } from "../../graph/node.ts";
import type { Form, Layer } from "../form.ts";
import { sitesOf } from "../sites.ts";
import { type Activation, measureActivations } from "./activations.ts";
import { spreadOf } from "./factors.ts";
import { flattenMatMuls } from "./flatten.ts";
import { type Grid, gridFor } from "./grids.ts";
import { isProduct, layersOf, type ProductLayer, type StaticLayer, type StoredWeight, termsOf } from "./layers.ts";
import { type ByteWeight, type IntegerLayer, MAX_TERMS, roundBias, roundWeight } from "./parameters.ts";
import { type Rounded, rescale } from "./rescale.ts";
import { saturationOf } from "./saturation.ts";
import { cheapLastConvolutions, Notes, takenNodes } from "./selection.ts";
import { type Bounds, UNBOUNDED } from "./statistics.ts";
import { type IntegerParameters, write } from "./write.ts";

/** The first opset with a scale for each channel. */
const OPSET = 13;

/** The layers whose weights no other node reads, so that changing them makes no second copy. */
function withOwnWeights(model: Model, layers: readonly ProductLayer[]): ProductLayer[] {
  const readings = new Map<object, number>();
  for (const { graph, node } of sitesOf(model)) {
    for (const source of node.inputs) {
      const contents = source && graph.fact(source).constant?.contents;
      if (contents) readings.set(contents, (readings.get(contents) ?? 0) + 1);
    }
  }
  return layers.filter(({ stored, isTransposed }) => !isTransposed && readings.get(stored.weight.contents) === 1);
}

/** Rescales the model's channels, and gives the bounds at which the readers of each activation then saturate. */
function equalise(
  model: Model,
  layers: readonly ProductLayer[],
  activations: ReadonlyMap<Outlet, Activation>,
  sampleCount: number,
): Map<Outlet, Bounds> {
  const saturations = new Map<Outlet, Bounds>();
  const rounded = new Map<Outlet, Rounded>();
  const readers = new Map(layers.map(({ graph, node, product }) => [graph.outlet(node.input()), product]));
  for (const [outlet, { graph, axis, isMadeInBytes, statistics }] of activations) {
    const bounds = isMadeInBytes ? saturationOf(graph, outlet.id, statistics) : UNBOUNDED;
    saturations.set(outlet, bounds);
    if (axis === undefined || !(statistics.isFinite && statistics.peak > 0 && statistics.peak <= MAX_SCALE)) continue;
    const reader = readers.get(outlet);
    const spread = spreadOf(statistics, bounds, sampleCount, reader?.axis === axis ? reader.filter : undefined);
    rounded.set(outlet, { axis, isMadeInBytes, spread });
  }
  for (const [outlet, factors] of rescale(withOwnWeights(model, layers), rounded)) {
    const bounds = saturations.get(outlet);
    const divided = (ends: readonly number[]) => factors.map((factor, channel) => at(ends, channel) / factor);
    if (bounds && bounds !== UNBOUNDED)
      saturations.set(outlet, { low: divided(bounds.low), high: divided(bounds.high) });
  }
  model.analyse();
  return saturations;
}

function roundParameters(layers: readonly StaticLayer[], integerLayers: readonly IntegerLayer[]) {
  const readers = new Map<StoredWeight, IntegerLayer[]>(layers.map(({ stored }) => [stored, []]));
  for (const integer of integerLayers) readers.get(integer.layer.stored)?.push(integer);
  const weights = new Map<StoredWeight, ByteWeight>();
  const integers = new Map<StaticLayer, IntegerParameters>();
  for (const [stored, own] of readers) {
    const weight = roundWeight(stored, own);
    weights.set(stored, weight);
    for (const integer of own) {
      const { bias } = integer.layer.product;
      integers.set(integer.layer, { grid: integer.grid, bias: bias && roundBias(integer, bias.weight, weight) });
    }
  }
  return { weights, integers };
}

export const staticInt8: Form<object> = {
  needsSamples: true,
  opsetFor: () => OPSET,

  async measure(model, isChosen, calibration) {
    const { sampleCount } = calibration;
    const notes = new Notes();
    const taken = takenNodes(model, isChosen, notes);
    const takenLayers = () => layersOf(model, ({ node }) => taken.has(node));
    const productsOf = (layers: readonly StaticLayer[]) =>
      layers.filter(isProduct).filter(({ product }) => termsOf(product) <= MAX_TERMS);

    flattenMatMuls(productsOf(takenLayers()));
    model.analyse();

    const candidates = productsOf(takenLayers());
    const unscaled = await measureActivations(model, candidates, calibration);
    const inFloats = cheapLastConvolutions(candidates, unscaled);
    const isInteger = ({ node }: Layer) => !inFloats.has(node);
    const saturations = equalise(model, candidates.filter(isInteger), unscaled, sampleCount);

    const layers = takenLayers();
    const products = productsOf(layers).filter(isInteger);
    const activations = await measureActivations(model, products, calibration, saturations);
    const grids = new Map<Outlet, Grid>();
    for (const [outlet, { statistics, bounds }] of activations) {
      const grid = gridFor(statistics, bounds, sampleCount);
      if (grid) grids.set(outlet, grid);
    }
    const integerLayers = products.flatMap((layer) => {
      const x = layer.graph.outlet(layer.node.input());
      const input = activations.get(x)?.statistics;
      const grid = grids.get(x);
      if (input && grid) return [{ layer, grid, input }];
      const reason = input?.peak ? "its input holds a mask, or values far from the rest" : "no sample gives it values";
      notes.add(layer, `only the weights are quantised, as ${reason}`);
      return [];
    });

    const measured = { model, grids, ...roundParameters(layers, integerLayers) };
    const among = (chosen: ReadonlySet<Layer>) => layers.filter((layer) => chosen.has(layer));
    return { layers, notes: notes.lines(), write: (chosen) => write(measured, among(chosen)) };
  },
};
