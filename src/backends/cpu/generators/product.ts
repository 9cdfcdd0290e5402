/** The one driver of matrix products. A convolution is a product whose rows and depth each span several axes. */
import * as D from "../../../dims/index.ts";
import { isConstant, type View } from "../../../plan/buffers.ts";
import type { Epilogue, MatmulSpec } from "../../../plan/kernel-calls.ts";
import { coalesce, countOf, splitLast } from "../../../plan/loop-axes.ts";
import { isHalf } from "../../../tensor/halves.ts";
import { range } from "../../../tensor/shape.ts";
import { storedTypeOf, widthOf } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { type IrValue, lift } from "../ir/value.ts";
import { advance, blockOf, cursor, locate, unravel } from "../loops/axes.ts";
import { emitFormula, NO_EPILOGUE } from "../loops/formula.ts";
import { forEachVector, streamsAlong } from "../loops/lanes.ts";
import { Pointer } from "../loops/pointer.ts";
import { isOutOfCache, PrefetchList, usesPrefetchLists } from "../loops/prefetch.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { leastPitch, packMatrices } from "../tiles/float-panels.ts";
import { TILES, type TileName, tileShape } from "../tiles/index.ts";
import { depthForMatrices, multiplyMatrices, stagingBytes } from "../tiles/matrices.ts";
import { multiplyRows, ROW_TABLE_BYTES, type RowProduct, tabulateDepth } from "../tiles/multiply.ts";
import { copy, widened } from "./pointwise.ts";
import { blocksOf, forEachPiece, matrixBlocksOf, type Piece, SLAB_DEPTH } from "./product-blocks.ts";
import { unpackedBlock, unpackedIfShallow, unpackedProduct } from "./unpacked-product.ts";

/** output[...batch, ...rows, n] = epilogue(Σ a[...batch, ...rows, ...depth] * b[...batch, ...depth, n]) */
export interface ProductViews {
  readonly a: View;
  readonly b: View;
  readonly output: View;
  readonly epilogue: Epilogue;
  readonly batchRank: number;
  /** The default is the tile for floats. */
  readonly tile?: TileName;
  /** The columns of the last panel of a packed B, if it is narrower than the others. */
  readonly pitch?: number;
}

const MIN_TASKS = 8;

