/** The loops that run a tile along the rows of A and the panels of B. All products share this code. */
import * as D from "../../../dims/index.ts";
import { countOf, type LoopAxis, splitLast } from "../../../plan/loop-axes.ts";
import { isHalf } from "../../../tensor/halves.ts";
import { range } from "../../../tensor/shape.ts";
import { CACHE_LINE, widthOf } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { routine } from "../ir/routine.ts";
import { constant, type IrOperand, type IrValue, lift } from "../ir/value.ts";
import { locate } from "../loops/axes.ts";
import { IndexTable, Pointer } from "../loops/pointer.ts";
import { type PrefetchList, prefetchesWindows, prefetchNextWindow, usesPrefetchLists } from "../loops/prefetch.ts";
import { TILES, type TileName, tileShape } from "./index.ts";

/**
 * The prefetch distance in its own panel, in elements, for a tile that has too few rows to hide the memory's latency.
 */
const STREAM_LEAD = 256;

/**
 * Where no more than `FEW_SHARERS` tiles of rows share a block of B, memory limits the product. Several streams of
 * prefetches then bring the next block sooner than one does.
 */
const STREAMS = 4;
const FEW_SHARERS = 3;

const OPERANDS = [
  "starts",
  "runs",
  "runOffsets",
  "run",
  "step",
  "b",
  "pitch",
  "count",
  "sums",
  "sumsStride",
  "continues",
  "widened",
  "ahead",
  "pace",
  "gap",
  "listed",
  "listEnd",
  "isStreamed",
] as const;
type TileOperands = Record<(typeof OPERANDS)[number] | "rowTiles", IrValue>;

const floatsAt = (address: IrValue) => new Pointer("float32", address);

/** Whether a tile of few rows takes one panel at a time, and so reads B from start to end. */
const readsInOrder = (k: KernelBuilder, given: TileOperands) =>
  prefetchesWindows(k.target) ? given.isStreamed.ne(0) : lift(0, "bool");

/** A tile that `widens` stores the vectors of B as it has converted them. */
interface TileKind {
  readonly tile: TileName;
  readonly widens: boolean;
  readonly rows: number;
}

