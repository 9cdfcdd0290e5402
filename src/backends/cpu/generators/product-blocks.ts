/** How a product is cut up: into tasks for the threads, and into parts that fit the caches. */
import * as D from "../../../dims/index.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { type IrValue, lift } from "../ir/value.ts";
import { blockOf, estimate, evenPart, unravel } from "../loops/axes.ts";
import { IndexTable, Pointer } from "../loops/pointer.ts";
import { tileShape } from "../tiles/index.ts";
import { MATRIX_ROWS } from "../tiles/matrices.ts";
import { type DepthRuns, MAX_ROWS } from "../tiles/multiply.ts";
import type { TileShape } from "../tiles/tile.ts";

/** How many elements of B a task reads. They stay in the L2 cache, while one tile of rows of A at a time is in L1. */
const BLOCK_OF_B = 32 * 1024;
const MAX_BLOCK_COLUMNS = 256;
const TASK_MULTIPLICATIONS = 2 ** 20;
const MIN_TASK_MULTIPLICATIONS = 2 ** 17;

/** From this depth, a panel of B would crowd the L2 cache. The sum is then taken in slabs of at most `SLAB_DEPTH`. */
const DEEP = 1025;
export const SLAB_DEPTH = 384;
/** The most rows in a task that does some work on B for all of them: reading a slab from memory, or widening it. */
const TALL = 256;

/** A band of several tiles of rows repays the calls and tables that start it. Its sums should stay in the L1 cache. */
const BAND_STEPS = 384;
const BAND_SUMS = 4096;

export interface ProductSizes {
  readonly batch: D.Dim;
  readonly m: D.Dim;
  readonly n: D.Dim;
  /** The depth is `runs` runs of `run` elements. */
  readonly runs: D.Dim;
  readonly run: D.Dim;
  /** How many tasks there should be, if the product is large enough to share among threads. */
  readonly minTasks: number;
}

export interface Blocks {
  /** The rows and columns of a task. */
  readonly height: number;
  readonly width: D.Dim;
  readonly columnBlocks: D.Dim;
  /** The rows that are multiplied at a time, before their epilogue. */
  readonly band: number;
  /** The greatest value of `width`. */
  readonly maxWidth: number;
  /**
   * For a deep product, how many runs, and how much of each, a slab has, and how many columns are multiplied at a time.
   * A slab of several runs has the whole of each.
   */
  readonly slab?: { readonly runs: D.Dim; readonly run: D.Dim; readonly columns: D.Dim };
}

const roundUp = (count: number, unit: number) => unit * Math.ceil(count / unit);

function taskShape(
  tile: TileShape,
  { batch, m, n, runs, run, minTasks }: ProductSizes,
  isDeep: boolean,
  isTall: boolean,
) {
  const depth = estimate(D.mul(runs, run));
  const rowTiles = Math.ceil(estimate(m) / tile.rows);
  const panels = Math.ceil(estimate(n) / tile.columns);
  const perTile = tile.rows * tile.columns * Math.max(depth, 16);
  const fitting = Math.min(isDeep ? Infinity : BLOCK_OF_B / depth, MAX_BLOCK_COLUMNS) / tile.columns;
  // With few rows, only the columns can spread over threads.
  const rowBlocks = typeof m !== "number" ? 1 : isTall ? Math.ceil(m / TALL) : rowTiles;
  const spread = (panels * estimate(batch) * rowBlocks) / minTasks;
  const wanted = Math.min(fitting, Math.max(spread, MIN_TASK_MULTIPLICATIONS / perTile));
  const panelsPerBlock = wanted <= 1 ? 1 : 2 * Math.ceil(evenPart(panels, Math.ceil(wanted)) / 2);
  const columnBlocks = estimate(batch) * Math.ceil(panels / panelsPerBlock);
  const perRowTile = perTile * Math.min(panels, panelsPerBlock);
  const share = Math.max((rowTiles * columnBlocks) / minTasks, MIN_TASK_MULTIPLICATIONS / perRowTile);
  const most = isTall ? TALL / tile.rows : TASK_MULTIPLICATIONS / perRowTile;
  const tilesPerBlock = evenPart(rowTiles, Math.ceil(Math.min(most, share)));
  return {
    height: tilesPerBlock * tile.rows,
    width: Math.min(panelsPerBlock, typeof n === "number" ? panels : Infinity) * tile.columns,
  };
}

