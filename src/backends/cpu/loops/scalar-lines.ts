/** Loops over the lines of a view, one line after another. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import { coalesce, countOf, splitLast } from "../../../plan/loop-axes.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import type { LaunchSize } from "../schedule.ts";
import * as Axes from "./axes.ts";
import { Pointer } from "./pointer.ts";

/**
 * `outputs` have the input's rank, and differ from it only along `axes`. `body` receives the input's line, and then the
 * outputs'.
 */
export function forEachScalarLine(
  k: KernelBuilder,
  input: View,
  outputs: readonly View[],
  axes: readonly number[],
  body: (starts: readonly Pointer[]) => void,
): LaunchSize {
  const views = [input, ...outputs];
  const kept = D.axisOrder(input).filter((axis) => !axes.includes(axis));
  const [outer, inner] = splitLast(coalesce(views, kept), views.length);
  const lines = Axes.itemsPerTask(D.product(axes.map((axis) => input.shape[axis])));
  const grid = [countOf(outer), D.ceilDiv(inner.extent, lines)];
  const [position, block] = Axes.unravel(k, k.task, grid);
  const [start, count] = Axes.blockOf(k, inner.extent, lines, block);
  const origins = views.map((view, i) => Pointer.to(k, i === 0 ? "read" : "write", view));
  const first = Axes.locate(k, origins, outer, position);
  k.for(start, start.add(count), 1, (line) => body(Axes.advance(k, first, inner, line)));
  return { tasks: D.product(grid), flops: D.product(input.shape) };
}
