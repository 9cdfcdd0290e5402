/** Loops over the axes that several views share. */
import type * as D from "../../../dims/index.ts";
import { type LoopAxis, splitLast } from "../../../plan/loop-axes.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { type IrValue, lift } from "../ir/value.ts";
import { Pointer } from "./pointer.ts";

export const advance = (
  k: KernelBuilder,
  pointers: readonly Pointer[],
  { strides }: LoopAxis,
  index: IrValue,
): Pointer[] => pointers.map((pointer, i) => pointer.plus(index.mul(k.size(strides[i]))).pin(k));

/** Converts a row-major position to an index along each of some extents. */
export function unravel(k: KernelBuilder, position: IrValue, extents: readonly D.Dim[]): IrValue[] {
  const index: IrValue[] = [];
  let rest = position;
  for (let axis = extents.length - 1; axis > 0; axis--) {
    index[axis] = k.let(rest.rem(k.size(extents[axis])));
    rest = k.let(rest.div(k.size(extents[axis])));
  }
  if (extents.length > 0) index[0] = extents[0] === 1 ? k.size(0) : k.let(rest);
  return index;
}

/** Moves pointers to a row-major position among some axes. */
export function locate(
  k: KernelBuilder,
  pointers: readonly Pointer[],
  axes: readonly LoopAxis[],
  position: IrValue,
): Pointer[] {
  const extents = axes.map(({ extent }) => extent);
  return unravel(k, position, extents).reduce((at, index, axis) => advance(k, at, axes[axis], index), [...pointers]);
}

/**
 * Walks pointers over consecutive positions, from `first` on. The result emits code that gives the next position's
 * pointers each time it runs. That divides only where the innermost axis starts over, whereas `locate` always does.
 */
export function cursor(
  k: KernelBuilder,
  pointers: readonly Pointer[],
  axes: readonly LoopAxis[],
  first: IrValue,
): () => Pointer[] {
  const [outer, inner] = splitLast(axes, pointers.length);
  const position = k.variable(first);
  const lineStart = k.variable(lift(0));
  const lineEnd = k.variable(lift(0));
  const line = pointers.map((pointer) =>
    outer.length > 0 ? new Pointer(pointer.dtype, k.variable(lift(0))) : pointer,
  );
  return () => {
    if (outer.length > 0)
      k.if(lineEnd.le(position), () => {
        const number = k.let(position.div(k.size(inner.extent)));
        k.set(lineStart, number.mul(k.size(inner.extent)));
        k.set(lineEnd, lineStart.add(k.size(inner.extent)));
        for (const [i, { address }] of locate(k, pointers, outer, number).entries()) k.set(line[i].address, address);
      });
    const here = advance(k, line, inner, k.let(position.sub(lineStart)));
    k.set(position, position.add(1));
    return here;
  };
}

/** A loop for each axis. */
export function forEachPosition(
  k: KernelBuilder,
  pointers: readonly Pointer[],
  [axis, ...inner]: readonly LoopAxis[],
  body: (pointers: readonly Pointer[]) => void,
): void {
  if (axis) k.for(0, k.size(axis.extent), 1, (i) => forEachPosition(k, advance(k, pointers, axis, i), inner, body));
  else body(pointers);
}

/** Where a block starts, and how many entries it has, when an extent is cut into blocks of `size`. */
export function blockOf(
  k: KernelBuilder,
  extent: D.Dim,
  size: D.Dim,
  block: IrValue,
): [start: IrValue, count: IrValue] {
  const isStatic = typeof extent === "number" && typeof size === "number";
  if (isStatic && extent <= size) return [k.size(0), k.size(extent)];
  const start = k.let(block.mul(k.size(size)));
  const isWhole = isStatic && extent % size === 0;
  return [start, isWhole ? k.size(size) : k.let(k.size(extent).sub(start).min(k.size(size)))];
}

/** The least size that cuts `count` into as few parts as `limit` does. */
export const evenPart = (count: number, limit: number): number => Math.ceil(count / Math.ceil(count / limit));

/** A guess at a dim, by which to choose block sizes. A bad guess costs speed, and never changes a result. */
export const estimate = (dim: D.Dim): number => (typeof dim === "number" ? Math.max(dim, 1) : 256);

/** Elements that keep a task of simple work busy for some microseconds. A multiple of every lane count. */
export const TASK_ELEMENTS = 8192;

/** How many items of some size make a task. */
export const itemsPerTask = (elements: D.Dim): number => Math.ceil(TASK_ELEMENTS / estimate(elements));
