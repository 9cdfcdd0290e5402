/** Transposing a block of words, a square of vectors at a time. */
import type { DType } from "../../../tensor/dtype.ts";
import { range } from "../../../tensor/shape.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { routine } from "../ir/routine.ts";
import { type IrOperand, type IrValue, shuffle } from "../ir/value.ts";
import { Pointer } from "./pointer.ts";

/** The number of adjacent lanes within which every target can interleave two vectors in one instruction. */
const GROUP = 4;

/**
 * Transposes a square of vectors. Each round swaps one bit of an element's vector index with one bit of its lane index.
 */
function transposed(k: KernelBuilder, square: readonly IrValue[]): readonly IrValue[] {
  const { lanes } = k.target;
  const interleave = (lane: number, half: number) =>
    (lane & 1 ? lanes : 0) + (lane & -GROUP) + (half ? GROUP / 2 : 0) + ((lane % GROUP) >> 1);
  const exchange = (lane: number, half: number, bit: number) => (lane & bit ? lanes : 0) + ((lane & ~bit) | half);
  let vectors = square;
  for (let bit = lanes / 2; bit >= 1; bit /= 2) {
    const before = vectors;
    vectors = before.map((_, i) => {
      const picks = range(lanes).map((lane) => (bit < GROUP ? interleave : exchange)(lane, i & bit, bit));
      return k.let(shuffle(before[i & ~bit], before[i | bit], picks));
    });
  }
  return vectors;
}

/** The elements of some vectors in turns: the first of each, then the second of each, and so on. */
export function interleaved(k: KernelBuilder, vectors: readonly IrValue[]): IrValue[] {
  const { lanes } = k.target;
  const count = vectors.length;
  return range(count).map((part) => {
    const places = range(lanes).map((lane) => part * lanes + lane);
    // Each shuffle fills in the lanes of one more vector. The first also places those of vector 0.
    return vectors.reduce((merged, vector, source) => {
      const picks = places.map((place, lane) => {
        const element = Math.floor(place / count);
        return place % count === source ? lanes + element : source === 1 ? element : lane;
      });
      return k.let(shuffle(merged, vector, picks));
    });
  });
}

const OPERANDS = ["to", "toStride", "from", "fromStride", "rows", "columns"] as const;

/** to[row * toStride + column] = from[column * fromStride + row], for floats that are stored as the given types. */
export const transposeBlock = routine(OPERANDS, (k, given, stored: { to: DType; from: DType }) => {
  const { lanes } = k.target;
  const { toStride, fromStride, rows, columns } = given;
  const to = (row: IrValue, column: IrOperand) => new Pointer(stored.to, given.to).plus(row.mul(toStride).add(column));
  const from = (row: IrOperand, column: IrValue) =>
    new Pointer(stored.from, given.from).plus(column.mul(fromStride).add(row));
  const [wholeRows, wholeColumns] = [rows, columns].map((count) => k.let(count.and(-lanes)));
  k.for(0, wholeRows, lanes, (row) =>
    k.for(0, wholeColumns, lanes, (column) => {
      const source = from(row, column).pin(k);
      const target = to(row, column).pin(k);
      const square = range(lanes).map((i) => k.let(source.plus(fromStride.mul(i)).load("vf32")));
      for (const [i, vector] of transposed(k, square).entries()) target.plus(toStride.mul(i)).store(k, vector);
    }),
  );
  const move = (row: IrValue, column: IrValue) => to(row, column).store(k, from(row, column).load("f32"));
  k.for(wholeColumns, columns, 1, (column) => k.for(0, wholeRows, 1, (row) => move(row, column)));
  k.for(wholeRows, rows, 1, (row) => k.for(0, columns, 1, (column) => move(row, column)));
});
