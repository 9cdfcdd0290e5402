/** A product with weights of a few bits, which stay packed in memory and are unpacked only while a task needs them. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { BlockMatmulSpec } from "../../../plan/kernel-calls.ts";
import { coalesce, countOf, splitLast } from "../../../plan/loop-axes.ts";
import { range } from "../../../tensor/shape.ts";
import { decodePanel, multiplyFloatRow } from "../blocks/floats.ts";
import { multiplyRoundedRows, piecesOf, roundRow, unpackPanel } from "../blocks/integers.ts";
import type { BlockFormat, Panel } from "../blocks/panel.ts";
import { CACHE_LINE, storedTypeOf } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import type { IrValue } from "../ir/value.ts";
import { advance, blockOf, itemsPerTask, locate, unravel } from "../loops/axes.ts";
import { emitFormula } from "../loops/formula.ts";
import { asVector, forEachVector, padded, read, streamsAlong } from "../loops/lanes.ts";
import { floats } from "../loops/math.ts";
import { Pointer } from "../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { packPanels } from "../tiles/float-panels.ts";
import { tileShape } from "../tiles/index.ts";
import { multiplyRows, ROW_TABLE_BYTES, tabulateDepth } from "../tiles/multiply.ts";
import { widened } from "./pointwise.ts";

/** Up to this many rows of floats, decoding the weights again for each is quicker than storing them. */
const FEW_ROWS = 2;
/** Tiles of rows in a task. They share one decoding of each panel. */
const TILES_PER_TASK = 32;
const TASK_WEIGHTS = 2 ** 14;

const formatOf = ({ bits, blockSize, levels, scales, zeros }: BlockMatmulSpec): BlockFormat => ({
  bits,
  blockSize,
  levels,
  scales: storedTypeOf(scales),
  zeros: zeros && storedTypeOf(zeros),
});

const blockCount = ({ depth, blockSize }: BlockMatmulSpec) => Math.ceil(depth / blockSize);

/** The floats in a row of whole blocks, rounded up to whole cache lines. */
const roomOfRow = (depth: number, blockSize: number) =>
  (CACHE_LINE / 4) * Math.ceil((Math.ceil(depth / blockSize) * blockSize) / (CACHE_LINE / 4));

const rowAxesOf = (a: View) => coalesce([a], range(a.shape.length - 1));

/** Gives a function that copies a row of `a` to contiguous float32, with zeros from `depth` up to `room`. */
function rowCopier(k: KernelBuilder, a: View, depth: number, room: number): (row: IrValue, into: Pointer) => void {
  const { lanes } = k.target;
  const origin = Pointer.to(k, "read", a);
  return (row, into) => {
    const [first] = locate(k, [origin], rowAxesOf(a), row);
    const stream = { first, stride: k.size(a.strides[a.shape.length - 1]) };
    forEachVector(k, depth, k.size(depth), (at) =>
      into.plus(at.start).store(k, padded(k, asVector(read(k, stream, at)), at, 0)),
    );
    k.for(lanes * Math.ceil(depth / lanes), room, lanes, (i) => into.plus(i).store(k, floats(0)));
  };
}

interface RoundingSpec {
  readonly a: View;
  readonly depth: number;
  readonly format: BlockFormat;
  /** [tile of rows, piece, row, word] */
  readonly pieces: View;
}

function emitRounding(k: KernelBuilder, { a, depth, format, pieces }: RoundingSpec): LaunchSize {
  const { rows } = tileShape(k.target);
  const m = countOf(rowAxesOf(a));
  const room = roomOfRow(depth, format.blockSize);
  const copyRow = rowCopier(k, a, depth, room);
  const [first, count] = blockOf(k, m, itemsPerTask(depth), k.task);
  const origin = Pointer.to(k, "write", pieces);
  const [tileStride, , rowStride] = pieces.strides.map((stride) => k.size(stride));
  k.for(first, first.add(count), 1, (row) => {
    copyRow(row, new Pointer("float32", k.scratch));
    const into = origin.plus(row.div(rows).mul(tileStride)).plus(row.rem(rows).mul(rowStride)).address;
    roundRow(k, { row: k.scratch, blocks: Math.ceil(depth / format.blockSize), into }, format);
  });
  return { tasks: D.ceilDiv(m, itemsPerTask(depth)), scratchBytes: 4 * room, flops: D.mul(m, 8 * depth) };
}

