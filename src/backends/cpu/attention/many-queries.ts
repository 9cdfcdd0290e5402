/**
 * Attention for a panel of queries, with a lane for each. Both products are taken transposed, keysᵀ · queriesᵀ and
 * valuesᵀ · weightsᵀ, so that keys and values are the side that needs no packing, and the scores are a panel as they lie.
 */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { AttentionSpec } from "../../../plan/kernel-calls.ts";
import { coalesce, countOf, type LoopAxis } from "../../../plan/loop-axes.ts";
import { range } from "../../../tensor/shape.ts";
import { ALIGNMENT } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { apply, type IrValue, lift } from "../ir/value.ts";
import { advance, blockOf, estimate, locate, unravel } from "../loops/axes.ts";
import { computeFormula, emitFormula } from "../loops/formula.ts";
import {
  acrossLanes,
  anyLane,
  asVector,
  forEachVector,
  type Lanes,
  padded,
  read,
  streamsAlong,
} from "../loops/lanes.ts";
import { MAX } from "../loops/lines.ts";
import { floats, greaterMagnitude, raisedExp, UNDERFLOW } from "../loops/math.ts";
import { Pointer } from "../loops/pointer.ts";
import { transposeBlock } from "../loops/transpose.ts";
import type { LaunchSize } from "../schedule.ts";
import { tileShape } from "../tiles/index.ts";
import { MAX_ROWS, multiplyRows, ROW_TABLE_BYTES, type RowProduct, tabulateDepth } from "../tiles/multiply.ts";
import { isMonotonic } from "./masks.ts";

/** Exponentials are summed in groups of this many, which keeps the rounding error of a long sum small. */
const SUMMED_TOGETHER = 256;
/** The values and weights of this many keys stay in the L1 cache while all channels are summed. */
const SLAB = 64;
/** Masked keys are skipped this many at a time. */
const SKIPPED_TOGETHER = 16;
/** A key whose scores cannot exceed this is taken for masked. Exporters mask with -10,000 or less. */
const MASKED = -1000;

/** The last two axes of some views of one shape, and where the matrices of one task start. */
interface Matrices {
  readonly at: readonly Pointer[];
  readonly rows: LoopAxis;
  readonly columns: LoopAxis;
}

/**
 * A task handles up to `height` queries of one head. Its matrices of queries, operands and results start at its first
 * query.
 */
function taskOf(k: KernelBuilder, spec: AttentionSpec, height: number) {
  const batchAxes = range(spec.output.shape.length - 2);
  const groups = [
    [spec.queries],
    [spec.keys],
    [spec.values],
    spec.scores.inputs,
    spec.weights.inputs,
    [spec.output, ...spec.epilogue.inputs],
  ];
  const batch = coalesce(groups.flat(), batchAxes);
  const queryCount = spec.queries.shape[batchAxes.length];
  const keyCount = spec.values.shape[batchAxes.length];
  const grid = [countOf(batch), D.ceilDiv(queryCount, height)];
  const [position, block] = unravel(k, k.task, grid);
  const [first, count] = blockOf(k, queryCount, height, block);
  const origins = groups.flat().map((view) => Pointer.to(k, view === spec.output ? "write" : "read", view));
  const starts = locate(k, origins, batch, position);
  const [queries, keys, values, ofScores, ofWeights, results] = groups.map((views): Matrices => {
    const [rows, columns] = [queryCount, keyCount].map((extent, i) => ({
      extent: views[0]?.shape[batchAxes.length + i] ?? extent,
      strides: views.map(({ strides }) => strides[batchAxes.length + i]),
    }));
    return { at: starts.splice(0, views.length), rows, columns };
  });
  const fromFirst = (matrices: Matrices) => ({ ...matrices, at: advance(k, matrices.at, matrices.rows, first) });
  const flops = D.product([2, grid[0], queryCount, keyCount, D.add(keys.rows.extent, values.columns.extent)]);
  const panel = new Pointer("float32", k.scratch).plus((ROW_TABLE_BYTES + ALIGNMENT) / 4);
  const panelRows = D.max(keys.rows.extent, values.columns.extent);
  return {
    queries: fromFirst(queries),
    keys,
    values,
    operands: { scores: fromFirst(ofScores), weights: fromFirst(ofWeights) },
    results: fromFirst(results),
    count,
    /** The transposed queries, and later the transposed results. */
    panel,
    scores: panel.plus(k.size(panelRows).mul(height)),
    work: {
      tasks: D.product(grid),
      flops,
      scratchBytes: D.add(ROW_TABLE_BYTES + ALIGNMENT, D.mul(4 * height, D.add(panelRows, D.max(keyCount, panelRows)))),
    },
  };
}