/** `widensB` says that each task converts its part of B, so that tasks should have many rows. */
export function blocksOf(tile: TileShape, sizes: ProductSizes, widensB: boolean): Blocks {
  const { m, n, runs, run } = sizes;
  const hasMany = D.min(D.floorDiv(m, Math.floor(tile.rows / 2) + 1), 1);
  const byRows = (few: D.Dim, many: D.Dim) => D.add(few, D.mul(hasMany, D.sub(many, few)));
  const isDeep = hasMany !== 0 && typeof runs === "number" && typeof run === "number" && runs * run >= DEEP;
  const { height, width: usual } = taskShape(tile, sizes, isDeep, isDeep || widensB);
  // A product with few rows is limited by memory, which is fastest with many streams. So it takes the whole depth at
  // once, in blocks that are a multiple of the widest tile.
  const widest = tile.rows * tile.columns;
  const wide = estimate(n) >= 2 * widest ? roundUp(usual, widest) : usual;
  const maxWidth = hasMany === 1 ? usual : wide;
  const steps = (estimate(D.mul(runs, run)) * usual) / tile.columns;
  const tiles = Math.min(BAND_STEPS / steps, BAND_SUMS / (tile.rows * usual), Math.min(MAX_ROWS, height) / tile.rows);
  const band = tile.rows * Math.max(Math.floor(tiles), 1);
  return {
    height: roundUp(height, band),
    band,
    width: byRows(wide, usual),
    columnBlocks: byRows(D.ceilDiv(n, wide), D.ceilDiv(n, usual)),
    maxWidth,
    slab: isDeep
      ? {
          runs: byRows(runs, evenPart(runs, Math.max(Math.floor(SLAB_DEPTH / run), 1))),
          run: byRows(run, evenPart(run, SLAB_DEPTH)),
          columns: byRows(wide, tile.columns),
        }
      : undefined,
  };
}

/**
 * The blocks of a product on AMX. It takes the whole depth at once, and copies each row of A for each block of columns,
 * so blocks are as wide as those of a product a quarter as deep.
 */
export function matrixBlocksOf(tile: TileShape, sizes: ProductSizes): Blocks {
  const depth = Math.min(Math.ceil(estimate(D.mul(sizes.runs, sizes.run)) / 4), DEEP - 1);
  const blocks = blocksOf(tile, { ...sizes, runs: 1, run: depth }, false);
  return { ...blocks, height: roundUp(blocks.height, MATRIX_ROWS), band: MATRIX_ROWS };
}

/** A part of a task's product: some of its columns, over a slab of the depth or over all of it. */
export interface Piece {
  readonly column: IrValue;
  readonly count: IrValue;
  readonly depth: DepthRuns;
  /** How far into a run of A the piece starts, in elements. */
  readonly along: IrValue;
  readonly b: Pointer;
  /** The B of the piece that follows. */
  readonly next: Pointer;
  readonly continues: IrValue;
  readonly isLast: IrValue;
}

/** Cuts the whole of a task's product into pieces: slab by slab, so that a slab of A stays in cache for all panels. */
export function forEachPiece(
  k: KernelBuilder,
  whole: Piece,
  sizes: ProductSizes,
  { slab }: Blocks,
  lastPitch: number | undefined,
  body: (piece: Piece) => void,
): void {
  if (!slab) {
    body(whole);
    return;
  }
  const { columns } = tileShape(k.target);
  const depth = k.size(D.mul(sizes.runs, sizes.run));
  const grid = [D.ceilDiv(sizes.runs, slab.runs), D.ceilDiv(sizes.run, slab.run)];
  k.for(0, k.size(D.product(grid)), 1, (number) => {
    const [outer, inner] = unravel(k, number, grid);
    const [firstRun, runs] = blockOf(k, sizes.runs, slab.runs, outer);
    const [start, run] = blockOf(k, sizes.run, slab.run, inner);
    const before = k.let(firstRun.mul(k.size(sizes.run)).add(start));
    const after = k.let(before.add(runs.mul(run)));
    const isLast = k.let(after.eq(depth));
    const runOffsets = lift(whole.depth.runOffsets).add(firstRun.mul(IndexTable.bytes(1)));
    const nextSlab = k.let(isLast.select(whole.next.address, whole.b.plus(after.mul(columns)).address));
    const column = k.variable(lift(0));
    k.repeat(() => {
      const count = k.let(whole.count.sub(column).min(k.size(slab.columns)));
      const pitch = lastPitch ? count.le(lastPitch).select(lift(lastPitch), columns) : columns;
      const b = whole.b.plus(column.mul(depth).add(before.mul(pitch))).pin(k);
      const next = k.let(
        column
          .add(count)
          .lt(whole.count)
          .select(b.plus(count.mul(depth)).address, nextSlab),
      );
      const along = start.mul(whole.depth.step);
      body({
        column,
        count,
        depth: { ...whole.depth, runs, runOffsets, run },
        along,
        b,
        next: new Pointer(b.dtype, next),
        continues: before,
        isLast,
      });
      k.set(column, column.add(count));
    }, column.lt(whole.count));
  });
}
