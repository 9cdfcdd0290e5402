import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { KernelShape, Schedule } from "../schedule.ts";
import type { Index, Shader } from "../wgsl/shader.ts";
import { regrouped } from "./axes.ts";

type Label = Pick<KernelShape, "name" | "flops">;

/** Adds a kernel with an invocation for each element of a view. Neighbouring invocations get neighbours in memory. */
export function forEachIndex(s: Schedule, label: Label, view: View, write: (k: Shader, index: Index) => string): void {
  const order = D.axisOrder(view);
  const extents = order.map((axis) => view.shape[axis]);
  s.forEach(label, D.product(extents), (k) => {
    const index = view.shape.map((_, axis) => `i${axis}`);
    const unravelled = k.unravel("item", extents).map((value, place) => `let ${index[order[place]]} = ${value};`);
    return [...unravelled, write(k, index)].join("\n  ");
  });
}

/** The same for views of one shape, where the axes mean nothing to the kernel, and so can be merged. */
export function forEachElement(
  s: Schedule,
  label: Label,
  given: readonly View[],
  write: (k: Shader, index: Index, views: readonly View[]) => string,
): void {
  const { views } = regrouped(given, D.axisOrder(given[0]));
  forEachIndex(s, label, views[0], (k, index) => write(k, index, views));
}
