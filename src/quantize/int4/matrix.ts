/** A weight seen as the matrix that a product multiplies by, whichever way it is stored. It is read a tile at a time. */
import { tensorFromBytes } from "../../tensor/bytes.ts";
import type { Weight } from "../../tensor/weight.ts";

/** Some entries of a matrix: that of row `i` and column `j` is `values[(j - firstColumn) * rows + i - firstRow]`. */
export interface Tile {
  readonly firstRow: number;
  readonly firstColumn: number;
  readonly rows: number;
  readonly columns: number;
  readonly values: Float32Array;
}

/** A tile starts at a multiple of this row, so that no block is cut in two. */
const TILE_ROWS = 256;

/** Roughly the most entries in a tile, which then stays in the CPU's cache. */
const TILE_ENTRIES = 2 ** 14;

/** A product sums along the `depth` rows, and gives a result for each of the `width` columns. */
export class Matrix {
  readonly depth: number;
  readonly width: number;

  constructor(
    readonly weight: Weight,
    /** Whether each row of the weight is a column of the matrix, as in a table of embeddings. */
    readonly isTransposed: boolean,
    /** What each element of the weight is multiplied by. */
    readonly factor = 1,
  ) {
    [this.depth, this.width] = isTransposed ? weight.shape.toReversed() : weight.shape;
  }

  /** Each entry once. The values of a tile last only until the next. */
  *tiles(): Generator<Tile> {
    const { weight, depth, width, isTransposed, factor } = this;
    const tileRows = isTransposed ? depth : Math.min(TILE_ROWS, depth);
    const tileColumns = Math.min(Math.ceil(TILE_ENTRIES / tileRows), width);
    const values = new Float32Array(tileRows * tileColumns);
    const [rowStride, columnStride] = isTransposed ? [1, depth] : [width, 1];
    const readRows = rowReader(weight);
    for (let firstRow = 0; firstRow < depth; firstRow += tileRows) {
      const rows = Math.min(tileRows, depth - firstRow);
      const band = isTransposed ? undefined : readRows(firstRow, rows);
      for (let firstColumn = 0; firstColumn < width; firstColumn += tileColumns) {
        const columns = Math.min(tileColumns, width - firstColumn);
        const stored = band?.subarray(firstColumn) ?? readRows(firstColumn, columns);
        for (let j = 0; j < columns; j++) {
          for (let i = 0; i < rows; i++) values[j * rows + i] = stored[i * rowStride + j * columnStride] * factor;
        }
        yield { firstRow, firstColumn, rows, columns, values };
      }
    }
  }
}

/** Reads consecutive rows of a weight of two axes. */
function rowReader(weight: Weight): (first: number, count: number) => Float32Array {
  const [rows, length] = weight.shape;
  const rowBytes = weight.byteLength / rows;
  const read = weight.reader();
  return (first, count) => {
    const { data } = tensorFromBytes(weight.dtype, [count, length], read(first * rowBytes, count * rowBytes));
    return data instanceof Float32Array ? data : Float32Array.from(data as Float64Array);
  };
}

export interface Summary {
  /** The greatest magnitude. A NaN counts as infinite. */
  readonly largest: number;
  /** A hash of where the negative entries are. It is the same for a copy, and for a positive multiple. */
  readonly signs: number;
}

export function summarise(matrix: Matrix): Summary {
  let largest = 0;
  let signs = 0;
  for (const { firstRow, firstColumn, rows, columns, values } of matrix.tiles()) {
    const bits = new Int32Array(values.buffer);
    for (let j = 0; j < columns; j++) {
      const start = ((firstColumn + j) * matrix.depth + firstRow) | 0;
      for (let i = 0; i < rows; i++) {
        const size = Math.abs(values[j * rows + i]);
        if (!(size <= largest)) largest = Number.isNaN(size) ? Number.POSITIVE_INFINITY : size;
        const mixed = Math.imul(start + i + 1, 0x9e3779b1);
        signs = (signs + ((mixed ^ (mixed >>> 15)) & (bits[j * rows + i] >> 31))) | 0;
      }
    }
  }
  return { largest, signs };
}

/** Folding a factor into a weight rounds it, though by far less than this. */
const TOLERANCE = 2 ** -20;

/** Whether `matrix` is `ratio` times another of its shape, as nearly as float32 can be. */
export function isMultipleOf(matrix: Matrix, other: Matrix, ratio: number): boolean {
  // Tiles of two matrices need not cover the same entries, so one is read whole: if possible,
  // one that has its columns in a row, as the tiles do.
  if (matrix.isTransposed && !other.isTransposed) return isMultipleOf(other, matrix, 1 / ratio);
  const whole = rowReader(other.weight)(0, other.weight.shape[0]);
  const [rowStride, columnStride] = other.isTransposed ? [1, other.depth] : [other.width, 1];
  const factor = other.factor * ratio;
  for (const { firstRow, firstColumn, rows, columns, values } of matrix.tiles()) {
    for (let j = 0; j < columns; j++) {
      for (let i = 0; i < rows; i++) {
        const expected = whole[(firstRow + i) * rowStride + (firstColumn + j) * columnStride] * factor;
        if (Math.abs(values[j * rows + i] - expected) > TOLERANCE * Math.abs(expected)) return false;
      }
    }
  }
  return true;
}
