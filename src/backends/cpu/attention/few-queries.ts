/**
 * Attention for a few queries, as in decoding, where reading the keys and values takes most of the time. So the queries
 * of all heads that share them go together, and each is read from memory once. The keys are cut into chunks, which gives
 * the threads tasks however few heads there are. That takes three launches:
 *
 * 1. The scores of each chunk, with their maximum and the sum of their exponentials.
 * 2. The weights of each chunk, and their product with its values.
 * 3. The sum of those products over the chunks, and the epilogue.
 */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { AttentionSpec } from "../../../plan/kernel-calls.ts";
import { coalesce, countOf } from "../../../plan/loop-axes.ts";
import { range } from "../../../tensor/shape.ts";
import { CACHE_LINE, widthOf } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { type IrValue, lift } from "../ir/value.ts";
import { blockOf, itemsPerTask, locate, unravel } from "../loops/axes.ts";
import { computeFormula, emitFormula } from "../loops/formula.ts";
import {
  acrossLanes,
  asVector,
  forEachVector,
  type Lanes,
  padded,
  read,
  type Stream,
  sumsOfEach,
} from "../loops/lanes.ts";
import { MAX, type Monoid, SUM } from "../loops/lines.ts";
import { floats, RAISE, raisedExp } from "../loops/math.ts";
import { Pointer } from "../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";

/** The keys and the most rows of a task. A row is one query of one head. */
const CHUNK = 256;
const TASK_ROWS = 16;
/** How many keys ahead the kernels prefetch. */
const LEAD = 16;
/** The values that stay in the L1 cache while each row takes its turn. */
const VALUES_AT_ONCE = 16;
/** How many vectors of channels are summed at once. */
const CHANNEL_VECTORS = 8;

const LOWEST_FLOAT = -(2 - 2 ** -23) * 2 ** 127;

/** An attention, with the buffers that its launches pass on. Each of those is [...batch, query, entry]. */
interface ChunkedSpec extends AttentionSpec {
  /** An entry for each key. */
  readonly allScores: View;
  /** An entry for each chunk: its greatest score m, and Σ e^(score - m). */
  readonly maxima: View;
  readonly totals: View;
  /** For each chunk, an entry for each channel. */
  readonly mixes: View;
}

const lastOf = (dims: readonly D.Dim[]) => dims[dims.length - 1];
const inWholeVectors = (count: number, lanes: number) => lanes * Math.ceil(count / lanes);

/** The axes along which keys or values change, and those along which only the queries do. */
function axesOf({ keys, values }: AttentionSpec) {
  const query = keys.shape.length - 2;
  const isShared = (axis: number) => axis === query || (keys.strides[axis] === 0 && values.strides[axis] === 0);
  const axes = range(query + 1);
  return { groupAxes: axes.filter((axis) => !isShared(axis)), rowAxes: axes.filter(isShared) };
}

/** One chunk of keys, for some rows that share it. */
class ChunkTask {
  readonly chunk: IrValue;
  readonly firstKey: IrValue;
  readonly keys: IrValue;
  readonly rows: IrValue;
  readonly size: { readonly tasks: D.Dim; readonly scores: D.Dim };
  private readonly group: IrValue;
  private readonly firstRow: IrValue;

  constructor(
    private readonly k: KernelBuilder,
    private readonly spec: ChunkedSpec,
  ) {
    const { groupAxes, rowAxes } = axesOf(spec);
    const [groups, rows] = [groupAxes, rowAxes].map((axes) => countOf(coalesce([spec.queries], axes)));
    const keys = lastOf(spec.keys.shape);
    const grid = [groups, D.ceilDiv(rows, TASK_ROWS), D.ceilDiv(keys, CHUNK)];
    const [group, rowBlock, chunk] = unravel(k, k.task, grid);
    this.group = group;
    this.chunk = chunk;
    [this.firstRow, this.rows] = blockOf(k, rows, TASK_ROWS, rowBlock);
    [this.firstKey, this.keys] = blockOf(k, keys, CHUNK, chunk);
    this.size = { tasks: D.product(grid), scores: D.product([groups, rows, keys]) };
  }

  /** The start of the matrix of keys or values. */
  matrixOf(view: View): Pointer {
    const { k } = this;
    return locate(k, [Pointer.to(k, "read", view)], coalesce([view], axesOf(this.spec).groupAxes), this.group)[0];
  }