/** The rows of one task, and the scratch memory for the sums of one tile of them. More scratch memory follows that. */
interface TaskRows {
  readonly first: IrValue;
  readonly count: IrValue;
  readonly sums: Pointer;
  readonly spare: Pointer;
}

/** A way to multiply a task's rows by its panels. */
interface Multiplier {
  readonly spareBytes: D.Dim;
  /** Is called once for each panel, before its rows. */
  prepare(panel: Panel): void;
  /** Writes the sums of `rows` rows from `row` on, for at least `columns` columns. */
  multiply(panel: Panel, row: IrValue, rows: IrValue, columns: IrValue): void;
}

function inFloats(k: KernelBuilder, spec: BlockMatmulSpec, { first, count, sums, spare }: TaskRows): Multiplier {
  const { a, depth } = spec;
  const format = formatOf(spec);
  const tile = tileShape(k.target);
  const room = roomOfRow(depth, spec.blockSize);
  const matrix = Pointer.to(k, "read", a);
  const runs = tabulateDepth(k, coalesce([a], [a.shape.length - 1]), spare.plus(room * tile.columns).address);
  const isFew = k.let(count.le(FEW_ROWS));
  const copyRow = rowCopier(k, a, depth, room);
  const copyOf = (i: IrValue) => spare.plus(i.mul(room));
  k.if(isFew, () => k.for(0, count, 1, (i) => copyRow(first.add(i), copyOf(i).pin(k))));
  return {
    spareBytes: D.add(4 * room * tile.columns, runs.bytes),
    prepare: (panel) =>
      k.if(k.size(FEW_ROWS).lt(count), () => decodePanel(k, { ...panel, into: spare.address }, format)),
    multiply(panel, row, rows, columns) {
      const oneByOne = () =>
        k.for(0, rows, 1, (i) => {
          const operands = { ...panel, row: copyOf(i).address, sums: sums.plus(i.mul(tile.columns)).address };
          multiplyFloatRow(k, operands, format);
        });
      const rowOfA = (i: IrValue) => locate(k, [matrix], rowAxesOf(a), row.add(i))[0];
      const product = { rows, rowOfA, depth: runs, b: spare, count: columns, sums, sumsStride: tile.columns };
      k.if(isFew, oneByOne, () => multiplyRows(k, product));
    },
  };
}

/** `a` holds the pieces of the rounded rows. */
function inIntegers(k: KernelBuilder, spec: BlockMatmulSpec, { count, sums, spare }: TaskRows): Multiplier {
  const { a } = spec;
  const format = formatOf(spec);
  const tile = tileShape(k.target);
  const origin = Pointer.to(k, "read", a);
  const panelBytes = D.mul(4, spec.words.strides[0]);
  const linesPerRow = Math.ceil((4 * tile.columns) / CACHE_LINE);
  const unpacked = spare.address;
  return {
    spareBytes: D.mul(panelBytes, piecesOf(k.target, format).masksPerWord),
    prepare: (panel) => k.if(k.size(tile.rows).le(count), () => unpackPanel(k, { ...panel, into: unpacked }, format)),
    multiply(panel, row, rows) {
      const number = k.let(row.div(tile.rows));
      const pieces = origin.plus(number.mul(k.size(a.strides[0]))).address;
      // The tiles of rows take turns to prefetch the lines in each row of the next panel.
      const next = panel.words.add(k.size(panelBytes)).add(number.rem(linesPerRow).mul(CACHE_LINE));
      const operands = { ...panel, unpacked, pieces, rows, sums: sums.address, ahead: next.sub(unpacked) };
      multiplyRoundedRows(k, operands, format);
    },
  };
}