type Task = ReturnType<typeof taskOf>;

const rowOf = (k: KernelBuilder, matrix: Pointer, row: IrValue) => matrix.plus(row.mul(tileShape(k.target).columns));

const forEachQueryVector = (k: KernelBuilder, { queries, count }: Task, body: (lanes: Lanes) => void) =>
  forEachVector(k, queries.rows.extent, count, body);

/** The formula for the scores or for the weights, at one key and a vector of queries. */
function formulaAt(k: KernelBuilder, spec: AttentionSpec, task: Task, stage: "scores" | "weights") {
  const { at, rows, columns } = task.operands[stage];
  return (key: IrValue, lanes: Lanes, given: IrValue) =>
    asVector(computeFormula(k, spec[stage].formula, streamsAlong(k, advance(k, at, columns, key), rows), lanes, given));
}

/** The keys from `start` up to `end`, and a bound on the scores of all others, in each lane. */
interface KeyRange {
  readonly start: IrValue;
  readonly end: IrValue;
  readonly bound: IrValue;
}

/** The greatest magnitude in `SKIPPED_TOGETHER` keys or values. It is NaN if any is. */
function greatestMagnitude(k: KernelBuilder, at: readonly Pointer[], keys: LoopAxis, own: LoopAxis, first: IrValue) {
  const some = { ...keys, extent: SKIPPED_TOGETHER };
  const [outer, inner] = keys.strides[0] === 1 ? [own, some] : [some, own];
  const corner = advance(k, at, keys, first);
  const greatest = k.variable(floats(0));
  k.for(0, k.size(outer.extent), 1, (i) => {
    const [stream] = streamsAlong(k, advance(k, corner, outer, i), inner);
    forEachVector(k, inner.extent, k.size(inner.extent), (lanes) =>
      k.set(greatest, greaterMagnitude(greatest, padded(k, apply("abs", asVector(read(k, stream, lanes))), lanes, 0))),
    );
  });
  return acrossLanes(k, greatest, greaterMagnitude);
}

/**
 * Narrows a range, from both ends, past the keys that are masked for all of a task's queries. The formula is given a
 * bound on their products, so it gives a bound on their scores. A value that is not finite is never skipped, as it turns
 * even a weight of 0 into NaN.
 */
function skipMaskedKeys(k: KernelBuilder, spec: AttentionSpec, task: Task, { start, end, bound }: KeyRange): void {
  const { keys, values, panel } = task;
  const norms = k.variable(floats(0));
  forEachQueryVector(k, task, (lanes) => {
    const norm = k.variable(floats(0));
    k.for(0, k.size(keys.rows.extent), 1, (feature) =>
      k.set(norm, norm.add(apply("abs", rowOf(k, panel, feature).plus(lanes.start).load("vf32")))),
    );
    k.set(norms, norms.max(padded(k, norm, lanes, 0)));
  });
  // The factor covers the rounding of a product.
  const greatestNorm = k.let(acrossLanes(k, norms, MAX.combine).mul(1.01));
  const scoreAt = formulaAt(k, spec, task, "scores");
  const endsLeft = k.variable(lift(2));
  const hasSpareKeys = start.add(SKIPPED_TOGETHER).lt(end);

  function step(): void {
    const isBack = k.let(endsLeft.eq(2));
    const first = k.let(isBack.select(end.sub(SKIPPED_TOGETHER), start));
    const product = k.let(greatestMagnitude(k, keys.at, keys.columns, keys.rows, first).mul(greatestNorm));
    const value = greatestMagnitude(k, values.at, values.rows, values.columns, first);
    const highest = k.variable(product.add(value).lt(Infinity).select(floats(-Infinity), Infinity));
    forEachQueryVector(k, task, (lanes) =>
      k.for(first, first.add(SKIPPED_TOGETHER), 1, (key) =>
        k.set(highest, highest.max(padded(k, scoreAt(key, lanes, product), lanes, -Infinity))),
      ),
    );
    const ofAll = acrossLanes(k, highest, MAX.combine);
    const skip = () => {
      k.set(bound, bound.max(ofAll));
      k.if(
        isBack,
        () => k.set(end, first),
        () => k.set(start, first.add(SKIPPED_TOGETHER)),
      );
    };
    k.if(ofAll.lane(0).le(MASKED), skip, () => k.set(endsLeft, endsLeft.sub(1)));
  }
  k.if(hasSpareKeys, () => k.repeat(step, hasSpareKeys.and(endsLeft.ne(0))));
}

