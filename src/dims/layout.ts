/** Strided views with symbolic extents: the counterparts of `Tensor`'s views. */
import { range } from "../tensor/shape.ts";
import { isEqual, select } from "./choice.ts";
import { evaluate } from "./evaluate.ts";
import { type Dim, equals, sameDims, symbolsOf } from "./expression.ts";
import { add, mul } from "./polynomial.ts";

/** The element at `index` lies at offset + Σ index[axis] * strides[axis], counted in elements. */
export interface Layout {
  readonly shape: readonly Dim[];
  readonly strides: readonly Dim[];
  readonly offset: Dim;
}

/** No gaps, with the axes stored from outermost to innermost in `order`. */
export function denseLayout(shape: readonly Dim[], order: readonly number[] = range(shape.length)): Layout {
  const strides = new Array<Dim>(shape.length).fill(1);
  for (let i = order.length - 1; i > 0; i--) strides[order[i - 1]] = mul(strides[order[i]], shape[order[i]]);
  return { shape, strides, offset: 0 };
}

/** Whether the elements provably lie as in `denseLayout`, from whatever offset. */
export function isDense({ shape, strides }: Layout, order?: readonly number[]): boolean {
  if (shape.includes(0)) return true;
  return denseLayout(shape, order).strides.every((stride, axis) => shape[axis] === 1 || equals(stride, strides[axis]));
}

/** Whether two layouts are provably the same. */
export const sameLayout = (a: Layout, b: Layout): boolean =>
  sameDims(a.shape, b.shape) && sameDims(a.strides, b.strides) && equals(a.offset, b.offset);

/** Axis `i` of the result is axis `perm[i]` of the layout. */
export function permuteLayout<L extends Layout>(layout: L, perm: readonly number[]): L {
  return {
    ...layout,
    shape: perm.map((axis) => layout.shape[axis]),
    strides: perm.map((axis) => layout.strides[axis]),
  };
}

/** `count` entries along an axis, from `start`. */
export function sliceLayout<L extends Layout>(layout: L, axis: number, start: Dim, count: Dim, step: Dim = 1): L {
  const { shape, strides, offset } = layout;
  return {
    ...layout,
    shape: shape.with(axis, count),
    strides: strides.with(axis, mul(strides[axis], step)),
    offset: add(offset, mul(start, strides[axis])),
  };
}

/** Each axis as several, outermost first, whose extents multiply to its own. */
export function splitLayout<L extends Layout>(layout: L, parts: readonly (readonly Dim[])[]): L {
  const strides = parts.flatMap((extents, axis) =>
    denseLayout(extents).strides.map((stride) => mul(stride, layout.strides[axis])),
  );
  return { ...layout, shape: parts.flat(), strides };
}

/** An extent that is not provably the target's may be 1 at run time, so its stride comes to 0 exactly then. */
export function broadcastLayout<L extends Layout>(layout: L, shape: readonly Dim[]): L {
  const added = shape.length - layout.shape.length;
  const strides = shape.map((target, axis) => {
    const [extent, stride] = [layout.shape[axis - added], layout.strides[axis - added]];
    if (axis < added || extent === 1) return 0;
    return equals(extent, target) ? stride : select(isEqual(extent, 1), 0, stride);
  });
  return { ...layout, shape, strides };
}

/** The longest runs of axes that step as one axis does, innermost first. */
function runsOf({ shape, strides }: Layout): { size: Dim; stride: Dim }[] {
  const runs: { size: Dim; stride: Dim }[] = [];
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    if (shape[axis] === 1) continue;
    const inner = runs.at(-1);
    if (inner && equals(strides[axis], mul(inner.size, inner.stride))) inner.size = mul(inner.size, shape[axis]);
    else runs.push({ size: shape[axis], stride: strides[axis] });
  }
  return runs;
}

/**
 * The same elements in row-major order under another shape, or undefined where that may need a copy. The caller
 * vouches that both shapes hold the same number of elements.
 */
export function reshapeLayout<L extends Layout>(layout: L, shape: readonly Dim[]): L | undefined {
  if (isDense(layout) || shape.includes(0)) return { ...layout, shape, strides: denseLayout(shape).strides };
  const runs = runsOf(layout);
  const strides = new Array<Dim>(shape.length);
  let run = 0;
  let filled: Dim = 1;
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    strides[axis] = mul(runs[run].stride, filled);
    filled = mul(filled, shape[axis]);
    // The outermost run needs no proof: it holds whatever the others leave.
    if (run < runs.length - 1 && equals(filled, runs[run].size)) {
      run++;
      filled = 1;
    }
  }
  return run === runs.length - 1 ? { ...layout, shape, strides } : undefined;
}

/** Large enough to outlast a network's poolings, and small enough that products of several stay exact. */
const TYPICAL_SIZE = 509;

function typicalDistance(stride: Dim): number {
  const distance = Math.abs(evaluate(stride, new Map(symbolsOf(stride).map(({ key }) => [key, TYPICAL_SIZE]))));
  return Number.isNaN(distance) ? Number.MAX_VALUE : distance;
}

/**
 * The axes from outermost to innermost in memory. Axes of size 1 or stride 0 keep their place, and ties their order.
 * For symbolic strides it is a guess, fit to choose a loop order; `isDense` can confirm it.
 */
export function axisOrder({ shape, strides }: Layout): number[] {
  const moves = (axis: number) => shape[axis] !== 1 && strides[axis] !== 0;
  const distances = strides.map(typicalDistance);
  const axes = range(shape.length);
  const sorted = axes.filter(moves).sort((a, b) => distances[b] - distances[a]);
  let next = 0;
  return axes.map((axis) => (moves(axis) ? sorted[next++] : axis));
}