/** `b` must be packed in panels, with a stride of 0 on each batch axis along which it is shared. */
function emitProduct(
  k: KernelBuilder,
  { a, b, output, epilogue, batchRank, pitch, tile: tileName = "floats" }: ProductViews,
): LaunchSize {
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

  const [outerDepth, innerDepth] = splitLast(depth, 1);
  const sizes = {
    batch: countOf(batch),
    m,
    n,
    runs: countOf(outerDepth),
    run: innerDepth.extent,
    minTasks: k.target.hasOneThread ? 1 : MIN_TASKS,
  };
  const widensB = isHalf(storedTypeOf(b));
  const tile = tileShape(k.target, tileName);
  const matrixDepth = depthForMatrices(k.target, tileName, { m, n, depth: depthSize, step: innerDepth.strides[0] });
  const blocks = matrixDepth ? matrixBlocksOf(tile, sizes) : blocksOf(tile, sizes, widensB);
  const { height, band, maxWidth, slab } = blocks;
  const grid = [sizes.batch, blocks.columnBlocks, D.ceilDiv(m, height)];

  const [position, columnBlock, rowBlock] = unravel(k, k.task, grid);
  const [firstRow, rowCount] = blockOf(k, m, height, rowBlock);
  const [firstColumn, columnCount] = blockOf(k, n, blocks.width, columnBlock);
  const endRow = k.let(firstRow.add(rowCount));
  const origins = [a, b, ...results].map((view, i) => Pointer.to(k, i === 2 ? "write" : "read", view));
  const [matrixA, matrixB, ...resultMatrices] = locate(k, origins, batch, position);
  const panels = matrixB.plus(firstColumn.mul(k.size(depthSize))).pin(k);

  // Between slabs, the sums of all the task's rows wait in scratch memory.
  const sumsSize = (slab ? height : band) * maxWidth;
  const widenedSize = !widensB ? 0 : slab ? SLAB_DEPTH * tile.columns : D.mul(depthSize, maxWidth);
  const stagedSize = matrixDepth ? stagingBytes(matrixDepth) / 4 : 0;
  const sums = new Pointer("float32", k.scratch, ROW_TABLE_BYTES + PrefetchList.BYTES);
  const staged = sums.plus(sumsSize);
  const widened = staged.plus(stagedSize);
  const runs = tabulateDepth(k, depth, widened.plus(k.size(widenedSize)).address);

  const bytesOfB = D.product([widthOf(storedTypeOf(b)), sizes.batch, depthSize, n]);
  const isStreamed = k.let(k.size(m).lt(tile.rows).and(isOutOfCache(k, bytesOfB)));

  // Tiles store whole panels of sums. Where those are the results, they go straight to the output.
  const [outerRows, resultRows] = splitLast(rowsOfResults, results.length);
  const storesSums =
    epilogue.formula.op === "input" &&
    epilogue.inputs.length === 0 &&
    TILES[tileName].sums === "vf32" &&
    storedTypeOf(output) === "float32" &&
    outerRows.length === 0 &&
    columns.strides[0] === 1 &&
    D.mod(n, tile.columns) === 0 &&
    !slab;

  /** Lists what the next band of rows will touch of A and of the results, where those are large. */
  function listNeeds(piece: Piece, corners: readonly Pointer[], row: IrValue): PrefetchList {
    const needed = new PrefetchList(k, k.scratch.add(ROW_TABLE_BYTES));
    const next = k.let(row.add(band));
    const resultBytes = D.mul(D.product(output.shape), widthOf(storedTypeOf(output)));
    k.if(piece.isLast.and(isOutOfCache(k, resultBytes)), () => {
      for (const [i, corner] of corners.entries()) {
        const rows = coalesce([results[i]], rowAxes);
        if (columns.strides[i] === 1 && rows.at(-1)?.strides[0]) needed.addRows(corner, rows, next, band, piece.count);
      }
    });
    // Rows of several runs are those of a convolution. They overlap, so most of each is in the cache.
    if (innerDepth.strides[0] === 1 && sizes.runs === 1)
      k.if(piece.column.eq(0).and(isOutOfCache(k, D.product([4, m, depthSize]))), () =>
        needed.addRows(matrixA.plus(piece.along), rowsOfA, next, band, lift(piece.depth.run)),
      );
    return needed;
  }

  function multiply(piece: Piece): void {
    const corners = advance(k, resultMatrices, columns, firstColumn.add(piece.column));
    // The rows that share a piece share the prefetching of the next: those of the task, or else all.
    const [firstSharer, sharers] = slab ? [firstRow, rowCount] : [lift(0), k.size(m)];
    const parts = k.let(sharers.add(tile.rows - 1).div(tile.rows));
    k.for(firstRow, endRow, band, (row) => {
      const rows = k.let(endRow.sub(row).min(band));
      const waiting = slab ? sums.plus(row.sub(firstRow).mul(maxWidth).add(piece.column)).pin(k) : sums;
      const own = storesSums ? advance(k, corners, resultRows, row)[0] : waiting;
      const nextOfA = cursor(k, [matrixA.plus(piece.along)], rowsOfA, row);
      const work: RowProduct = {
        ...piece,
        tile: tileName,
        pitch,
        rows,
        rowOfA: () => nextOfA()[0],
        sums: own,
        sumsStride: storesSums ? k.size(resultRows.strides[0]) : maxWidth,
        widened,
        isStreamed,
        needed:
          !usesPrefetchLists(k.target) || matrixDepth || D.knownAtMost(m, band)
            ? undefined
            : listNeeds(piece, corners, row),
        next: { b: piece.next, part: row.sub(firstSharer).div(tile.rows), parts },
      };
      // The first tile of rows converts B, and the others read what it has left.
      k.if(
        widensB ? row.ne(firstRow) : lift(0, "bool"),
        () => multiplyRows(k, { ...work, b: widened }),
        () => (matrixDepth ? multiplyMatrices(k, work, matrixDepth, staged.address) : multiplyRows(k, work)),
      );
      if (storesSums) return;
      const nextResults = cursor(k, corners, rowsOfResults, row);
      k.for(0, piece.isLast.select(rows, 0), 1, (i) => {
        const streams = streamsAlong(k, nextResults(), columns);
        const sumsOfRow = own.plus(i.mul(maxWidth)).pin(k);
        forEachVector(k, n, piece.count, (lanes) =>
          emitFormula(k, epilogue.formula, streams, lanes, sumsOfRow.plus(lanes.start).load(TILES[tileName].sums)),
        );
      });
    });
  }

  const nextBlock = panels.plus(k.size(depthSize).mul(k.size(blocks.width))).address;
  const isLastBlock = position
    .add(1)
    .eq(k.size(grid[0]))
    .and(columnBlock.add(1).eq(k.size(grid[1])));
  const next = new Pointer(
    panels.dtype,
    k.let(isConstant(b) ? isLastBlock.select(k.nextWeights(b.buffer), nextBlock) : nextBlock),
  );
  const zero = lift(0);
  const whole = {
    column: zero,
    count: columnCount,
    depth: runs,
    along: zero,
    b: panels,
    next,
    continues: zero,
    isLast: lift(1, "bool"),
  };
  forEachPiece(k, whole, sizes, blocks, pitch, multiply);
  return {
    tasks: D.product(grid),
    scratchBytes: D.add(
      ROW_TABLE_BYTES + PrefetchList.BYTES + 4 * (sumsSize + stagedSize),
      D.mul(4, widenedSize),
      runs.bytes,
    ),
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
  const pitch = leastPitch(s.target, b.shape[b.shape.length - 1]);
  const own = { ...b, shape: b.shape.map((extent, axis) => (isShared(axis) ? 1 : extent)) };
  const panels = packMatrices(s, own, batchRank, pitch);
  const strides = panels.strides.map((stride, axis) => (isShared(axis) ? 0 : stride));
  productOfPanels(s, name, { ...spec, pitch, b: { ...panels, strides } });
}

/** A tile that steps this far along A for each term misses the cache, and so many columns repay a copy. */
const FAR = 256;

/** A as the tiles read it best. The copy of a transposed matrix has contiguous rows. */
function withUsableRows(s: Schedule, a: View, columns: D.Dim): View {
  const step = a.strides[a.shape.length - 1];
  const isFar = [step, columns].every((count) => typeof count === "number" && count >= FAR);
  if (a.shape.length !== 2 || a.strides[0] !== 1 || !isFar) return widened(s, a);
  return s.packed(a, "rows", (constant) => {
    const rows = s.allocate("float32", a.shape, { constant });
    copy(s, a, rows);
    return rows;
  });
}

export function matmul(s: Schedule, spec: MatmulSpec): void {
  const { a, b, output, epilogue = NO_EPILOGUE } = spec;
  const block = unpackedBlock(s.target, spec);
  if (block) {
    unpackedProduct(s, spec, block);
    return;
  }
  const isDone = unpackedIfShallow(s, spec);
  s.when(D.sub(1, isDone), () =>
    product(s, "matmul", {
      a: withUsableRows(s, a, b.shape[b.shape.length - 1]),
      b,
      output,
      epilogue,
      batchRank: a.shape.length - 2,
    }),
  );
}
