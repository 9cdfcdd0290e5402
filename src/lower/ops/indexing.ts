/** Gathers and scatters. Each says which axes its indices choose, and one kernel does the rest. */
import * as D from "../../dims/index.ts";
import { copy, gather, type Indexed, scatter, supportsFormula, type View } from "../../backends/cpu/index.ts";
import { concrete } from "../../ops/context.ts";
import { indexedAxis } from "../../ops/index/indices.ts";
import { reductionOf } from "../../ops/index/scatters.ts";
import * as F from "../../tensor/formula.ts";
import { range } from "../../tensor/shape.ts";
import { reshaped } from "./layout.ts";
import type { Lowering, Lowerings, Site } from "../lowering.ts";

const zeros = (count: number) => new Array<D.Dim>(count).fill(0);

const lookup = (data: View, axis: number, indices: View) => ({
  indices,
  extent: data.shape[axis],
  stride: data.strides[axis],
});

/** A vector as a view of some shape, in which it runs along one axis. */
export const spread = (vector: View, axis: number, shape: readonly D.Dim[]): View => ({
  ...vector,
  shape,
  strides: zeros(shape.length).with(axis, vector.strides[0]),
});

/** The entries that a vector of indices picks along each of some axes. */
export function alongAxes(data: View, picks: ReadonlyMap<number, View>): Indexed {
  const shape = data.shape.map((extent, axis) => picks.get(axis)?.shape[0] ?? extent);
  return {
    base: { ...data, shape, strides: data.strides.map((stride, axis) => (picks.has(axis) ? 0 : stride)) },
    lookups: [...picks].map(([axis, indices]) => lookup(data, axis, spread(indices, axis, shape))),
  };
}

/** How an op's indices, which are input 1, name the elements of a view of this shape. */
type Naming = (site: Site, data: View, shape: readonly D.Dim[]) => Indexed;

/** data[...before, indices[...at], ...after] */
const slices: Naming = ({ op, input }, data, shape) => {
  const [axis, indices] = [indexedAxis(op), input(1)];
  const strides = zeros(data.shape.length).toSpliced(axis, 1, ...indices.strides);
  return {
    base: { ...data, shape, strides: data.strides.toSpliced(axis, 1, ...zeros(indices.shape.length)) },
    lookups: [lookup(data, axis, { ...indices, shape, strides })],
  };
};

/** data[...before, indices[...before, at, ...after], ...after] */
const elements: Naming = ({ op, input }, data, shape) => {
  const axis = indexedAxis(op);
  return {
    base: { ...data, shape, strides: data.strides.with(axis, 0) },
    lookups: [lookup(data, axis, { ...input(1), shape })],
  };
};

/** data[...batch, ...indices[...batch, ...at], ...after] */
function byTuples(data: View, indices: View, batchRank: number, shape: readonly D.Dim[]): Indexed {
  const last = indices.shape.length - 1;
  const [width] = concrete([indices.shape[last]]);
  const strides = [...indices.strides.slice(0, last), ...zeros(shape.length - last)];
  return {
    base: { ...data, shape, strides: data.strides.toSpliced(batchRank, width, ...zeros(last - batchRank)) },
    lookups: range(width).map((i) =>
      lookup(data, batchRank + i, { ...D.sliceLayout(indices, last, i, 1), shape, strides }),
    ),
  };
}

const tuples: Naming = ({ op, input }, data, shape) => byTuples(data, input(1), op.int("batch_dims", 0), shape);

const gathering =
  (naming: Naming, order?: readonly number[]): Lowering =>
  (site) => {
    const result = site.output(order);
    gather(site.schedule, naming(site, site.input(0), result.shape), result);
    return [result];
  };

/** Where data and indices may differ in their batch axes, the tuples are dealt evenly to the batches of the data. */
const gatherTuples: Lowering = (site) => {
  const { op, schedule, input, outputShape } = site;
  const batchRank = op.int("batch_dims", 0);
  const [dataBatch, indexBatch] = [0, 1].map((slot) => op.shape(slot).slice(0, batchRank));
  if (D.sameDims(dataBatch, indexBatch)) return gathering(tuples)(site);
  const batches = D.product(dataBatch);
  const each = D.floorDiv(D.product(op.shape(1).slice(0, -1)), D.max(batches, 1));
  const [width] = concrete(op.shape(1).slice(-1));
  const data = reshaped(schedule, input(0), [batches, ...op.shape(0).slice(batchRank)]);
  const indices = reshaped(schedule, input(1), [batches, each, width]);
  const result = schedule.allocate(data.dtype, [batches, each, ...data.shape.slice(1 + width)]);
  gather(schedule, byTuples(data, indices, 1, result.shape), result);
  return [{ ...result, ...D.denseLayout(outputShape()) }];
};

const gatherAlongAxis: Lowering = (site) => {
  const { op, input } = site;
  const [data, axis, rank] = [input(0), indexedAxis(op), op.rank(1)];
  if (rank === 0 && op.fact(1).constant) {
    const [index, size] = [op.int(1), data.shape[axis]];
    const { shape, strides, offset } = D.sliceLayout(data, axis, index < 0 ? D.add(size, index) : index, 1);
    return [{ ...data, shape: shape.toSpliced(axis, 1), strides: strides.toSpliced(axis, 1), offset }];
  }
  // The result lies as the data does, except that rows of a table are row-major however it is stored.
  const order = D.axisOrder(data).flatMap((other) =>
    other === axis ? range(rank).map((i) => axis + i) : other < axis ? other : other + rank - 1,
  );
  return gathering(slices, data.region.constant ? undefined : order)(site);
};

const scattering =
  (naming: Naming): Lowering =>
  (site) => {
    const { op, schedule, input, output } = site;
    const [data, updates, reduction] = [input(0), input(2), reductionOf(op)];
    const combine =
      reduction === "none" ? undefined : F.binary(reduction)(F.input(0, data.dtype), F.input(1, data.dtype));
    if (combine && !supportsFormula(combine)) return undefined;
    const result = output(D.axisOrder(data));
    const places = naming(site, result, updates.shape);
    copy(schedule, data, result);
    scatter(schedule, updates, places, combine);
    return [result];
  };

export const INDEXING: Lowerings = {
  Gather: gatherAlongAxis,
  GatherElements: gathering(elements),
  GatherND: gatherTuples,
  Scatter: scattering(elements),
  ScatterElements: scattering(elements),
  ScatterND: scattering(tuples),
};
