/** The reference matrix product, which MatMul, Gemm and the convolutions share. */
import { isInteger } from "../../tensor/dtype.ts";
import { forEachIndex, offsetOf, type Shape, sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";

/** Columns in a panel. Element (p, j) of a panel lies at `p * PANEL + j`. */
export const PANEL = 4;

/** tile = a × panel, for the row-major matrix of `rows` × `depth` at `offset`. The tile lies as a panel does. */
export function multiplyPanel(
  a: Float64Array,
  offset: number,
  rows: number,
  depth: number,
  panel: Float64Array,
  tile: Float64Array,
): void {
  for (let row = 0; row < rows; row += 2) {
    // Two rows share each load from the panel. An odd last row is paired with itself.
    const next = Math.min(row + 1, rows - 1);
    const upper = offset + row * depth;
    const lower = offset + next * depth;
    let u0 = 0;
    let u1 = 0;
    let u2 = 0;
    let u3 = 0;
    let l0 = 0;
    let l1 = 0;
    let l2 = 0;
    let l3 = 0;
    for (let p = 0, at = 0; p < depth; p++, at += PANEL) {
      const u = a[upper + p];
      const l = a[lower + p];
      u0 += u * panel[at];
      l0 += l * panel[at];
      u1 += u * panel[at + 1];
      l1 += l * panel[at + 1];
      u2 += u * panel[at + 2];
      l2 += l * panel[at + 2];
      u3 += u * panel[at + 3];
      l3 += l * panel[at + 3];
    }
    tile[row * PANEL] = u0;
    tile[row * PANEL + 1] = u1;
    tile[row * PANEL + 2] = u2;
    tile[row * PANEL + 3] = u3;
    tile[next * PANEL] = l0;
    tile[next * PANEL + 1] = l1;
    tile[next * PANEL + 2] = l2;
    tile[next * PANEL + 3] = l3;
  }
}

/** A row-major copy of the elements, as doubles. */
export const doubles = (x: Tensor): Float64Array => new Float64Array(x.numbers());

/** Visits each pair of matrices, with where each starts in its storage and where their product starts. */
function forEachPair(a: Tensor, b: Tensor, batch: Shape, visit: (a: number, b: number, y: number) => void): void {
  const [left, right] = [a, b].map((x) => x.broadcastTo([...batch, ...x.shape.slice(-2)]));
  const size = a.shape[a.rank - 2] * b.shape[b.rank - 1];
  forEachIndex(batch, (index, position) =>
    visit(a.offset + offsetOf(index, left.strides), b.offset + offsetOf(index, right.strides), position * size),
  );
}

/** The row-major product of [..., m, k] and [..., k, n], whose leading axes broadcast to `batch`. */
export function multiplyDoubles(a: Tensor, b: Tensor, batch: Shape): Float64Array {
  const [[m, k], n] = [a.shape.slice(-2), b.shape[b.rank - 1]];
  const left = doubles(a);
  const right = isInteger(b.dtype) ? b.cast("float64") : b;
  const values = right.storage as Float32Array | Float64Array;
  const [rowStride, columnStride] = right.strides.slice(-2);
  const y = new Float64Array(sizeOf(batch) * m * n);
  const [panel, tile] = [new Float64Array(k * PANEL), new Float64Array(m * PANEL)];
  forEachPair(new Tensor("float64", a.shape, left), right, batch, (aAt, bAt, yAt) => {
    for (let column = 0; column < n; column += PANEL) {
      const width = Math.min(PANEL, n - column);
      for (let p = 0, from = bAt + column * columnStride; p < k; p++, from += rowStride) {
        for (let j = 0; j < width; j++) panel[p * PANEL + j] = values[from + j * columnStride];
      }
      multiplyPanel(left, aAt, m, k, panel, tile);
      for (let i = 0; i < m; i++) {
        for (let j = 0; j < width; j++) y[yAt + i * n + column + j] = tile[i * PANEL + j];
      }
    }
  });
  return y;
}

/** Modulo 2^64, which is exact for every integer type once it is wrapped. */
function multiplyBigInts(a: Tensor, b: Tensor, batch: Shape): BigInt64Array {
  const [[m, k], n] = [a.shape.slice(-2), b.shape[b.rank - 1]];
  const [left, right] = [a, b].map((x) => x.cast("int64").copy());
  const [u, v] = [left.storage as BigInt64Array, right.storage as BigInt64Array];
  const y = new BigInt64Array(sizeOf(batch) * m * n);
  forEachPair(left, right, batch, (aAt, bAt, yAt) => {
    for (let i = 0; i < m; i++) {
      for (let p = 0; p < k; p++) {
        for (let j = 0; j < n; j++) y[yAt + i * n + j] += u[aAt + i * k + p] * v[bAt + p * n + j];
      }
    }
  });
  return y;
}

const magnitude = (x: Tensor) => doubles(x).reduce((most, value) => Math.max(most, Math.abs(value)), 0);

/** As `multiplyDoubles`, but exact for integers whose sums a double could not hold. */
export function multiply(a: Tensor, b: Tensor, batch: Shape): Float64Array | BigInt64Array {
  const mayRound = isInteger(a.dtype) && magnitude(a) * magnitude(b) * a.shape[a.rank - 1] > Number.MAX_SAFE_INTEGER;
  return mayRound ? multiplyBigInts(a, b, batch) : multiplyDoubles(a, b, batch);
}
