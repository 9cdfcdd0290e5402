/** The one driver of matrix products. A convolution is a product whose rows and depth each span several axes. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { Epilogue, MatmulSpec } from "../../../plan/kernel-calls.ts";
import { range } from "../../../tensor/shape.ts";
import { storedTypeOf } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { advance, blockOf, coalesce, countOf, estimate, evenPart, locate, splitLast, unravel } from "../loops/axes.ts";
import { emitFormula, NO_EPILOGUE } from "../loops/formula.ts";
import { forEachVector, streamsAlong } from "../loops/lanes.ts";
import { Pointer } from "../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { TILES, type TileName, tileShape } from "../tiles/index.ts";
import { multiplyRows, ROW_TABLE_BYTES, tabulateDepth } from "../tiles/multiply.ts";
import type { TileShape } from "../tiles/tile.ts";
import { copy, fillWithZeros, widened } from "./pointwise.ts";

/** output[...batch, ...rows, n] = epilogue(Σ a[...batch, ...rows, ...depth] * b[...batch, ...depth, n]) */
export interface ProductViews {
  readonly a: View;
  readonly b: View;
  readonly output: View;
  readonly epilogue: Epilogue;
  readonly batchRank: number;
  /** The default is the tile for floats. */
  readonly tile?: TileName;
}

/** How many elements of B a task reads. They stay in the L2 cache, while one tile of rows of A at a time is in L1. */
const BLOCK_OF_B = 32 * 1024;
const MAX_BLOCK_COLUMNS = 256;
const TASK_MULTIPLICATIONS = 2 ** 20;
const MIN_TASK_MULTIPLICATIONS = 2 ** 17;
const MIN_TASKS = 8;

/** [...batch, ...depth, n] as [...batch, panel, ...depth, column], with zeros past the last column. */
export function packPanels(s: Schedule, b: View, batchRank: number): View {
  const { columns } = tileShape(s.target);
  const last = b.shape.length - 1;
  const n = b.shape[last];
  const stride = b.strides[last];
  const whole = D.floorDiv(n, columns);
  const rest = D.mod(n, columns);
  const panels = D.ceilDiv(n, columns);
  const source: View = {
    ...b,
    shape: b.shape.with(last, columns).toSpliced(batchRank, 0, panels),
    strides: b.strides.toSpliced(batchRank, 0, D.mul(stride, columns)),
  };
  const wholePanels = (view: View) => D.sliceLayout(view, batchRank, 0, whole);
  const lastPanel = (view: View) => D.sliceLayout(view, batchRank, whole, D.min(rest, 1));
  const realColumns = (view: View) => D.sliceLayout(lastPanel(view), last + 1, 0, rest);
  return s.packed(b, `panels after ${batchRank}`, (constant) => {
    const packed = s.allocate(storedTypeOf(b), source.shape, { constant });
    copy(s, wholePanels(source), wholePanels(packed));
    if (rest !== 0) {
      fillWithZeros(s, lastPanel(packed));
      copy(s, realColumns(source), realColumns(packed));
    }
    return packed;
  });
}

/** Cuts a product into tasks of `height` rows by `width` columns. */
function blockShape(tile: TileShape, batch: D.Dim, m: D.Dim, n: D.Dim, depth: D.Dim) {
  const rowTiles = Math.ceil(estimate(m) / tile.rows);
  const panels = Math.ceil(estimate(n) / tile.columns);
  const perTile = tile.rows * tile.columns * Math.max(estimate(depth), 16);
  const fitting = Math.min(BLOCK_OF_B / estimate(depth), MAX_BLOCK_COLUMNS) / tile.columns;
  // With few rows, only the columns can spread over threads.
  const spread = (panels * estimate(batch) * (typeof m === "number" ? rowTiles : 1)) / MIN_TASKS;
  const wanted = Math.min(fitting, Math.max(spread, MIN_TASK_MULTIPLICATIONS / perTile));
  const panelsPerBlock = wanted < 1 ? 1 : 2 * Math.ceil(evenPart(panels, Math.ceil(wanted)) / 2);
  const columnBlocks = estimate(batch) * Math.ceil(panels / panelsPerBlock);
  const perRowTile = perTile * Math.min(panels, panelsPerBlock);
  const share = Math.max((rowTiles * columnBlocks) / MIN_TASKS, MIN_TASK_MULTIPLICATIONS / perRowTile);
  const tilesPerBlock = evenPart(rowTiles, Math.ceil(Math.min(TASK_MULTIPLICATIONS / perRowTile, share)));
  return { height: tilesPerBlock * tile.rows, width: panelsPerBlock * tile.columns };
}