/** The weights in `spec` must already be packed in panels, and its rows rounded if they are to be. */
function emitBlockProduct(k: KernelBuilder, spec: BlockMatmulSpec): LaunchSize {
  const { depth, output, epilogue } = spec;
  const tile = tileShape(k.target);
  const results = [output, ...epilogue.inputs];
  const last = output.shape.length - 1;
  const rowsOfResults = coalesce(results, range(last));
  const [, columns] = splitLast(coalesce(results, [last]), results.length);
  const m = countOf(rowsOfResults);
  const n = columns.extent;
  const height = TILES_PER_TASK * tile.rows;
  const width = Math.ceil(TASK_WEIGHTS / depth / tile.columns) * tile.columns;
  const grid = [D.ceilDiv(m, height), D.ceilDiv(n, width)];

  const [rowBlock, columnBlock] = unravel(k, k.task, grid);
  const [firstRow, rowCount] = blockOf(k, m, height, rowBlock);
  const [firstColumn, columnCount] = blockOf(k, n, width, columnBlock);
  const origins = results.map((view, i) => Pointer.to(k, i === 0 ? "write" : "read", view));
  const sums = new Pointer("float32", k.scratch, ROW_TABLE_BYTES);
  const taskRows = { first: firstRow, count: rowCount, sums, spare: sums.plus(tile.rows * tile.columns) };
  const multiplier = (spec.mayRoundRows ? inIntegers : inFloats)(k, spec, taskRows);

  const endRow = k.let(firstRow.add(rowCount));
  k.for(firstColumn, firstColumn.add(columnCount), tile.columns, (column) => {
    const number = k.let(column.div(tile.columns));
    const [words, scales, zeros = k.size(0)] = [spec.words, spec.scales, spec.zeros].flatMap((view) =>
      view ? k.let(Pointer.to(k, "read", view).plus(number.mul(k.size(view.strides[0]))).address) : [],
    );
    const panel = { words, scales, zeros, blocks: k.size(blockCount(spec)) };
    const [, count] = blockOf(k, n, tile.columns, number);
    const corners = advance(k, origins, columns, column);
    multiplier.prepare(panel);
    k.for(firstRow, endRow, tile.rows, (row) => {
      const rows = k.let(endRow.sub(row).min(tile.rows));
      multiplier.multiply(panel, row, rows, count);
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
    scratchBytes: D.add(ROW_TABLE_BYTES + 4 * tile.rows * tile.columns, multiplier.spareBytes),
    flops: D.mul(2 * depth, D.product(output.shape)),
  };
}

/** The rows of `a`, rounded to 8 bits and cut into pieces. */
function roundedRows(s: Schedule, spec: BlockMatmulSpec): View {
  const { a, depth } = spec;
  const format = formatOf(spec);
  const { rows } = tileShape(s.target);
  const { words, perBlock } = piecesOf(s.target, format);
  const tiles = D.ceilDiv(countOf(rowAxesOf(a)), rows);
  const pieces = s.allocate("int32", [tiles, blockCount(spec) * perBlock, rows, words]);
  s.launch("round-rows", emitRounding, { a, depth, format, pieces });
  return pieces;
}

export function blockProduct(s: Schedule, spec: BlockMatmulSpec): void {
  const [words, scales] = [spec.words, spec.scales].map((view) => packPanels(s, view));
  const packed = { ...spec, words, scales, zeros: spec.zeros && packPanels(s, spec.zeros) };
  const a = spec.mayRoundRows ? roundedRows(s, packed) : widened(s, spec.a);
  s.launch("block-product", emitBlockProduct, { ...packed, a });
}
