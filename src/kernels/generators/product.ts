/** The one driver of matrix products. A convolution is a product whose rows and depth each span several axes. */
import * as D from "../../dims/index.ts";
import { range } from "../../tensor/shape.ts";
import type { Epilogue, View } from "../contract.ts";
import type { Builder } from "../ir/builder.ts";
import { lift, type Value } from "../ir/value.ts";
import { advance, blockOf, coalesce, countOf, estimate, locate, splitLast, unravel } from "../loops/axes.ts";
import { emitFormula, NO_EPILOGUE } from "../loops/formula.ts";
import { forEachVector, streamsAlong } from "../loops/lanes.ts";
import { Pointer } from "../loops/pointer.ts";
import type { Schedule, Work } from "../schedule.ts";
import { copy, fillWithZeros } from "./pointwise.ts";
import { emitTile, tileShape } from "./product-tile.ts";

/** output[...batch, ...rows, n] = epilogue(Σ a[...batch, ...rows, ...depth] * b[...batch, ...depth, n]) */
export interface Product {
  readonly a: View;
  readonly b: View;
  readonly output: View;
  readonly epilogue: Epilogue;
  readonly batchRank: number;
}

/** A task's columns of B, in elements. They stay in L2 while its rows go by, a tile at a time, in L1. */
const BLOCK_OF_B = 32 * 1024;
const MAX_BLOCK_COLUMNS = 256;
const TASK_MULTIPLICATIONS = 2 ** 20;

/** [...batch, ...depth, n] as [...batch, panel, ...depth, column], with zeros past the last column. */
function packPanels(s: Schedule, b: View, batchRank: number): View {
  const { columns } = tileShape(s.target);
  const last = b.shape.length - 1;
  const [n, stride] = [b.shape[last], b.strides[last]];
  const [whole, rest, panels] = [D.floorDiv(n, columns), D.mod(n, columns), D.ceilDiv(n, columns)];
  const source: View = {
    ...b,
    shape: b.shape.with(last, columns).toSpliced(batchRank, 0, panels),
    strides: b.strides.toSpliced(batchRank, 0, D.mul(stride, columns)),
  };
  const wholePanels = (view: View) => D.sliceLayout(view, batchRank, 0, whole);
  const lastPanel = (view: View) => D.sliceLayout(view, batchRank, whole, D.min(rest, 1));
  const realColumns = (view: View) => D.sliceLayout(lastPanel(view), last + 1, 0, rest);
  return s.packed(b, `panels after ${batchRank}`, (constant) => {
    const packed = s.allocate("float32", source.shape, { constant });
    copy(s, wholePanels(source), wholePanels(packed));
    if (rest !== 0) {
      fillWithZeros(s, lastPanel(packed));
      copy(s, realColumns(source), realColumns(packed));
    }
    return packed;
  });
}