/** Whether keys may be masked for whole panels of queries, in such a way that the kernel can tell. */
function maySkipKeys({ scores, weights, keys }: AttentionSpec): boolean {
  const variesAlong = (axis: number) => (view: View) => view.strides.at(axis) !== 0;
  return (
    estimate(keys.shape[keys.shape.length - 1]) > 4 * SKIPPED_TOGETHER &&
    [-2, -1].every((axis) => scores.inputs.some(variesAlong(axis))) &&
    !weights.inputs.some(variesAlong(-1)) &&
    isMonotonic(scores)
  );
}

/**
 * Turns the products of a vector of queries with a range of keys into weights, in place.
 * Returns the greatest score of each query, or NaN where the weights are NaN.
 */
function weigh(k: KernelBuilder, spec: AttentionSpec, task: Task, { start, end }: KeyRange, lanes: Lanes): IrValue {
  const column = task.scores.plus(lanes.start).pin(k);
  const update = (from: IrValue, to: IrValue, change: (held: IrValue, key: IrValue) => IrValue) =>
    k.for(from, to, 1, (key) => {
      const place = rowOf(k, column, key).pin(k);
      place.store(k, change(place.load("vf32"), key));
    });
  const greatest = k.variable(floats(-Infinity));
  update(start, end, (product, key) => {
    const score = formulaAt(k, spec, task, "scores")(key, lanes, product);
    k.set(greatest, apply("greater", greatest, score));
    return score;
  });
  const total = k.variable(floats(0));
  k.for(start, end, SUMMED_TOGETHER, (first) => {
    const sum = k.variable(floats(0));
    update(first, first.add(SUMMED_TOGETHER).min(end), (score) => {
      const power = k.let(raisedExp(k, k.let(score.sub(greatest))));
      k.set(sum, sum.add(power));
      return power;
    });
    k.set(total, total.add(sum));
  });
  const share = k.let(floats(1).div(total));
  update(start, end, (power, key) => formulaAt(k, spec, task, "weights")(key, lanes, power.mul(share)));
  return greatest.add(total.mul(0));
}

/** Writes the queries to the panel, with a row for each feature. */
function transposeQueries(k: KernelBuilder, task: Task): void {
  const { queries, count, panel } = task;
  const features = k.size(queries.columns.extent);
  const [from] = queries.at;
  const forEachFeature = (lanes: Lanes, vectorOf: (feature: IrValue) => IrValue) =>
    k.for(0, features, 1, (feature) => rowOf(k, panel.plus(lanes.start), feature).store(k, vectorOf(feature)));
  if (queries.columns.strides[0] !== 1) {
    const streamOf = (feature: IrValue) =>
      streamsAlong(k, advance(k, [from], queries.columns, feature), queries.rows)[0];
    forEachQueryVector(k, task, (lanes) =>
      forEachFeature(lanes, (feature) => asVector(read(k, streamOf(feature), lanes))),
    );
    return;
  }
  // The lanes past the last query would keep junk, which may be subnormal and so slow.
  forEachQueryVector(k, task, (lanes) => lanes.count && forEachFeature(lanes, () => floats(0)));
  const target = { to: panel.address, toStride: tileShape(k.target).columns, rows: features, columns: count };
  const source = { from: from.address, fromStride: k.size(queries.rows.strides[0]) };
  transposeBlock(k, { ...target, ...source }, { to: "float32", from: from.dtype });
}