  /** One row of each of some views that are [...batch, query, entry], from entry `first` on. */
  rowOf(kind: "read" | "write", views: readonly View[], row: IrValue, first: IrValue = lift(0)): Stream[] {
    const { k } = this;
    if (views.length === 0) return [];
    const { groupAxes, rowAxes } = axesOf(this.spec);
    const origins = views.map((view) => Pointer.to(k, kind, view));
    const matrices = locate(k, origins, coalesce(views, groupAxes), this.group);
    return locate(k, matrices, coalesce(views, rowAxes), this.firstRow.add(row)).map((start, i) => {
      const stride = k.size(lastOf(views[i].strides));
      return { first: start.plus(first.mul(stride)).pin(k), stride };
    });
  }

  /**
   * Gives a function that prefetches part of a later key or value, which has `length` elements. The rows share that work,
   * so that the memory is busy while each of them computes.
   */
  prefetcher(row: IrValue, matrix: Pointer, stride: IrValue, length: number): (current: Pointer) => void {
    const { k, spec } = this;
    const lines = Math.ceil((length * widthOf(matrix.dtype)) / CACHE_LINE);
    const extents = axesOf(spec).rowAxes.map((axis) => spec.queries.shape[axis]);
    const fewestRows = Number(D.product(extents.filter((extent) => typeof extent === "number")));
    const share = Math.ceil(lines / Math.max(Math.min(fewestRows, TASK_ROWS), 1));
    const firstLine = row.mul(share).min(lines - share);
    const distance = k.let(stride.mul(LEAD * widthOf(matrix.dtype)).add(firstLine.mul(CACHE_LINE)));
    return (current) => {
      for (const line of range(share)) k.prefetch(current.address.add(distance).add(line * CACHE_LINE));
    };
  }
}

/** Reduces `count` terms of an axis of `extent`, and gives the result in each lane. */
function fold(k: KernelBuilder, monoid: Monoid, extent: D.Dim, count: IrValue, term: (at: Lanes) => IrValue): IrValue {
  const total = k.variable(floats(monoid.identity));
  forEachVector(k, extent, count, (at) =>
    k.set(total, monoid.combine(total, padded(k, term(at), at, monoid.identity))),
  );
  return acrossLanes(k, total, monoid.combine);
}

const vectorAt = ({ first }: Stream, { start }: Lanes) => first.plus(start).load("vf32");

/** A matrix in scratch memory. */
type RowAt = (row: IrValue) => Pointer;

/** Lanes run along the features of a key, and the sums of a vector of keys are then gathered into one. */
function dotProducts(
  k: KernelBuilder,
  { keys }: ChunkedSpec,
  task: ChunkTask,
  queryAt: RowAt,
  productsAt: RowAt,
): void {
  const { lanes } = k.target;
  const features = Number(keys.shape[keys.shape.length - 2]);
  const [featureStride, keyStride] = keys.strides.slice(-2).map((stride) => k.size(stride));
  const matrix = task.matrixOf(keys).plus(task.firstKey.mul(keyStride)).pin(k);
  function multiply(first: IrValue, count: number, store: (at: Pointer, sums: IrValue[]) => void): void {
    const corner = matrix.plus(first.mul(keyStride)).pin(k);
    const starts = range(count).map((i) => corner.plus(keyStride.mul(i)));
    k.for(0, task.rows, 1, (row) => {
      const query = queryAt(row).pin(k);
      if (featureStride.known === 1) starts.forEach(task.prefetcher(row, matrix, keyStride, features));
      const sums = starts.map(() => k.variable(floats(0)));
      forEachVector(k, features, lift(features), (at) => {
        const factor = k.let(query.plus(at.start).load("vf32"));
        const part = corner.plus(at.start.mul(featureStride)).pin(k);
        for (const [i, sum] of sums.entries()) {
          const stream = { first: part.plus(keyStride.mul(i)), stride: featureStride };
          const loaded = asVector(read(k, stream, { ...at, start: lift(0) }));
          k.set(sum, factor.fma(padded(k, loaded, at, 0), sum));
        }
      });
      store(productsAt(row).plus(first).pin(k), sums);
    });
  }
  const together = Math.max(lanes, 8);
  const whole = k.let(task.keys.and(-together));
  k.for(0, whole, together, (first) =>
    multiply(first, together, (at, sums) => {
      for (let i = 0; i < together; i += lanes) at.plus(i).store(k, sumsOfEach(k, sums.slice(i, i + lanes)));
    }),
  );
  k.for(whole, task.keys, 1, (key) =>
    multiply(key, 1, (at, [sum]) => at.store(k, acrossLanes(k, sum, SUM.combine).lane(0))),
  );
}

