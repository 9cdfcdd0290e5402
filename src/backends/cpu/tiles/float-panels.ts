/** Packs the B of a product into panels, each of which a tile reads from start to end. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import { storedTypeOf, type Target } from "../contract.ts";
import { copy, fillWithZeros } from "../generators/pointwise.ts";
import type { Schedule } from "../schedule.ts";
import { tileShape } from "./index.ts";

/** The fewest columns that the last panel of `n` can have: a whole number of vectors. */
export function leastPitch(target: Target, n: D.Dim): number {
  const { columns } = tileShape(target);
  const rest = typeof n === "number" ? n % columns : 0;
  return rest === 0 ? columns : target.lanes * Math.ceil(rest / target.lanes);
}

/**
 * [...batch, ...depth, n] as [...batch, element]. Each matrix is a run of panels [...depth, column]. If n does not fill
 * the last one, that has `pitch` columns, and zeros in those past n.
 */
export function packMatrices(s: Schedule, b: View, batchRank: number, pitch: number): View {
  const { columns } = tileShape(s.target);
  const batch = b.shape.slice(0, batchRank);
  const depth = b.shape.slice(batchRank, -1);
  const last = b.shape.length - 1;
  const n = b.shape[last];
  const whole = D.floorDiv(n, columns);
  const rest = D.mod(n, columns);
  const partial = D.min(rest, 1);
  const wholeSize = D.product([...depth, whole, columns]);
  const matrices = D.denseLayout([...batch, D.add(wholeSize, D.product([...depth, partial, pitch]))]);
  const source: View = {
    ...b,
    shape: [...batch, D.add(whole, partial), ...depth, columns],
    strides: b.strides.toSpliced(batchRank, 0, D.mul(b.strides[last], columns)),
  };
  return s.packed(b, `panels after ${batchRank}, to ${pitch}`, (constant) => {
    // A tile may load a whole panel's width from the last row of a narrow one.
    const memory = s.allocate(storedTypeOf(b), [D.add(D.product(matrices.shape), columns - pitch)], { constant });
    const panels = (offset: D.Dim, count: D.Dim, width: number): View => {
      const { shape, strides } = D.denseLayout([count, ...depth, width]);
      return {
        ...memory,
        shape: [...batch, ...shape],
        strides: [...matrices.strides.slice(0, -1), ...strides],
        offset,
      };
    };
    copy(s, D.sliceLayout(source, batchRank, 0, whole), panels(0, whole, columns));
    if (rest !== 0) {
      const lastPanel = panels(wholeSize, partial, pitch);
      const realColumns = (view: View) => D.sliceLayout(view, last + 1, 0, rest);
      if (rest !== pitch) fillWithZeros(s, lastPanel);
      copy(s, realColumns(D.sliceLayout(source, batchRank, whole, partial)), realColumns(lastPanel));
    }
    return { ...memory, ...matrices };
  });
}

/** [...depth, n] as [panel, ...depth, column], with zeros past the last column. */
export function packPanels(s: Schedule, b: View): View {
  const { columns } = tileShape(s.target);
  const panels = D.ceilDiv(b.shape[b.shape.length - 1], columns);
  return { ...packMatrices(s, b, 0, columns), ...D.denseLayout([panels, ...b.shape.slice(0, -1), columns]) };
}