/** `b` is in panels, with a stride of 0 on each batch axis that shares it. */
function emitProduct(k: Builder, { a, b, output, epilogue, batchRank }: Product): Work {
  const tile = tileShape(k.target);
  const results = [output, ...epilogue.inputs];
  const last = output.shape.length - 1;
  const isBatch = (axis: number) => axis < batchRank && b.strides[axis] !== 0;
  const rowAxes = range(last).filter((axis) => !isBatch(axis));
  const batch = coalesce([a, b, ...results], range(last).filter(isBatch));
  const [rowsOfA, rowsOfResults] = [coalesce([a], rowAxes), coalesce(results, rowAxes)];
  const depth = coalesce([a], range(a.shape.length).slice(last));
  const [, columns] = splitLast(coalesce(results, [last]), results.length);
  const [m, n, depthSize] = [countOf(rowsOfA), columns.extent, countOf(depth)];

  // A lone row takes `tile.rows` panels at once, so a block holds a multiple of that where it can.
  const fitting = Math.min(BLOCK_OF_B / estimate(depthSize), MAX_BLOCK_COLUMNS) / tile.columns;
  const isWide = fitting >= tile.rows || typeof m !== "number" || m < tile.rows;
  const panelsPerBlock = isWide ? tile.rows * Math.ceil(fitting / tile.rows) : Math.ceil(fitting);
  const width = panelsPerBlock * tile.columns;
  const perTile = tile.rows * Math.min(width, estimate(n)) * Math.max(estimate(depthSize), 16);
  const height = tile.rows * Math.ceil(TASK_MULTIPLICATIONS / perTile);
  const grid = [countOf(batch), D.ceilDiv(n, width), D.ceilDiv(m, height)];

  const [position, columnBlock, rowBlock] = unravel(k, k.task, grid);
  const [firstRow, rowCount] = blockOf(k, m, height, rowBlock);
  const [firstColumn, columnCount] = blockOf(k, n, width, columnBlock);
  const origins = [a, b, ...results].map((view, i) => Pointer.to(k, i === 2 ? "write" : "read", view));
  const [matrixA, matrixB, ...resultMatrices] = locate(k, origins, batch, position);
  const resultCorners = advance(k, resultMatrices, columns, firstColumn);
  const sums = new Pointer("float32", k.scratch);

  /** Fills `rows` rows of `sums`. The fewer the rows, the more panels go at once, to keep as many sums in flight. */
  function multiplyRows(row: Value, rows: number): void {
    const isEven = rowsOfA.length <= 1;
    const rowStarts = range(isEven ? 1 : rows).map((i) => locate(k, [matrixA], rowsOfA, row.add(i))[0]);
    const rowOffsets = range(isEven ? rows : 1).map((i) => k.size(rowsOfA[0]?.strides[0] ?? 0).mul(i));
    const multiply = (panels: number) => (column: Value) => {
      const panel = matrixB.plus(firstColumn.add(column).mul(k.size(depthSize)));
      emitTile(k, { rowStarts, rowOffsets, depth, panel, panels, sums: sums.plus(column), sumsStride: width });
    };
    const together = Math.floor(tile.rows / rows);
    const stride = together * tile.columns;
    const grouped = together > 1 ? k.let(columnCount.div(stride).mul(stride)) : lift(0);
    k.for(0, grouped, stride, multiply(together));
    k.for(grouped, columnCount, tile.columns, multiply(1));
  }

  const canOccur = (rows: number) => typeof m !== "number" || (rows === tile.rows ? m >= rows : rows === m % tile.rows);
  const heights = range(tile.rows + 1).filter((rows) => rows > 0 && canOccur(rows));
  const endRow = k.let(firstRow.add(rowCount));
  k.for(firstRow, endRow, tile.rows, (row) => {
    const rows = heights.length === 1 ? lift(heights[0]) : k.let(endRow.sub(row).min(tile.rows));
    for (const candidate of heights) k.if(rows.eq(candidate), () => multiplyRows(row, candidate));
    k.for(0, rows, 1, (i) => {
      const streams = streamsAlong(k, locate(k, resultCorners, rowsOfResults, row.add(i)), columns);
      const sumsOfRow = sums.plus(i.mul(width)).pin(k);
      forEachVector(k, n, columnCount, (lanes) =>
        emitFormula(k, epilogue.formula, streams, lanes, sumsOfRow.plus(lanes.start).load("vf32")),
      );
    });
  });
  return {
    tasks: D.product(grid),
    scratchBytes: 4 * tile.rows * width,
    flops: D.mul(2, D.product(output.shape), depthSize),
  };
}

export function product(s: Schedule, name: string, spec: Product): void {
  const { b, batchRank } = spec;
  const isShared = (axis: number) => axis < batchRank && b.strides[axis] === 0;
  const panels = packPanels(
    s,
    { ...b, shape: b.shape.map((extent, axis) => (isShared(axis) ? 1 : extent)) },
    batchRank,
  );
  const strides = panels.strides.map((stride, axis) => (isShared(axis) ? 0 : stride));
  s.launch(name, emitProduct, { ...spec, b: { ...panels, strides } });
}

export interface MatmulSpec {
  /** [...batch, M, K] */
  readonly a: View;
  /** [...batch, K, N] */
  readonly b: View;
  readonly output: View;
  readonly epilogue?: Epilogue;
}

export function matmul(s: Schedule, { a, b, output, epilogue = NO_EPILOGUE }: MatmulSpec): void {
  product(s, "matmul", { a, b, output, epilogue, batchRank: a.shape.length - 2 });
}
