/** The loops that a kernel needs to go over views of one shape. */
import * as D from "../dims/index.ts";

export interface LoopAxis {
  readonly extent: D.Dim;
  /** The stride of each view along this axis. */
  readonly strides: readonly D.Dim[];
}

/**
 * Some axes of views, outermost first. Neighbouring axes are merged where a single stride covers both in every view.
 */
export function coalesce(views: readonly D.Layout[], axes: readonly number[]): LoopAxis[] {
  const merged: LoopAxis[] = [];
  for (const axis of axes) {
    const extent = views[0].shape[axis];
    const strides = views.map((view) => view.strides[axis]);
    if (extent === 1) continue;
    const outer = merged.at(-1);
    if (outer && strides.every((stride, i) => D.equals(outer.strides[i], D.mul(stride, extent)))) {
      merged[merged.length - 1] = { extent: D.mul(outer.extent, extent), strides };
    } else merged.push({ extent, strides });
  }
  return merged;
}

export const countOf = (axes: readonly LoopAxis[]): D.Dim => D.product(axes.map(({ extent }) => extent));

/** Splits off the innermost axis. If there are no axes, it is one of extent 1. */
export function splitLast(axes: readonly LoopAxis[], views: number): [LoopAxis[], LoopAxis] {
  return [axes.slice(0, -1), axes.at(-1) ?? { extent: 1, strides: new Array(views).fill(0) }];
}