/** Tiles of `rows` by `vectors`, side by side until they cover `count` columns, in `rowTiles` bands. A tile may span several panels. */
const tiles = routine(
  [...OPERANDS, "rowTiles"],
  (k, given, { tile, widens, rows, vectors, streams }: TileKind & { vectors: number; streams: number }) => {
    const { starts, runs, runOffsets, run, step, count, sumsStride, pace } = given;
    const { lanes, unrolledSteps = 1 } = k.target;
    const shape = tileShape(k.target, tile);
    const panelSize = k.let(runs.mul(run).mul(shape.columns));
    // Only the last panel can be narrower than usual.
    const hasWholePanels =
      vectors * lanes > shape.columns || (vectors * lanes === shape.columns && rows === shape.rows);
    const pitch = hasWholePanels ? lift(shape.columns) : given.pitch;
    const offsets = range(vectors).map((v) => v * lanes);
    const { sums, elementOfB, loadA, loadB, multiplyAdd } = TILES[tile];
    const panelAt = (address: IrValue) => new Pointer(elementOfB, address);
    const ahead = k.variable(given.ahead);
    const listed = k.variable(given.listed);

    function prefetchForLater(): void {
      for (const stream of range(streams)) k.prefetch(ahead.add(given.gap.mul(stream)));
      k.set(ahead, ahead.add(pace));
      if (!usesPrefetchLists(k.target)) return;
      k.if(listed.ne(given.listEnd), () => {
        k.prefetch(new IndexTable(listed).get(0));
        k.set(listed, listed.add(IndexTable.bytes(1)));
      });
    }

    function tileAt(firstRow: IrValue, column: IrValue): void {
      const totals = range(rows).map(() => offsets.map(() => k.variable(constant(0, sums))));
      const forEachTotal = (visit: (total: IrValue, place: Pointer) => void) => {
        for (const [i, vectorsOfRow] of totals.entries()) {
          const row = floatsAt(given.sums)
            .plus(column.add(sumsStride.mul(firstRow.add(i))))
            .pin(k);
          for (const [v, total] of vectorsOfRow.entries()) visit(total, row.plus(offsets[v]));
        }
      };
      k.if(given.continues.ne(0), () => forEachTotal((total, place) => k.set(total, place.load(sums))));
      const b = k.variable(panelAt(given.b).plus(column.mul(runs).mul(run)).address);
      const copy = widens ? k.variable(floatsAt(given.widened).plus(column.mul(runs).mul(run)).address) : undefined;
      const inB = (offset: number) =>
        panelAt(b)
          .plus(panelSize.mul(Math.floor(offset / shape.columns)))
          .plus(offset % shape.columns);

      /** Adds one term to each total, and returns the vectors of B. */
      function addTerms(ofA: readonly Pointer[], rowInB: number): IrValue[] {
        const rowOfB = offsets.map((offset) => k.let(loadB(inB(offset).plus(pitch.mul(rowInB)))));
        for (const [i, element] of ofA.entries()) {
          const factor = k.let(loadA(element).splat());
          for (const [v, total] of totals[i].entries()) k.set(total, multiplyAdd(factor, rowOfB[v], total));
        }
        return rowOfB;
      }

      const rowsOfA = range(rows).map((i) => k.let(new IndexTable(starts).get(firstRow.add(i))));

      function prefetchOwnPanels(): void {
        const width = widthOf(elementOfB);
        const lines = offsets.filter((offset) => (width * offset) % CACHE_LINE === 0);
        k.if(
          vectors * lanes === shape.columns ? readsInOrder(k, given) : lift(0, "bool"),
          () => prefetchNextWindow(k, b, width * shape.columns),
          () => {
            for (const offset of lines) k.prefetch(inB(offset).plus(STREAM_LEAD).address);
          },
        );
      }

      function stepByStep(runOffset: IrValue): void {
        const along = k.variable(runOffset);
        const end = k.let(panelAt(b).plus(run.mul(pitch)).address);
        k.repeat(() => {
          const rowOfB = addTerms(
            rowsOfA.map((start) => floatsAt(start.add(along))),
            0,
          );
          if (copy) {
            for (const [v, vector] of rowOfB.entries()) floatsAt(copy).plus(offsets[v]).store(k, vector);
            k.set(copy, floatsAt(copy).plus(pitch).address);
          }
          if (rows === shape.rows) prefetchForLater();
          else prefetchOwnPanels();
          k.set(along, floatsAt(along).plus(step).address);
          k.set(b, panelAt(b).plus(pitch).address);
        }, b.ne(end));
      }

      /**
       * For a run of consecutive elements. The steps of one turn share their addresses, and differ by constant offsets.
       * Each has its own test for the end, which also stops V8 from loading the operands of all before it uses any.
       */
      function unrolled(runOffset: IrValue): void {
        const places = rowsOfA.map((start) => k.variable(start.add(runOffset)));
        const left = k.variable(run);
        function stepsFrom(first: number): void {
          addTerms(
            places.map((place) => floatsAt(place).plus(first)),
            first,
          );
          if (first + 1 < unrolledSteps) k.if(lift(first + 1).lt(left), () => stepsFrom(first + 1));
        }
        k.repeat(() => {
          stepsFrom(0);
          for (const place of places) k.set(place, floatsAt(place).plus(unrolledSteps).address);
          k.set(b, panelAt(b).plus(pitch.mul(unrolledSteps)).address);
          k.set(left, left.sub(unrolledSteps));
        }, lift(0).lt(left));
        // The last turn may have moved past the end of the run.
        k.set(b, panelAt(b).plus(left.mul(pitch)).address);
      }

      const forEachRun = (body: (runOffset: IrValue) => void) =>
        k.for(0, runs, 1, (i) => body(new IndexTable(runOffsets).get(i)));
      const mayUnroll = unrolledSteps > 1 && rows === shape.rows && hasWholePanels && !widens;
      k.if(
        mayUnroll ? step.eq(1) : lift(0, "bool"),
        () => forEachRun(unrolled),
        () => forEachRun(stepByStep),
      );
      forEachTotal((total, place) => place.store(k, total));
    }

    k.for(0, rows === shape.rows ? given.rowTiles.mul(rows) : rows, rows, (firstRow) =>
      k.for(0, count, vectors * lanes, (column) => tileAt(firstRow, column)),
    );
  },
);

