/** Rounds a matrix to 4 bits: each block of a column is (code - zero point) · scale, with codes from 0 to 15. */
import { progress } from "../../progress.ts";
import { converterTo } from "../../tensor/convert.ts";
import type { Matrix, Tile } from "./matrix.ts";
import { pairAt, SPAN, type Weighting } from "./moments.ts";

export type ScaleType = "float32" | "float16";

/** How the columns of a matrix are cut into blocks. */
export interface Blocking {
  readonly blockSize: number;
  /** In a column. The last may reach beyond it. */
  readonly blocks: number;
  /** Bytes of a column's codes. */
  readonly codeBytes: number;
  /** Bytes of a column's zero points. With 0, every zero point is 8, and a scale may be negative. */
  readonly zeroBytes: number;
}

export const BLOCK_SIZES = [16, 32, 64, 128, 256];

/** A column that is shorter than a block gets the smallest block that holds it, so that less is padding. */
export function blockingOf(depth: number, wanted: number): Blocking {
  const blockSize = BLOCK_SIZES.find((size) => size >= depth && size < wanted) ?? wanted;
  const blocks = Math.ceil(depth / blockSize);
  return { blockSize, blocks, codeBytes: (blocks * blockSize) / 2, zeroBytes: Math.ceil(blocks / 2) };
}

/** Column after column, as MatMulNBits has them. A byte holds two codes or zero points, the first in its low bits. */
export interface Rounded {
  readonly codes: Uint8Array;
  readonly scales: Float32Array;
  readonly zeros: Uint8Array;
}

const MAX_CODE = 15;
const MIDDLE_CODE = 8;

/** Into how many steps the search tries cutting a block's range. More than 15 clips its extremes, for a finer step. */
const STEPS = Float64Array.of(15, 13.8, 14.2, 14.6, 15.35, 15.7, 16.1, 16.6);

const LEAST_SCALES = { float32: 2 ** -149, float16: 2 ** -24 };

/** Adding this to a double leaves no bits for its fraction. */
const WHOLE = 1.5 * 2 ** 52;

/** The nearest whole number within the bounds. With the functions of Math, the search takes three times as long. */
function nearestWithin(value: number, least: number, greatest: number): number {
  const whole = value + WHOLE - WHOLE;
  if (whole < least) return least;
  if (whole > greatest) return greatest;
  return whole;
}

class Rounder implements Rounded {
  readonly codes: Uint8Array;
  readonly scales: Float32Array;
  readonly zeros: Uint8Array;
  private readonly toScaleType: (value: number) => unknown;
  private readonly leastScale: number;
  /** Of the weights so far in the current span: each less its rounded value. */
  private readonly errors = new Float64Array(SPAN);
  /** Of the current block. */
  private scale = 0;
  private zero = 0;

  constructor(
    width: number,
    private readonly blocking: Blocking,
    dtype: ScaleType,
    private readonly weighting: Weighting,
  ) {
    this.codes = new Uint8Array(width * blocking.codeBytes);
    this.scales = new Float32Array(width * blocking.blocks);
    this.zeros = new Uint8Array(width * blocking.zeroBytes);
    this.toScaleType = converterTo(dtype);
    this.leastScale = LEAST_SCALES[dtype];
  }

  roundTile({ firstRow, firstColumn, rows, columns, values }: Tile): void {
    const { blockSize, blocks, codeBytes, zeroBytes } = this.blocking;
    for (let j = 0; j < columns; j++) {
      const column = firstColumn + j;
      const origin = j * rows - firstRow;
      for (let start = firstRow; start < firstRow + rows; start += blockSize) {
        const end = Math.min(start + blockSize, firstRow + rows);
        const block = start / blockSize;
        this.chooseGrid(values, origin, start, end);
        this.scales[column * blocks + block] = this.scale;
        if (zeroBytes > 0) this.zeros[column * zeroBytes + (block >> 1)] |= this.zero << ((block & 1) * 4);
        this.roundBlock(values, origin, start, end, column * codeBytes);
      }
    }
  }

  /** Sets the scale and zero point with the least weighted error, for the block whose row i is `values[origin + i]`. */
  private chooseGrid(values: Float32Array, origin: number, start: number, end: number): void {
    const { importance } = this.weighting;
    let low = 0;
    let high = 0;
    for (let i = start; i < end; i++) {
      const value = values[origin + i];
      if (value < low) low = value;
      if (value > high) high = value;
    }
    // With a fixed zero point, the scale's sign puts the greater extreme on the side that has one code more.
    const isFixed = this.blocking.zeroBytes === 0;
    const range = isFixed ? (high > -low ? high : low) * (-MAX_CODE / MIDDLE_CODE) : high - low;
    let bestScale = 0;
    let bestZero = MIDDLE_CODE;
    let bestGain = 0;
    for (let trial = 0; trial < STEPS.length && low < high; trial++) {
      const inverse = STEPS[trial] / range;
      const zero = isFixed ? MIDDLE_CODE : nearestWithin((MAX_CODE - (low + high) * inverse) / 2, 0, MAX_CODE);
      let products = 0;
      let squares = 0;
      for (let i = start; i < end; i++) {
        const value = values[origin + i];
        const level = nearestWithin(value * inverse, -zero, MAX_CODE - zero);
        const weighted = importance[i] * level;
        products += weighted * value;
        squares += weighted * level;
      }
      // Least squares gives the best scale for these codes, and how much of the block's square they then account for.
      const scale = products / squares;
      if (products * scale > bestGain) {
        bestGain = products * scale;
        bestScale = scale;
        bestZero = zero;
      }
    }
    this.scale = Number(this.toScaleType(bestScale)) || this.leastScale * Math.sign(bestScale);
    this.zero = bestZero;
  }

  private roundBlock(values: Float32Array, origin: number, start: number, end: number, firstByte: number): void {
    const { codes, errors, scale, zero } = this;
    const { feedback } = this.weighting;
    const inverse = scale === 0 ? 0 : 1 / scale;
    for (let i = start; i < end; i++) {
      const value = values[origin + i];
      const place = i % SPAN;
      let target = value;
      if (feedback) for (let j = 0; j < place; j++) target += feedback[pairAt(i, j)] * errors[j];
      const code = nearestWithin(target * inverse + zero, 0, MAX_CODE);
      errors[place] = value - (code - zero) * scale;
      codes[firstByte + (i >> 1)] |= code << ((i & 1) * 4);
    }
  }
}

export function roundMatrix(matrix: Matrix, blocking: Blocking, dtype: ScaleType, weighting: Weighting): Rounded {
  const rounder = new Rounder(matrix.width, blocking, dtype, weighting);
  for (const tile of matrix.tiles()) {
    progress("rounding weights");
    rounder.roundTile(tile);
  }
  const { codes, scales, zeros } = rounder;
  return { codes, scales, zeros };
}