/** For keys that are stored transposed: a lane for each key. */
function sideBySide(k: KernelBuilder, { keys }: ChunkedSpec, task: ChunkTask, queryAt: RowAt, productsAt: RowAt): void {
  const [features, keyCount] = keys.shape.slice(-2);
  const featureStride = k.size(keys.strides[keys.strides.length - 2]);
  const matrix = task.matrixOf(keys).plus(task.firstKey).pin(k);
  forEachVector(k, keyCount, task.keys, ({ start }) =>
    k.for(0, task.rows, 1, (row) => {
      const sum = k.variable(floats(0));
      k.for(0, k.size(features), 1, (feature) => {
        const factor = queryAt(row).plus(feature).load("f32").splat();
        k.set(sum, factor.fma(matrix.plus(feature.mul(featureStride).add(start)).load("vf32"), sum));
      });
      productsAt(row).plus(start).store(k, sum);
    }),
  );
}

function emitScores(k: KernelBuilder, spec: ChunkedSpec): LaunchSize {
  const { queries, keys, scores, allScores, maxima, totals } = spec;
  const task = new ChunkTask(k, spec);
  const features = Number(lastOf(queries.shape));
  const keyCount = lastOf(keys.shape);
  const rowSize = CHUNK + inWholeVectors(features, k.target.lanes);
  const productsAt: RowAt = (row) => new Pointer("float32", k.scratch).plus(row.mul(rowSize));
  const queryAt: RowAt = (row) => productsAt(row).plus(CHUNK);

  k.for(0, task.rows, 1, (row) => {
    const [query] = task.rowOf("read", [queries], row);
    forEachVector(k, features, lift(features), (at) =>
      queryAt(row)
        .plus(at.start)
        .store(k, padded(k, asVector(read(k, query, at)), at, 0)),
    );
  });
  (lastOf(keys.strides) === 1 && features > 1 ? sideBySide : dotProducts)(k, spec, task, queryAt, productsAt);
  k.for(0, task.rows, 1, (row) => {
    const products = productsAt(row).pin(k);
    const operands = task.rowOf("read", scores.inputs, row, task.firstKey);
    const [stored] = task.rowOf("write", [allScores], row, task.firstKey);
    const greatest = fold(k, MAX, keyCount, task.keys, (at) => {
      const score = asVector(computeFormula(k, scores.formula, operands, at, products.plus(at.start).load("vf32")));
      stored.first.plus(at.start).store(k, score);
      return score;
    });
    // The scores of a chunk may all be -∞ though those of its row are not. Its total must then be 0, and not NaN.
    const maximum = k.let(greatest.max(LOWEST_FLOAT));
    const total = fold(k, SUM, keyCount, task.keys, (at) => raisedExp(k, k.let(vectorAt(stored, at).sub(maximum))));
    const [toMaximum, toTotal] = task.rowOf("write", [maxima, totals], row, task.chunk);
    toMaximum.first.store(k, maximum.lane(0));
    toTotal.first.store(k, total.mul(2 ** -RAISE).lane(0));
  });
  return {
    tasks: task.size.tasks,
    scratchBytes: 4 * TASK_ROWS * rowSize,
    flops: D.mul(task.size.scores, 2 * features),
  };
}

/** The vectors of a row of channels, in sets that are summed at once. */
function channelSets(channels: number, lanes: number): Lanes[][] {
  const parts = range(Math.ceil(channels / lanes)).map((v): Lanes => {
    const left = channels - v * lanes;
    return { start: lift(v * lanes), count: left < lanes ? lift(left) : undefined };
  });
  const sets = range(Math.ceil(parts.length / CHANNEL_VECTORS));
  return sets.map((set) => parts.slice(set * CHANNEL_VECTORS, (set + 1) * CHANNEL_VECTORS));
}

