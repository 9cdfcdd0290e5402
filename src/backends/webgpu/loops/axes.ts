/** Views with as few axes as a kernel needs, since each axis costs it a division. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import { coalesce } from "../../../plan/loop-axes.ts";

/** Views whose axes come in sets, such as those that are kept and those that are reduced. */
export interface Regrouped {
  readonly views: View[];
  /** The extents of each set. */
  readonly extents: D.Dim[][];
}

/** The same views with their axes in these sets, each merged as far as all the views allow. The first gives the extents. */
export function regrouped(views: readonly View[], ...sets: readonly (readonly number[])[]): Regrouped {
  const merged = sets.map((axes) => coalesce(views, axes));
  const shape = merged.flat().map(({ extent }) => extent);
  return {
    views: views.map((view, i) => ({ ...view, shape, strides: merged.flat().map(({ strides }) => strides[i]) })),
    extents: merged.map((axes) => axes.map(({ extent }) => extent)),
  };
}

/** A guess at a dim, by which to share out work. A bad guess costs speed, and never changes a result. */
export const estimate = (dim: D.Dim, symbol = 32): number =>
  typeof dim === "number" ? dim : D.evaluate(dim, new Map(D.symbolsOf(dim).map(({ key }) => [key, symbol]))) || symbol;

/** The least power of two that is at least `count`, held to a range. */
export const powerOfTwo = (count: number, least: number, most: number): number =>
  Math.min(Math.max(2 ** Math.ceil(Math.log2(Math.max(count, 1))), least), most);
