/** A product with weights of a few bits, which stay packed in memory and become floats only while a task needs them. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { BlockMatmulSpec } from "../../../plan/kernel-calls.ts";
import { range } from "../../../tensor/shape.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import type { IrValue } from "../ir/value.ts";
import { advance, blockOf, coalesce, countOf, locate, splitLast, unravel } from "../loops/axes.ts";
import { emitFormula } from "../loops/formula.ts";
import { forEachVector, streamsAlong } from "../loops/lanes.ts";
import { floats } from "../loops/math.ts";
import { Pointer } from "../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { tileShape } from "../tiles/index.ts";
import { multiplyRows, ROW_TABLE_BYTES, tabulateDepth } from "../tiles/multiply.ts";
import { widened } from "./pointwise.ts";
import { packPanels } from "./product.ts";

/** Up to this many rows, decoding the weights again for each is quicker than storing them. */
const FEW_ROWS = 2;
/** Tiles of rows that share one decoding of a panel. */
const TILES_PER_TASK = 32;
const TASK_WEIGHTS = 2 ** 14;

/** The fields of one word in each column of a panel, less their zero points: by field, then by vector. */
type BitFields = readonly (readonly IrValue[])[];

/**
 * The callback for one block. It receives the scales for each vector of the panel, and a loop over the block's words.
 */
type AtBlock = (
  scales: readonly IrValue[],
  forEachWord: (body: (first: IrValue, fields: BitFields) => void) => void,
) => void;

/**
 * Looks up each lane's field in the table of levels. `isClear` tells, from the highest bit down, whether that bit of
 * the field is 0.
 */
function lookUp(isClear: readonly IrValue[], levels: readonly number[]): IrValue {
  if (isClear.length === 0) return floats(levels[0]);
  const [highest, ...rest] = isClear;
  const half = levels.length / 2;
  return highest.select(lookUp(rest, levels.slice(0, half)), lookUp(rest, levels.slice(half)));
}

function forEachBlock(k: KernelBuilder, spec: BlockMatmulSpec, panel: IrValue, atBlock: AtBlock): void {
  const { words, scales, zeros, levels, bits, depth, blockSize } = spec;
  const { columns } = tileShape(k.target);
  const perWord = 32 / bits;
  const readerOf = (view: View) => {
    const first = Pointer.to(k, "read", view)
      .plus(panel.mul(k.size(view.strides[0])))
      .pin(k);
    return (row: IrValue, type: "vi32" | "vf32") => {
      const at = first.plus(row.mul(columns)).pin(k);
      return range(columns / k.target.lanes).map((v) => at.plus(v * k.target.lanes).load(type));
    };
  };
  const wordsAt = readerOf(words);
  const scalesAt = readerOf(scales);
  const zerosAt = zeros && readerOf(zeros);
  k.for(0, Math.ceil(depth / blockSize), 1, (block) => {
    const zero = zerosAt?.(block, zeros?.dtype === "uint8" ? "vi32" : "vf32").map((z) => k.let(z.convert("vf32")));
    function centred(word: IrValue, field: number, v: number): IrValue {
      if (!levels) {
        const shifted = field > 0 ? word.shr(field * bits) : word;
        return shifted
          .and(2 ** bits - 1)
          .convert("vf32")
          .sub(zero?.[v] ?? 2 ** (bits - 1));
      }
      const lowest = (field ^ (8 / bits - 1)) * bits;
      const isClear = range(bits).map((bit) => k.let(word.and(1 << (lowest + bits - 1 - bit)).eq(0)));
      return lookUp(isClear, levels);
    }
    const [start, count] = blockOf(k, depth / perWord, blockSize / perWord, block);
    atBlock(scalesAt(block, "vf32"), (body) =>
      k.for(start, start.add(count), 1, (row) => {
        const loaded = wordsAt(row, "vi32").map((word) => k.let(word));
        const fields = range(perWord).map((field) => loaded.map((word, v) => centred(word, field, v)));
        body(row.mul(perWord), fields);
      }),
    );
  });
}