/** Turns the panel of sums into a row for each query, in the place of the scores, and applies the epilogue. */
function emitResults(k: KernelBuilder, { epilogue }: AttentionSpec, { results, count, panel, scores }: Task): void {
  const channels = k.size(results.columns.extent);
  const target = { to: scores.address, toStride: channels, rows: count, columns: channels };
  const source = { from: panel.address, fromStride: tileShape(k.target).columns };
  transposeBlock(k, { ...target, ...source }, { to: "float32", from: "float32" });
  k.for(0, count, 1, (query) => {
    const streams = streamsAlong(k, advance(k, results.at, results.rows, query), results.columns);
    const sums = scores.plus(query.mul(channels)).pin(k);
    forEachVector(k, results.columns.extent, channels, (lanes) =>
      emitFormula(k, epilogue.formula, streams, lanes, sums.plus(lanes.start).load("vf32")),
    );
  });
}

/** Multiplies rows `from` up to `to` of a matrix by a panel, and writes the same rows of the sums. */
function multiply(
  k: KernelBuilder,
  matrix: { readonly at: readonly Pointer[]; readonly rows: LoopAxis },
  [from, to]: readonly IrValue[],
  product: Pick<RowProduct, "depth" | "b" | "count" | "sums" | "continues">,
): void {
  k.for(from, to, MAX_ROWS, (first) =>
    multiplyRows(k, {
      ...product,
      rows: k.let(to.sub(first).min(MAX_ROWS)),
      rowOfA: (row) => advance(k, matrix.at, matrix.rows, first.add(row))[0],
      sums: rowOf(k, product.sums, first),
      sumsStride: tileShape(k.target).columns,
    }),
  );
}

/** Writes valuesᵀ · weightsᵀ to the panel. Even an empty range has one slab, which writes zeros. */
function mixValues(k: KernelBuilder, { values, count, panel, scores }: Task, { start, end }: KeyRange): void {
  const whole = tabulateDepth(k, [values.rows], k.let(k.scratch.add(ROW_TABLE_BYTES)));
  k.for(start, end.max(start.add(1)), SLAB, (first) => {
    const transposed = { at: advance(k, values.at, values.rows, first), rows: values.columns };
    const depth = { ...whole, run: k.let(end.sub(first).min(SLAB)) };
    const product = { depth, b: rowOf(k, scores, first).pin(k), count, sums: panel, continues: first.sub(start) };
    multiply(k, transposed, [lift(0), k.size(values.columns.extent)], product);
  });
}

export function emitManyQueries(k: KernelBuilder, spec: AttentionSpec): LaunchSize {
  const task = taskOf(k, spec, tileShape(k.target).columns);
  const { keys, count, panel, scores } = task;
  const keyCount = k.size(keys.columns.extent);
  const depth = tabulateDepth(k, [keys.rows], k.let(k.scratch.add(ROW_TABLE_BYTES)));
  transposeQueries(k, task);

  const seen = { start: k.variable(lift(0)), end: k.variable(keyCount), bound: k.variable(floats(-Infinity)) };
  const { start, end } = seen;
  const skips = maySkipKeys(spec);
  if (skips) skipMaskedKeys(k, spec, task, seen);
  // A skipped key must have a weight of exactly 0. Where it might not, as for a query that sees no key, all are taken.
  const isInDoubt = k.variable(lift(0, "bool"));
  k.repeat(() => {
    k.set(isInDoubt, 0);
    multiply(k, { at: keys.at, rows: keys.columns }, [start, end], { depth, b: panel, count, sums: scores });
    forEachQueryVector(k, task, (lanes) => {
      const greatest = weigh(k, spec, task, seen, lanes);
      if (!skips) return;
      k.if(end.sub(start).ne(keyCount), () => {
        const keepsZero = formulaAt(k, spec, task, "weights")(start, lanes, floats(0)).eq(0);
        const doubt = seen.bound.sub(greatest).lt(UNDERFLOW).and(keepsZero).select(floats(0), 1);
        k.set(isInDoubt, isInDoubt.or(anyLane(k, padded(k, doubt, lanes, 0).ne(0))));
      });
    });
    k.if(isInDoubt, () => {
      k.set(start, 0);
      k.set(end, keyCount);
    });
  }, isInDoubt);

  mixValues(k, task, seen);
  emitResults(k, spec, task);
  return task.work;
}