/**
 * Covers the columns with the widest tiles that fit. Widths count vectors, and the last width takes the columns that
 * are left.
 */
function cover(k: KernelBuilder, given: TileOperands, kind: TileKind, widths: readonly number[]): void {
  const { tile } = kind;
  const { lanes } = k.target;
  const { columns, rows } = tileShape(k.target, tile);
  const vectorsLeft = k.variable(given.count.add(lanes - 1).div(lanes));
  const done = k.variable(lift(0));
  for (const [i, vectors] of widths.entries()) {
    const isLast = i === widths.length - 1;
    const fitting = isLast ? vectorsLeft : vectorsLeft.div(vectors).mul(vectors);
    const taken = k.let(vectors * lanes > columns ? readsInOrder(k, given).select(lift(0), fitting) : fitting);
    k.if(taken.ne(0), () => {
      const skipped = k.let(done.mul(given.runs).mul(given.run));
      const b = new Pointer(TILES[tile].elementOfB, given.b).plus(skipped).address;
      const widened = floatsAt(given.widened).plus(skipped).address;
      const sums = floatsAt(given.sums).plus(done).address;
      const ahead = given.ahead.add(skipped.div(columns).mul(given.pace).mul(given.rowTiles));
      const pitch = isLast || vectors * lanes < columns ? given.pitch : columns;
      const run = (streams: number) =>
        tiles(k, { ...given, b, pitch, widened, sums, ahead, count: taken.mul(lanes) }, { ...kind, vectors, streams });
      const isMain = i === 0 && kind.rows === rows && usesPrefetchLists(k.target);
      k.if(
        isMain ? given.gap.ne(0) : lift(0, "bool"),
        () => run(STREAMS),
        () => run(1),
      );
      // Only a tile of whole panels can be followed by another.
      const endsPanel = (vectors * lanes) % columns === 0;
      k.set(vectorsLeft, endsPanel ? vectorsLeft.sub(taken) : 0);
      k.set(done, done.add(taken.mul(lanes)));
    });
  }
}

const anyTiles = routine([...OPERANDS, "rows"], (k, given, { tile, widens }: Omit<TileKind, "rows">) => {
  const shape = tileShape(k.target, tile);
  const perPanel = shape.columns / k.target.lanes;
  const widthsFor = (rows: number) => {
    if (rows === shape.rows) return range(perPanel).map((i) => perPanel - i);
    // With few rows, a tile spans several panels, so that more sums and more loads are in flight.
    const most = Math.floor(shape.rows / rows);
    return [...new Set([most, Math.min(most, 2), 1]), 1].map((panels) => panels * perPanel);
  };
  const rowTiles = k.let(given.rows.div(shape.rows));
  k.if(rowTiles.ne(0), () =>
    cover(k, { ...given, rowTiles }, { tile, widens, rows: shape.rows }, widthsFor(shape.rows)),
  );
  const done = k.let(rowTiles.mul(shape.rows));
  const starts = k.let(given.starts.add(done.mul(IndexTable.bytes(1))));
  const sums = k.let(floatsAt(given.sums).plus(done.mul(given.sumsStride)).address);
  for (let rows = shape.rows - 1; rows > 0; rows--)
    k.if(given.rows.sub(done).eq(rows), () =>
      cover(k, { ...given, starts, sums, rowTiles: lift(1) }, { tile, widens: false, rows }, widthsFor(rows)),
    );
});

/** The most rows that `multiplyRows` takes. */
export const MAX_ROWS = 48;

/** Scratch memory that `multiplyRows` needs for itself. */
export const ROW_TABLE_BYTES = IndexTable.bytes(MAX_ROWS);

/** A row of A is `runs` runs of `run` elements, `step` apart. A table holds the byte offset of each, and none is empty. */
export type DepthRuns = Record<"runs" | "runOffsets" | "run" | "step", IrOperand>;

/** Writes the table of offsets for the axes of A that are summed over, and returns its size with it. */
export function tabulateDepth(
  k: KernelBuilder,
  axes: readonly LoopAxis[],
  table: IrValue,
): DepthRuns & { readonly bytes: D.Dim } {
  const [outer, { extent, strides }] = splitLast(axes, 1);
  const runs = k.let(
    k
      .size(extent)
      .eq(0)
      .select(lift(0), k.size(countOf(outer))),
  );
  k.for(0, runs, 1, (i) => {
    const [offset] = locate(k, [floatsAt(lift(0))], outer, i);
    new IndexTable(table).set(k, i, offset.address);
  });
  return {
    runs,
    runOffsets: table,
    run: k.size(extent),
    step: k.size(strides[0]),
    bytes: D.mul(IndexTable.bytes(1), countOf(outer)),
  };
}

