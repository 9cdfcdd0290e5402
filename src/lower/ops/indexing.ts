/** Gathers and scatters. Each says which axes its indices choose, and one kernel does the rest. */
import * as D from "../../dims/index.ts";
import { concrete } from "../../ops/context.ts";
import { indexedAxis } from "../../ops/index/indices.ts";
import { reductionOf } from "../../ops/index/scatters.ts";
import { badLength, timeAxis } from "../../ops/layout/shuffles.ts";
import { isConstant, type View } from "../../plan/buffers.ts";
import type { Indexed } from "../../plan/kernel-calls.ts";
import * as F from "../../tensor/formula.ts";
import { range } from "../../tensor/shape.ts";
import { FormulaOperands, type Lowering, type Lowerings, type Site } from "../lowering.ts";
import { checked, lookup, progression, reshaped, spread, zeros } from "../views.ts";
import { windowsOf } from "./windowed-gather.ts";

/** How an op's indices, which are input 1, name the elements of a view of this shape. */
type Naming = (site: Site, data: View, shape: readonly D.Dim[]) => Indexed;

/** data[...before, indices[...at], ...after] */
const slices: Naming = ({ op, input }, data, shape) => {
  const axis = indexedAxis(op);
  const indices = input(1);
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
    site.plan.add({ kind: "gather", input: naming(site, site.input(0), result.shape), output: result });
    return [result];
  };

/**
 * If data and indices differ in their batch axes, the index tuples are divided evenly among the batches of the data.
 */
const gatherTuples: Lowering = (site) => {
  const { op, plan, input, outputShape } = site;
  const batchRank = op.int("batch_dims", 0);
  const [dataBatch, indexBatch] = [0, 1].map((slot) => op.shape(slot).slice(0, batchRank));
  if (D.sameDims(dataBatch, indexBatch)) return gathering(tuples)(site);
  const batches = D.product(dataBatch);
  const each = D.floorDiv(D.product(op.shape(1).slice(0, -1)), D.max(batches, 1));
  const [width] = concrete(op.shape(1).slice(-1));
  const data = reshaped(plan, input(0), [batches, ...op.shape(0).slice(batchRank)]);
  const indices = reshaped(plan, input(1), [batches, each, width]);
  const result = plan.allocate(data.dtype, [batches, each, ...data.shape.slice(1 + width)]);
  plan.add({ kind: "gather", input: byTuples(data, indices, 1, result.shape), output: result });
  return [{ ...result, ...D.denseLayout(outputShape()) }];
};

const gatherAlongAxis: Lowering = (site) => {
  const { op, input } = site;
  const data = input(0);
  const axis = indexedAxis(op);
  const rank = op.rank(1);
  if (rank === 0 && op.fact(1).constant) {
    const index = op.int(1);
    const size = data.shape[axis];
    const { shape, strides, offset } = D.sliceLayout(data, axis, index < 0 ? D.add(size, index) : index, 1);
    return [{ ...data, shape: shape.toSpliced(axis, 1), strides: strides.toSpliced(axis, 1), offset }];
  }
  const windows = windowsOf(data, axis, op.fact(1).constant);
  if (windows) return [windows];
  // The result has the data's axis order, except that rows from a table are row-major however the table is stored.
  const order = D.axisOrder(data).flatMap((other) =>
    other === axis ? range(rank).map((i) => axis + i) : other < axis ? other : other + rank - 1,
  );
  return gathering(slices, isConstant(data) ? undefined : order)(site);
};

const scattering =
  (naming: Naming): Lowering =>
  (site) => {
    const { op, plan, input, output } = site;
    const data = input(0);
    const updates = input(2);
    const reduction = reductionOf(op);
    const combine =
      reduction === "none" ? undefined : F.binary(reduction)(F.input(0, data.dtype), F.input(1, data.dtype));
    if (combine) plan.requireFormula(combine);
    const result = output(D.axisOrder(data));
    const places = naming(site, result, updates.shape);
    plan.copy(data, result);
    plan.add({ kind: "scatter", updates, output: places, combine });
    return [result];
  };

/** Step t of a sequence is read from step length - 1 - t, and from t itself past the sequence's end. */
const reverseSequence: Lowering = ({ op, plan, input, output }) => {
  const data = input(0);
  const time = timeAxis(op);
  const steps = data.shape[time];
  const shape = data.shape.slice(0, 2);
  const { of, views } = new FormulaOperands(shape);
  const length = of(spread(checked(plan, input(1), "atMost", badLength, steps), 1 - time, shape));
  const step = of(spread(progression(plan, { count: steps, start: 0, step: 1 }), time, shape));
  const sources = plan.allocate("int64", shape);
  const formula = F.select(F.lt(step, length), F.sub(F.sub(length, step), 1), step);
  plan.add({ kind: "pointwise", formula, inputs: views, output: sources });
  const indices = { ...sources, shape: data.shape, strides: [...sources.strides, ...zeros(data.shape.length - 2)] };
  const base = { ...data, strides: data.strides.with(time, 0) };
  const result = output(D.axisOrder(data));
  plan.add({ kind: "gather", input: { base, lookups: [lookup(data, time, indices)] }, output: result });
  return [result];
};

export const INDEXING: Lowerings = {
  Gather: gatherAlongAxis,
  GatherElements: gathering(elements),
  GatherND: gatherTuples,
  ReverseSequence: reverseSequence,
  Scatter: scattering(elements),
  ScatterElements: scattering(elements),
  ScatterND: scattering(tuples),
};
