/** Runs a product of `byteQuads` on AMX, which takes the same operands but multiplies 32 rows at a time. */
import type * as D from "../../../dims/index.ts";
import { CACHE_LINE, type Target } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { type IrValue, lift } from "../ir/value.ts";
import { estimate } from "../loops/axes.ts";
import { IndexTable, Pointer } from "../loops/pointer.ts";
import { type TileName, tileShape } from "./index.ts";
import { multiplyRows, type RowProduct } from "./multiply.ts";

/** The side of a matrix register, in elements. */
const SIDE = 16;
export const MATRIX_ROWS = 2 * SIDE;
/** With fewer rows than this, as amx.c knows too, or fewer vector steps in a row, copying the rows costs more than AMX saves. */
const MIN_ROWS = 8;
const MIN_STEPS = 64;

/** The depth of a product that AMX should run, and otherwise 0. The elements of a run of A lie `step` apart. */
export function depthForMatrices(
  target: Target,
  tile: TileName,
  { m, n, depth, step }: Record<"m" | "n" | "depth" | "step", D.Dim>,
): number {
  if (!target.hasMatrices || tile !== "byteQuads" || step !== 1 || typeof depth !== "number") return 0;
  const isLarge = depth >= SIDE && depth * Math.ceil(estimate(n) / SIDE) >= MIN_STEPS && estimate(m) >= MIN_ROWS;
  return isLarge ? depth : 0;
}

/** The bytes from one copied row to the next: a spare cache line, and an odd number in all, to spread over the cache. */
const pitchOf = (depth: number) => CACHE_LINE * ((Math.ceil(depth / SIDE) + 1) | 1);

/** The scratch memory that `multiplyMatrices` needs for the addresses of its rows, and for copies of them. */
export const stagingBytes = (depth: number): number => IndexTable.bytes(MATRIX_ROWS) + MATRIX_ROWS * pitchOf(depth);

/**
 * `multiplyRows` for up to `MATRIX_ROWS` rows, for all of which `sums` must have room. Vector tiles do the work if the
 * rows are few, or if AMX turns out not to be usable.
 */
export function multiplyMatrices(k: KernelBuilder, product: RowProduct, depth: number, staging: IrValue): void {
  const { b, count, sums, sumsStride } = product;
  const { runs, runOffsets, run } = product.depth;
  const rows = lift(product.rows);
  const starts = new IndexTable(staging);
  const copies = staging.add(IndexTable.bytes(MATRIX_ROWS));
  k.for(0, rows, 1, (i) => starts.set(k, i, product.rowOfA(i).address));
  const step = tileShape(k.target, product.tile).rows;
  const byVectors = () =>
    k.for(0, rows, step, (first) =>
      multiplyRows(k, {
        ...product,
        rows: k.let(rows.sub(first).min(step)),
        rowOfA: (i) => new Pointer("int32", starts.get(first.add(i))),
        sums: sums.plus(first.mul(sumsStride)),
      }),
    );
  const operands = [runs, runOffsets, run, b.address, count, sums.address, sumsStride, copies, pitchOf(depth)];
  k.builtin("multiply_matrices", [starts.address, rows, ...operands], byVectors);
}