function emitMixes(k: KernelBuilder, spec: ChunkedSpec): LaunchSize {
  const { values, weights, allScores, maxima, totals, mixes } = spec;
  const { lanes } = k.target;
  const task = new ChunkTask(k, spec);
  const keyCount = lastOf(spec.keys.shape);
  const chunks = lastOf(maxima.shape);
  const channels = Number(lastOf(values.shape));
  const room = inWholeVectors(channels, lanes);
  const weightsAt: RowAt = (row) => new Pointer("float32", k.scratch).plus(row.mul(CHUNK + room));
  const sumsAt: RowAt = (row) => weightsAt(row).plus(CHUNK);

  k.for(0, task.rows, 1, (row) => {
    const [ofMaxima, ofTotals] = task.rowOf("read", [maxima, totals], row);
    const maximum = fold(k, MAX, chunks, k.size(chunks), (at) => vectorAt(ofMaxima, at));
    const raised = (stream: Stream, at: Lanes) => raisedExp(k, k.let(vectorAt(stream, at).sub(maximum)));
    const total = fold(k, SUM, chunks, k.size(chunks), (at) => raised(ofMaxima, at).mul(vectorAt(ofTotals, at)));
    const share = k.let(floats(1).div(total));
    const [stored, ...operands] = task.rowOf("read", [allScores, ...weights.inputs], row, task.firstKey);
    const into = { first: weightsAt(row).pin(k), stride: lift(1) };
    forEachVector(k, keyCount, task.keys, (at) =>
      emitFormula(k, weights.formula, [into, ...operands], at, raised(stored, at).mul(share)),
    );
    k.for(0, room, lanes, (i) => sumsAt(row).plus(i).store(k, floats(0)));
  });

  const [keyStride, channelStride] = values.strides.slice(-2).map((stride) => k.size(stride));
  const matrix = task.matrixOf(values).plus(task.firstKey.mul(keyStride)).pin(k);
  k.for(0, task.keys, VALUES_AT_ONCE, (first) => {
    const end = k.let(first.add(VALUES_AT_ONCE).min(task.keys));
    k.for(0, task.rows, 1, (row) => {
      const ofRow = weightsAt(row).pin(k);
      const prefetch = task.prefetcher(row, matrix, keyStride, channels);
      for (const [number, parts] of channelSets(channels, lanes).entries()) {
        const places = parts.map(({ start }) => ofRow.plus(CHUNK).plus(start));
        const sums = places.map((place) => k.variable(place.load("vf32")));
        k.for(first, end, 1, (key) => {
          const value = { first: matrix.plus(key.mul(keyStride)).pin(k), stride: channelStride };
          if (number === 0 && channelStride.known === 1) prefetch(value.first);
          const weight = k.let(ofRow.plus(key).load("f32").splat());
          for (const [i, sum] of sums.entries()) k.set(sum, weight.fma(asVector(read(k, value, parts[i])), sum));
        });
        for (const [i, sum] of sums.entries()) places[i].store(k, sum);
      }
    });
  });

  k.for(0, task.rows, 1, (row) => {
    const [{ first }] = task.rowOf("write", [mixes], row, task.chunk.mul(room));
    k.for(0, room, lanes, (i) => first.plus(i).store(k, sumsAt(row).plus(i).load("vf32")));
  });
  return {
    tasks: task.size.tasks,
    scratchBytes: 4 * TASK_ROWS * (CHUNK + room),
    flops: D.mul(task.size.scores, 2 * channels),
  };
}

function emitResults(k: KernelBuilder, { maxima, mixes, output, epilogue }: ChunkedSpec): LaunchSize {
  const channels = Number(lastOf(output.shape));
  const room = inWholeVectors(channels, k.target.lanes);
  const views = [mixes, output, ...epilogue.inputs];
  const rows = coalesce(views, range(output.shape.length - 1));
  const height = itemsPerTask(channels);
  const [firstRow, count] = blockOf(k, countOf(rows), height, k.task);
  const origins = views.map((view, i) => Pointer.to(k, i === 1 ? "write" : "read", view));
  k.for(firstRow, firstRow.add(count), 1, (row) => {
    const [parts, ...results] = locate(k, origins, rows, row).map((first, i) => ({
      first,
      stride: k.size(lastOf(views[i].strides)),
    }));
    forEachVector(k, channels, lift(channels), (at) => {
      const sum = k.variable(floats(0));
      k.for(0, k.size(lastOf(maxima.shape)), 1, (chunk) =>
        k.set(sum, sum.add(parts.first.plus(chunk.mul(room).add(at.start)).load("vf32"))),
      );
      emitFormula(k, epilogue.formula, results, at, sum);
    });
  });
  return { tasks: D.ceilDiv(countOf(rows), height) };
}

/** The launches get no tasks, and their buffers no memory, at sizes where `isOn` is 0. */
export function attendWithFewQueries(s: Schedule, spec: AttentionSpec, isOn: D.Dim): void {
  const { lanes } = s.target;
  const keyCount = lastOf(spec.keys.shape);
  const chunks = D.ceilDiv(keyCount, CHUNK);
  const room = inWholeVectors(Number(lastOf(spec.values.shape)), lanes);
  const entries = [D.mul(D.ceilDiv(keyCount, lanes), lanes), chunks, chunks, D.mul(chunks, room)];
  const [allScores, maxima, totals, mixes] = entries.map((count): View => {
    const shape = spec.output.shape.with(-1, count);
    return { ...s.allocate("float32", [D.product([isOn, ...shape])]), ...D.denseLayout(shape) };
  });
  const chunked = { ...spec, allScores, maxima, totals, mixes };
  s.launch("attention-scores", emitScores, chunked, isOn);
  s.launch("attention-mixes", emitMixes, chunked, isOn);
  s.launch("attention-results", emitResults, chunked, isOn);
}