/** The weights in `spec` must already be packed in panels. */
function emitBlockProduct(k: KernelBuilder, spec: BlockMatmulSpec): LaunchSize {
  const { a, depth, output, epilogue } = spec;
  const tile = tileShape(k.target);
  const { lanes } = k.target;
  const results = [output, ...epilogue.inputs];
  const last = output.shape.length - 1;
  const rowsOfA = coalesce([a], range(last));
  const rowsOfResults = coalesce(results, range(last));
  const [, columns] = splitLast(coalesce(results, [last]), results.length);
  const m = countOf(rowsOfA);
  const n = columns.extent;
  const height = TILES_PER_TASK * tile.rows;
  const width = Math.ceil(TASK_WEIGHTS / depth / tile.columns) * tile.columns;
  const grid = [D.ceilDiv(m, height), D.ceilDiv(n, width)];

  const [rowBlock, columnBlock] = unravel(k, k.task, grid);
  const [firstRow, rowCount] = blockOf(k, m, height, rowBlock);
  const [firstColumn, columnCount] = blockOf(k, n, width, columnBlock);
  const [matrixA, ...origins] = [a, ...results].map((view, i) => Pointer.to(k, i === 1 ? "write" : "read", view));
  const rowOfA = (row: IrValue) => locate(k, [matrixA], rowsOfA, row)[0];
  const sums = new Pointer("float32", k.scratch, ROW_TABLE_BYTES);
  const decoded = sums.plus(tile.rows * tile.columns);
  const runs = tabulateDepth(k, coalesce([a], [last]), decoded.plus(depth * tile.columns).address);
  const step = k.size(a.strides[last]);

  function decode(panel: IrValue): void {
    forEachBlock(k, spec, panel, (scales, forEachWord) => {
      const held = scales.map((scale) => k.let(scale));
      forEachWord((first, fields) => {
        const at = decoded.plus(first.mul(tile.columns)).pin(k);
        for (const [i, field] of fields.flat().entries()) at.plus(i * lanes).store(k, field.mul(held[i % held.length]));
      });
    });
  }

  function multiplyPacked(panel: IrValue, row: Pointer, into: Pointer): void {
    const zeroed = () => range(tile.columns / lanes).map(() => k.variable(floats(0)));
    const totals = zeroed();
    forEachBlock(k, spec, panel, (scales, forEachWord) => {
      // Two sums for each vector, so that one need not wait for the other.
      const parts = [zeroed(), zeroed()];
      forEachWord((first, fields) => {
        const at = row.plus(first.mul(step)).pin(k);
        for (const [i, vectors] of fields.entries()) {
          const factor = k.let(at.plus(step.mul(i)).load("f32").splat());
          for (const [v, part] of parts[i % 2].entries()) k.set(part, factor.fma(vectors[v], part));
        }
      });
      for (const [v, total] of totals.entries()) k.set(total, parts[0][v].add(parts[1][v]).fma(scales[v], total));
    });
    for (const [v, total] of totals.entries()) into.plus(v * lanes).store(k, total);
  }

  const endRow = k.let(firstRow.add(rowCount));
  const isFew = k.let(rowCount.le(FEW_ROWS));
  k.for(firstColumn, firstColumn.add(columnCount), tile.columns, (column) => {
    const panel = k.let(column.div(tile.columns));
    const [, count] = blockOf(k, n, tile.columns, panel);
    const corners = advance(k, origins, columns, column);
    k.if(
      isFew,
      () => {},
      () => decode(panel),
    );
    k.for(firstRow, endRow, tile.rows, (row) => {
      const rows = k.let(endRow.sub(row).min(tile.rows));
      const product = { rows, depth: runs, b: decoded, count, sums, sumsStride: tile.columns };
      k.if(
        isFew,
        () => k.for(0, rows, 1, (i) => multiplyPacked(panel, rowOfA(row.add(i)), sums.plus(i.mul(tile.columns)))),
        () => multiplyRows(k, { ...product, rowOfA: (i) => rowOfA(row.add(i)) }),
      );
      k.for(0, rows, 1, (i) => {
        const streams = streamsAlong(k, locate(k, corners, rowsOfResults, row.add(i)), columns);
        const sumsOfRow = sums.plus(i.mul(tile.columns)).pin(k);
        forEachVector(k, n, count, (at) =>
          emitFormula(k, epilogue.formula, streams, at, sumsOfRow.plus(at.start).load("vf32")),
        );
      });
    });
  });
  return {
    tasks: D.product(grid),
    scratchBytes: D.add(ROW_TABLE_BYTES + 4 * (tile.rows + depth) * tile.columns, runs.bytes),
    flops: D.mul(2 * depth, D.product(output.shape)),
  };
}

export function blockProduct(s: Schedule, spec: BlockMatmulSpec): void {
  const [words, scales] = [spec.words, spec.scales].map((view) => packPanels(s, view, 0));
  const zeros = spec.zeros && packPanels(s, spec.zeros, 0);
  s.launch("block-product", emitBlockProduct, { ...spec, a: widened(s, spec.a), words, scales, zeros });
}
