/** Two matrix products with a softmax between them. The scores exist only a few queries at a time, in scratch memory. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { AttentionSpec, Epilogue } from "../../../plan/kernel-calls.ts";
import { range } from "../../../tensor/shape.ts";
import { ALIGNMENT } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { type IrValue, lift } from "../ir/value.ts";
import { advance, blockOf, coalesce, countOf, type LoopAxis, locate, unravel } from "../loops/axes.ts";
import { computeFormula, emitFormula } from "../loops/formula.ts";
import {
  asVector,
  forEachVector,
  type Lanes,
  padded,
  read,
  type Stream,
  streamsAlong,
  sumsOfEach,
  write,
} from "../loops/lanes.ts";
import { type Line, lineAt, MAX, SUM } from "../loops/lines.ts";
import { floats, raisedExp } from "../loops/math.ts";
import { Pointer } from "../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { tileShape } from "../tiles/index.ts";
import { multiplyRows, ROW_TABLE_BYTES, tabulateDepth } from "../tiles/multiply.ts";
import { copy, widened } from "./pointwise.ts";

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
    [...spec.scores.inputs, ...spec.weights.inputs],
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
  const [queries, keys, values, operands, results] = groups.map((views): Matrices => {
    const [rows, columns] = [queryCount, keyCount].map((extent, i) => ({
      extent: views[0]?.shape[batchAxes.length + i] ?? extent,
      strides: views.map(({ strides }) => strides[batchAxes.length + i]),
    }));
    return { at: starts.splice(0, views.length), rows, columns };
  });
  const fromFirst = (matrices: Matrices) => ({ ...matrices, at: advance(k, matrices.at, matrices.rows, first) });
  const flops = D.product([2, grid[0], queryCount, keyCount, D.add(keys.rows.extent, values.columns.extent)]);
  const work = { tasks: D.product(grid), flops };
  return {
    queries: fromFirst(queries),
    keys,
    values,
    operands: fromFirst(operands),
    results: fromFirst(results),
    count,
    work,
  };
}

const withStride = (stride: number, { extent, strides }: LoopAxis): LoopAxis => ({
  extent,
  strides: [stride, ...strides],
});

/**
 * Turns query-key products into attention weights, in place. The products are the line's first stream, padded to whole
 * vectors.
 */
function weigh(k: KernelBuilder, { scores, weights }: AttentionSpec, line: Line): void {
  const update =
    (change: (held: IrValue, operands: readonly Stream[], lanes: Lanes) => IrValue) =>
    ([own, ...operands]: readonly Stream[], lanes: Lanes) => {
      const value = k.let(change(asVector(read(k, own, lanes)), operands, lanes));
      write(k, own, { start: lanes.start }, value);
      return value;
    };
  const split = scores.inputs.length;
  const score = update((product, operands, lanes) =>
    asVector(computeFormula(k, scores.formula, operands.slice(0, split), lanes, product)),
  );
  const greatest = line.fold(MAX, score, true);
  const power = update((held) => raisedExp(k, k.let(held.sub(greatest))));
  const share = k.let(floats(1).div(line.fold(SUM, power, true)));
  line.sweep(
    update((held, operands, lanes) =>
      asVector(computeFormula(k, weights.formula, operands.slice(split), lanes, held.mul(share))),
    ),
  );
}

/** Computes the output of one query from its stream of sums. */
function emitResults(
  k: KernelBuilder,
  { formula }: Epilogue,
  { at, rows, columns }: Matrices,
  query: IrValue,
  sums: Stream,
): void {
  const streams = streamsAlong(k, advance(k, at, rows, query), columns);
  forEachVector(k, columns.extent, k.size(columns.extent), (lanes) =>
    emitFormula(k, formula, streams, lanes, asVector(read(k, sums, lanes))),
  );
}

/**
 * A lane for each query. Both products are taken transposed, keysᵀ · queriesᵀ and valuesᵀ · weightsᵀ, so that keys and
 * values are the side that needs no packing, and the scores are a panel as they lie.
 */
function emitBlocks(k: KernelBuilder, spec: AttentionSpec): LaunchSize {
  const tile = tileShape(k.target);
  const width = tile.columns;
  const { queries, keys, values, operands, results, count, work } = taskOf(k, spec, width);
  const features = keys.rows.extent;
  const keyCount = keys.columns.extent;
  const channels = values.columns.extent;
  const depthTable = k.let(k.scratch.add(ROW_TABLE_BYTES));
  const panel = new Pointer("float32", k.scratch).plus((ROW_TABLE_BYTES + ALIGNMENT) / 4);
  const panelRows = D.max(features, channels);
  const scores = panel.plus(k.size(panelRows).mul(width));
  const rowOf = (matrix: Pointer, row: IrValue) => matrix.plus(row.mul(width));

  function multiply(
    [matrix]: readonly Pointer[],
    rows: LoopAxis,
    depthAxis: LoopAxis,
    b: Pointer,
    sums: Pointer,
  ): void {
    const depth = tabulateDepth(k, [depthAxis], depthTable);
    k.for(0, k.size(rows.extent), tile.rows, (first) =>
      multiplyRows(k, {
        rows: k.let(k.size(rows.extent).sub(first).min(tile.rows)),
        rowOfA: (row) => advance(k, [matrix], rows, first.add(row))[0],
        depth,
        b,
        count,
        sums: rowOf(sums, first),
        sumsStride: width,
      }),
    );
  }

  k.for(0, k.size(features), 1, (feature) => {
    const [stream] = streamsAlong(k, advance(k, queries.at, queries.columns, feature), queries.rows);
    forEachVector(k, queries.rows.extent, count, (lanes) =>
      rowOf(panel, feature)
        .plus(lanes.start)
        .store(k, asVector(read(k, stream, lanes))),
    );
  });
  multiply(keys.at, keys.columns, keys.rows, panel, scores);
  forEachVector(k, queries.rows.extent, count, (lanes) => {
    const sideBySide = { axis: withStride(1, operands.rows), lanes };
    weigh(k, spec, lineAt(k, [scores, ...operands.at], [withStride(width, operands.columns)], sideBySide));
  });
  multiply(values.at, values.columns, values.rows, scores, panel);
  k.for(0, count, 1, (query) =>
    emitResults(k, spec.epilogue, results, query, { first: panel.plus(query), stride: lift(width) }),
  );
  return { ...work, scratchBytes: D.add(ROW_TABLE_BYTES + ALIGNMENT, D.mul(4 * width, D.add(panelRows, keyCount))) };
}

