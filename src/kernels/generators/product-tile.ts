/** The innermost loops of a matrix product: a tile of sums that stays in registers. */
import { range } from "../../tensor/shape.ts";
import type { Target } from "../contract.ts";
import type { Builder } from "../ir/builder.ts";
import type { Value } from "../ir/value.ts";
import { type Axis, countOf, forEachPosition, splitLast } from "../loops/axes.ts";
import { floats } from "../loops/math.ts";
import { Pointer } from "../loops/pointer.ts";

export interface TileShape {
  readonly rows: number;
  /** The width of a panel of B: a whole number of vectors. */
  readonly columns: number;
}

/** Near to square, so that each load serves many sums. */
export function tileShape({ lanes, accumulators }: Target): TileShape {
  const vectors = accumulators >= 24 ? 4 : 2;
  return { rows: Math.floor(accumulators / vectors), columns: vectors * lanes };
}

export interface Tile {
  /** Where rows of A start. Each stands for as many rows as `rowOffsets` has entries. */
  readonly rowStarts: readonly Pointer[];
  readonly rowOffsets: readonly Value[];
  /** How A steps through the sum. */
  readonly depth: readonly Axis[];
  /** The first of `panels` consecutive panels of B. */
  readonly panel: Pointer;
  readonly panels: number;
  readonly sums: Pointer;
  readonly sumsStride: number;
}

/** sums[row][column] = Σ A[row][d] * B[d][column] */
export function emitTile(k: Builder, { rowStarts, rowOffsets, depth, panel, panels, sums, sumsStride }: Tile): void {
  const { lanes } = k.target;
  const { columns } = tileShape(k.target);
  const [outer, inner] = splitLast(depth, 1);
  const panelSize = k.size(countOf(depth)).mul(columns);
  const offsetsInB = range(panels).flatMap((p) => range(columns / lanes).map((v) => panelSize.mul(p).add(v * lanes)));
  const totals = range(rowStarts.length * rowOffsets.length).map(() => offsetsInB.map(() => k.variable(floats(0))));

  const cursorAt = (start: Pointer) => new Pointer("float32", k.variable(start.address));
  const step = (cursor: Pointer, stride: Value | number) => k.set(cursor.address, cursor.plus(stride).address);
  const b = cursorAt(panel);
  const everyRow = outer.map(({ extent, strides }) => ({ extent, strides: rowStarts.map(() => strides[0]) }));
  forEachPosition(k, rowStarts, everyRow, (starts) => {
    const a = starts.map(cursorAt);
    const end = k.let(b.plus(k.size(inner.extent).mul(columns)).address);
    const accumulate = () => {
      const rowOfB = offsetsInB.map((offset) => k.let(b.plus(offset).load("vf32")));
      for (const [row, element] of a.flatMap((cursor) => rowOffsets.map((offset) => cursor.plus(offset))).entries()) {
        const factor = k.let(element.load("f32").splat());
        for (const [v, total] of totals[row].entries()) k.set(total, factor.fma(rowOfB[v], total));
      }
      for (const cursor of a) step(cursor, k.size(inner.strides[0]));
      step(b, columns);
    };
    k.if(k.size(inner.extent).ne(0), () => k.repeat(accumulate, b.address.ne(end)));
  });

  const corner = sums.pin(k);
  for (const [row, vectors] of totals.entries()) {
    for (const [v, total] of vectors.entries()) corner.plus(row * sumsStride + v * lanes).store(k, total);
  }
}
