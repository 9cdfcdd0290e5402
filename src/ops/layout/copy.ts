/** The copies that the layout and index ops are made of. */
import type { Elements, Scalar, Storage } from "../../tensor/dtype.ts";
import { sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";

/** From this length on, a block copy is worth the view that it needs. */
const LONG_RUN = 32;

/** Copies `count` elements between storages of one type. */
export function copyRun(to: Storage, at: number, from: Storage, start: number, count: number): void {
  if (count >= LONG_RUN && !Array.isArray(from)) {
    (to as Uint8Array).set((from as Uint8Array).subarray(start, start + count), at);
    return;
  }
  const elements: Elements = to;
  for (let i = 0; i < count; i++) elements[at + i] = from[start + i];
}

/** The entries `picks` of an axis. A negative pick gives `fill`, or zeros. */
export function take(x: Tensor, axis: number, picks: ArrayLike<number>, fill?: Scalar): Tensor {
  // Reading all of `data` would copy a strided tensor, and a loop may take one entry of it on every turn.
  if (picks.length === 1 && picks[0] >= 0) return x.slice(axis, picks[0], 1).copy();
  const result = Tensor.zeros(x.shape.with(axis, picks.length), x.dtype);
  const [from, to] = [x.data, result.storage];
  const [size, inner] = [x.shape[axis], sizeOf(x.shape.slice(axis + 1))];
  if (fill !== undefined) (to as Scalar[]).fill(fill);
  for (let at = 0, row = 0; at < to.length; row += size) {
    for (let i = 0; i < picks.length; i++, at += inner) {
      if (picks[i] >= 0) copyRun(to, at, from, (row + picks[i]) * inner, inner);
    }
  }
  return result;
}

/** One or more tensors of one type, whose shapes differ only along the axis, unless they have nothing along it. */
export function concatenate(parts: readonly Tensor[], axis: number): Tensor {
  const { shape, dtype } = parts.find((part) => part.shape[axis] > 0) ?? parts[0];
  const total = parts.reduce((sum, part) => sum + part.shape[axis], 0);
  const result = Tensor.zeros(shape.with(axis, total), dtype);
  const [outer, inner] = [sizeOf(shape.slice(0, axis)), sizeOf(shape.slice(axis + 1))];
  let at = 0;
  for (const part of parts) {
    const [from, run] = [part.data, part.shape[axis] * inner];
    for (let row = 0; row < outer; row++) copyRun(result.storage, at + row * total * inner, from, row * run, run);
    at += run;
  }
  return result;
}