/** How many vectors of channels are summed at once when queries are handled one at a time. */
const CHANNEL_VECTORS = 8;

/** One query at a time, with lanes along its features and then along the channels. */
function emitRows(k: KernelBuilder, spec: AttentionSpec): LaunchSize {
  const { lanes } = k.target;
  const { queries, keys, values, operands, results, work } = taskOf(k, spec, 1);
  const features = keys.rows.extent;
  const keyCount = k.size(keys.columns.extent);
  const vectors = Math.ceil(Number(values.columns.extent) / lanes);
  const sums = new Pointer("float32", k.scratch);
  const scores = sums.plus(vectors * lanes);
  const [query] = streamsAlong(k, queries.at, queries.columns);

  k.for(0, keyCount, lanes, (first) => {
    const keyAt = (i: number) => advance(k, keys.at, keys.columns, first.add(i).min(keyCount.sub(1)));
    const streams = range(lanes).flatMap((i) => streamsAlong(k, keyAt(i), keys.rows));
    const totals = streams.map(() => k.variable(floats(0)));
    forEachVector(k, features, k.size(features), (some) => {
      const real = (stream: Stream) => padded(k, asVector(read(k, stream, some)), some, 0);
      const factor = k.let(real(query));
      for (const [i, total] of totals.entries()) k.set(total, factor.fma(real(streams[i]), total));
    });
    scores.plus(first).store(k, sumsOfEach(k, totals));
  });
  weigh(k, spec, lineAt(k, [scores, ...operands.at], [withStride(1, operands.columns)]));

  const sumChannels = (parts: readonly Lanes[]) => {
    const totals = parts.map(() => k.variable(floats(0)));
    k.for(0, keyCount, 1, (key) => {
      const [stream] = streamsAlong(k, advance(k, values.at, values.rows, key), values.columns);
      const weight = k.let(scores.plus(key).load("f32").splat());
      for (const [i, total] of totals.entries()) k.set(total, weight.fma(asVector(read(k, stream, parts[i])), total));
    });
    for (const [i, total] of totals.entries()) sums.plus(parts[i].start).store(k, total);
  };
  const parts = range(vectors).map((v): Lanes => {
    const left = Number(values.columns.extent) - v * lanes;
    return { start: lift(v * lanes), count: left < lanes ? lift(left) : undefined };
  });
  while (parts.length > 0) sumChannels(parts.splice(0, CHANNEL_VECTORS));
  emitResults(k, spec.epilogue, results, lift(0), { first: sums, stride: lift(1) });
  return { ...work, scratchBytes: D.mul(4, D.add((vectors + 1) * lanes, keys.columns.extent)) };
}

/** Transposes a mask that several heads share, so that the entries for a vector of queries are contiguous. */
function alongQueries(s: Schedule, view: View): View {
  const { shape, strides, dtype } = view;
  const axes = range(shape.length);
  const query = shape.length - 2;
  const isShared = axes.slice(0, query).some((axis) => strides[axis] === 0 && shape[axis] !== 1);
  if (!isShared || strides[query] === 0 || strides[query] === 1) return view;
  const own = { ...view, shape: shape.map((extent, axis) => (strides[axis] === 0 ? D.min(extent, 1) : extent)) };
  const turned = s.packed(own, "along queries", (constant) => {
    const target = s.allocate(dtype, own.shape, { order: [...axes.toSpliced(query, 1), query], constant });
    copy(s, own, target);
    return target;
  });
  return { ...turned, shape, strides: turned.strides.map((stride, axis) => (strides[axis] === 0 ? 0 : stride)) };
}

/** The number of queries alone chooses between the two kernels. If it is symbolic, one of them gets no tasks. */
export function attention(s: Schedule, spec: AttentionSpec): void {
  const isFew = D.isLess(spec.queries.shape[spec.queries.shape.length - 2], s.target.lanes / 2 + 1);
  const turned = ({ formula, inputs }: Epilogue) => ({ formula, inputs: inputs.map((view) => alongQueries(s, view)) });
  if (isFew !== 1) {
    const isMany = D.sub(1, isFew);
    const [keys, values] = [spec.keys, spec.values].map((view) => widened(s, view, isMany));
    const inBlocks = { ...spec, keys, values, scores: turned(spec.scores), weights: turned(spec.weights) };
    s.launch("attention", emitBlocks, inBlocks, isMany);
  }
  if (isFew !== 0) s.launch("attention", emitRows, spec, isFew);
}
