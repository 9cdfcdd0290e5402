/** Loops over lines: the sets of elements that differ only along some reduced axes. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import { coalesce, countOf, type LoopAxis, splitLast } from "../../../plan/loop-axes.ts";
import { range } from "../../../tensor/shape.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import type { IrValue } from "../ir/value.ts";
import * as Axes from "./axes.ts";
import { acrossLanes, forEachVector, type Lanes, padded, type Stream, streamsAlong, write } from "./lanes.ts";
import { floats } from "./math.ts";
import { Pointer } from "./pointer.ts";

export interface Monoid {
  readonly identity: number;
  combine(a: IrValue, b: IrValue): IrValue;
}

export const SUM: Monoid = { identity: 0, combine: (a, b) => a.add(b) };
export const MAX: Monoid = { identity: -Infinity, combine: (a, b) => a.max(b) };

/** Partial results that advance side by side, so that none waits for the one before. */
const CHAINS = 4;

type Visit<Result> = (streams: readonly Stream[], lanes: Lanes) => Result;

/**
 * Either one line that is read a vector at a time, or one line in each lane. In both cases, each lane of the result of
 * `fold` holds the total of the line whose elements that lane reads, so a generator need not know which case it has.
 */
export interface Line {
  /** The number of elements, in every lane. */
  readonly length: IrValue;
  /**
   * Reduces the terms of the line. Set `isSlow` for a costly term, which gains nothing from several independent sums.
   */
  fold(monoid: Monoid, term: Visit<IrValue>, isSlow?: boolean): IrValue;
  sweep(body: Visit<void>): void;
  /** Stores a folded value in an output that has one element for each line. */
  store(value: IrValue): void;
}

/** Terms are summed in groups of about √n, so that rounding error grows with √n and not with n. */
const groupSize = (extent: D.Dim) => Math.max(256, 2 ** Math.ceil(Math.log2(Axes.estimate(extent)) / 2));

/**
 * `sideBySide` gives the kept axis along which each lane takes a line of its own. Without it, lanes follow the last
 * reduced axis.
 */
export function lineAt(
  k: KernelBuilder,
  pointers: readonly Pointer[],
  reduced: readonly LoopAxis[],
  sideBySide?: { axis: LoopAxis; lanes: Lanes },
): Line {
  /** Visits `count` entries of one reduced axis, or vectors of them. `descend` is given the next axis. */
  function visitAxis(
    level: number,
    at: readonly Pointer[],
    count: IrValue,
    descend: (at: readonly Pointer[]) => void,
    body: Visit<void>,
  ): void {
    const axis = reduced[level];
    const isLast = level === reduced.length - 1;
    if (isLast && !sideBySide) {
      forEachVector(k, axis.extent, count, (lanes) => body(streamsAlong(k, at, axis), lanes));
      return;
    }
    k.for(0, count, 1, (i) => {
      const next = Axes.advance(k, at, axis, i);
      if (isLast && sideBySide) body(streamsAlong(k, next, sideBySide.axis), sideBySide.lanes);
      else descend(next);
    });
  }

  function foldFrom(
    level: number,
    at: readonly Pointer[],
    monoid: Monoid,
    term: Visit<IrValue>,
    isSlow: boolean,
  ): IrValue {
    const axis = reduced[level];
    const { extent } = axis;
    const step = CHAINS * k.target.lanes;
    const isChained = !isSlow && !sideBySide && level === reduced.length - 1 && Axes.estimate(extent) >= 2 * step;
    const size = groupSize(extent) * (isChained ? CHAINS : 1);
    const total = k.variable(floats(monoid.identity));
    k.for(0, k.size(D.ceilDiv(extent, size)), 1, (group) => {
      const [start, count] = Axes.blockOf(k, extent, size, group);
      const partial = k.variable(floats(monoid.identity));
      const include = (value: IrValue) => k.set(partial, monoid.combine(partial, value));
      const chained = isChained ? k.let(count.and(-step)) : k.size(0);
      if (isChained) {
        const chains = range(CHAINS).map(() => k.variable(floats(monoid.identity)));
        k.for(start, start.add(chained), step, (i) => {
          const streams = streamsAlong(k, Axes.advance(k, at, axis, i), axis);
          for (const [c, chain] of chains.entries())
            k.set(chain, monoid.combine(chain, term(streams, { start: k.size(c * k.target.lanes) })));
        });
        include(chains.reduce(monoid.combine));
      }
      const descend = (next: readonly Pointer[]) => include(foldFrom(level + 1, next, monoid, term, isSlow));
      visitAxis(level, Axes.advance(k, at, axis, start.add(chained)), count.sub(chained), descend, (streams, lanes) => {
        const value = term(streams, lanes);
        include(sideBySide ? value : padded(k, value, lanes, monoid.identity));
      });
      k.set(total, monoid.combine(total, partial));
    });
    return total;
  }

  return {
    length: k.size(countOf(reduced)).convert("f32").splat(),
    fold(monoid, term, isSlow = false) {
      const total = foldFrom(0, pointers, monoid, term, isSlow);
      return sideBySide ? total : acrossLanes(k, total, monoid.combine);
    },
    sweep(body) {
      const from = (level: number) => (at: readonly Pointer[]) =>
        visitAxis(level, at, k.size(reduced[level].extent), from(level + 1), body);
      from(0)(pointers);
    },
    store(value) {
      if (sideBySide) write(k, streamsAlong(k, pointers, sideBySide.axis)[0], sideBySide.lanes, value);
      else pointers[0].store(k, value.lane(0));
    },
  };
}

/**
 * `views` are the output, the input and any others, all of the input's shape. Lanes run along the input's innermost
 * axis, whether that is kept or reduced. Gives the number of tasks.
 */
export function forEachLine(
  k: KernelBuilder,
  views: readonly View[],
  axes: readonly number[],
  body: (line: Line) => void,
): D.Dim {
  const input = views[1];
  const order = D.axisOrder(input).filter((axis) => input.shape[axis] !== 1);
  const split = (isReduced: boolean) => {
    const chosen = order.filter((axis) => axes.includes(axis) === isReduced);
    return splitLast(coalesce(views, chosen), views.length);
  };
  const [outer, inner] = split(false);
  const reduced = split(true).flat();
  const innermost = order.findLast((axis) => input.strides[axis] !== 0);
  const isSideBySide = innermost === undefined || !axes.includes(innermost);
  const unit = isSideBySide ? 4 * k.target.lanes : 1;
  const lines = unit * Math.ceil(Axes.itemsPerTask(countOf(reduced)) / unit);
  const grid = [countOf(outer), D.ceilDiv(inner.extent, lines)];

  const [position, block] = Axes.unravel(k, k.task, grid);
  const [start, count] = Axes.blockOf(k, inner.extent, lines, block);
  const origins = views.map((view, i) => Pointer.to(k, i === 0 ? "write" : "read", view));
  const first = Axes.advance(k, Axes.locate(k, origins, outer, position), inner, start);
  if (isSideBySide)
    forEachVector(k, inner.extent, count, (lanes) => body(lineAt(k, first, reduced, { axis: inner, lanes })));
  else k.for(0, count, 1, (i) => body(lineAt(k, Axes.advance(k, first, inner, i), reduced)));
  return D.product(grid);
}