/** Strides count elements. */
export interface RowProduct {
  /** The default is the tile for the floats that B holds. */
  readonly tile?: TileName;
  /** From 1 to `MAX_ROWS`. */
  readonly rows: IrOperand;
  /** The code that this emits is run once for each row, in order. */
  rowOfA(row: IrValue): Pointer;
  readonly depth: DepthRuns;
  /** The first of the consecutive panels that hold `count` columns. */
  readonly b: Pointer;
  readonly count: IrOperand;
  /** The distance between the rows of the last panel, if `count` does not fill it. Loads may run a whole row past it. */
  readonly pitch?: number;
  /** Has room for whole panels in each row. */
  readonly sums: Pointer;
  readonly sumsStride: IrOperand;
  /** Unless this is 0, the products are added to what `sums` holds. */
  readonly continues?: IrOperand;
  /** If B holds floats of two bytes, a tile of all its rows leaves their float32 form here, laid out as B is. */
  readonly widened?: Pointer;
  /** Whether B comes from memory and serves no other rows. */
  readonly isStreamed?: IrValue;
  /** More memory to prefetch. */
  readonly needed?: PrefetchList;
  /** Memory to prefetch, of the size of B. The work is shared by `parts` tiles of rows, and the first of these is number `part`. */
  readonly next?: { readonly b: Pointer; readonly part: IrValue; readonly parts: IrValue };
}

/** The operands that tell a tile what to prefetch. Its streams lie `gap` bytes apart, and advance by `pace` in each step. */
function prefetchesOf(k: KernelBuilder, product: RowProduct, columns: number) {
  const { depth, count, needed, next, pitch = columns } = product;
  const list = {
    listed: needed?.start ?? 0,
    listEnd: needed?.end ?? 0,
    isStreamed: product.isStreamed?.select(lift(1), 0) ?? 0,
  };
  if (!next) return { ...list, ahead: product.b.address, pace: 0, gap: 0 };
  const panels = lift(count)
    .add(columns - 1)
    .div(columns);
  const steps = k.let(panels.mul(depth.runs).mul(depth.run));
  const hasMainTile = usesPrefetchLists(k.target) ? lift(columns).le(count) : lift(0, "bool");
  const hasStreams = k.let(hasMainTile.and(next.parts.le(FEW_SHARERS)));
  const rowBytes = k.let(lift(count).le(pitch).select(lift(pitch), columns).mul(widthOf(next.b.dtype)));
  const streamBytes = k.let(hasStreams.select(rowBytes.div(STREAMS), rowBytes));
  const pace = k.let(streamBytes.add(next.parts).sub(1).div(next.parts));
  const gap = hasStreams.select(steps.mul(streamBytes), 0);
  return { ...list, ahead: next.b.address.add(steps.mul(pace).mul(next.part)), pace, gap };
}

/** sums[row][column] = Σ A[row][d] * B[d][column]. It takes the first `ROW_TABLE_BYTES` of the scratch memory. */
export function multiplyRows(k: KernelBuilder, product: RowProduct): void {
  const { rows, rowOfA, depth, b, count, sums, sumsStride, continues = 0, widened } = product;
  const tile = isHalf(b.dtype) ? b.dtype : (product.tile ?? "floats");
  const { columns } = tileShape(k.target, tile);
  const { pitch = columns } = product;
  k.for(0, rows, 1, (i) => {
    const row = rowOfA(i);
    if (isHalf(row.dtype)) throw new TypeError("the rows of A must be widened first");
    new IndexTable(k.scratch).set(k, i, row.address);
  });
  const operands = { ...depth, rows, starts: k.scratch, b: b.address, pitch, count, widened: widened?.address ?? 0 };
  anyTiles(
    k,
    { ...operands, sums: sums.address, sumsStride, continues, ...prefetchesOf(k, product, columns) },
    { tile, widens: widened !== undefined && isHalf(b.dtype) },
  );
}