/** `b` must be packed in panels, with a stride of 0 on each batch axis along which it is shared. */
function emitProduct(
  k: KernelBuilder,
  { a, b, output, epilogue, batchRank, tile: tileName = "floats" }: ProductViews,
): LaunchSize {
  const tile = tileShape(k.target, tileName);
  const results = [output, ...epilogue.inputs];
  const last = output.shape.length - 1;
  const isBatch = (axis: number) => axis < batchRank && b.strides[axis] !== 0;
  const rowAxes = range(last).filter((axis) => !isBatch(axis));
  const batch = coalesce([a, b, ...results], range(last).filter(isBatch));
  const rowsOfA = coalesce([a], rowAxes);
  const rowsOfResults = coalesce(results, rowAxes);
  const depth = coalesce([a], range(a.shape.length).slice(last));
  const [, columns] = splitLast(coalesce(results, [last]), results.length);
  const m = countOf(rowsOfA);
  const n = columns.extent;
  const depthSize = countOf(depth);

  const { height, width: usual } = blockShape(tile, countOf(batch), m, n, depthSize);
  // A product with few rows is limited by memory, which is fastest with many streams. So blocks are a multiple of the
  // widest tile.
  const widest = tile.rows * tile.columns;
  const width = estimate(n) >= 2 * widest ? widest * Math.ceil(usual / widest) : usual;
  const hasMany = D.min(D.floorDiv(m, Math.floor(tile.rows / 2) + 1), 1);
  const byRows = (few: D.Dim, many: D.Dim) => D.add(few, D.mul(hasMany, D.sub(many, few)));
  const blockWidth = byRows(width, usual);
  const grid = [countOf(batch), byRows(D.ceilDiv(n, width), D.ceilDiv(n, usual)), D.ceilDiv(m, height)];

  const [position, columnBlock, rowBlock] = unravel(k, k.task, grid);
  const [firstRow, rowCount] = blockOf(k, m, height, rowBlock);
  const [firstColumn, columnCount] = blockOf(k, n, blockWidth, columnBlock);
  const origins = [a, b, ...results].map((view, i) => Pointer.to(k, i === 2 ? "write" : "read", view));
  const [matrixA, matrixB, ...resultMatrices] = locate(k, origins, batch, position);
  const resultCorners = advance(k, resultMatrices, columns, firstColumn);
  const sums = new Pointer("float32", k.scratch, ROW_TABLE_BYTES);
  const panels = matrixB.plus(firstColumn.mul(k.size(depthSize))).pin(k);
  const runs = tabulateDepth(k, depth, sums.plus(tile.rows * width).address);

  const endRow = k.let(firstRow.add(rowCount));
  k.for(firstRow, endRow, tile.rows, (row) => {
    const rows = k.let(endRow.sub(row).min(tile.rows));
    multiplyRows(k, {
      tile: tileName,
      rows,
      rowOfA: (i) => locate(k, [matrixA], rowsOfA, row.add(i))[0],
      depth: runs,
      b: panels,
      count: columnCount,
      sums,
      sumsStride: width,
      next: {
        b: panels.plus(k.size(depthSize).mul(k.size(blockWidth))),
        part: row.div(tile.rows),
        parts: k.size(D.ceilDiv(m, tile.rows)),
      },
    });
    k.for(0, rows, 1, (i) => {
      const streams = streamsAlong(k, locate(k, resultCorners, rowsOfResults, row.add(i)), columns);
      const sumsOfRow = sums.plus(i.mul(width)).pin(k);
      forEachVector(k, n, columnCount, (lanes) =>
        emitFormula(k, epilogue.formula, streams, lanes, sumsOfRow.plus(lanes.start).load(TILES[tileName].sums)),
      );
    });
  });
  return {
    tasks: D.product(grid),
    scratchBytes: D.add(ROW_TABLE_BYTES + 4 * tile.rows * width, runs.bytes),
    flops: D.mul(2 * TILES[tileName].termsPerElement, D.product(output.shape), depthSize),
  };
}

/** A product whose B is already packed in the panels of its tile. */
export function productOfPanels(s: Schedule, name: string, spec: ProductViews): void {
  s.launch(name, emitProduct, spec);
}

/** A product of floats. */
export function product(s: Schedule, name: string, spec: ProductViews): void {
  const { b, batchRank } = spec;
  const isShared = (axis: number) => axis < batchRank && b.strides[axis] === 0;
  const panels = packPanels(
    s,
    { ...b, shape: b.shape.map((extent, axis) => (isShared(axis) ? 1 : extent)) },
    batchRank,
  );
  const strides = panels.strides.map((stride, axis) => (isShared(axis) ? 0 : stride));
  productOfPanels(s, name, { ...spec, b: { ...panels, strides } });
}

export function matmul(s: Schedule, { a, b, output, epilogue = NO_EPILOGUE }: MatmulSpec): void {
  product(s, "matmul", { a: widened(s, a), b, output, epilogue, batchRank: a.shape.length - 2 });
}
