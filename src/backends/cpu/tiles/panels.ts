/** Packs bytes into the panels of B that an integer tile reads, and sums each column on the way. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import { coalesce, countOf } from "../../../plan/loop-axes.ts";
import type { DType } from "../../../tensor/dtype.ts";
import { range } from "../../../tensor/shape.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { routine } from "../ir/routine.ts";
import { apply, constant, type IrValue } from "../ir/value.ts";
import { locate, unravel } from "../loops/axes.ts";
import { Pointer } from "../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { INTEGER_TILES, type IntegerTileName, tileShape } from "./index.ts";

/** The number that packing subtracts from each byte of B, to make it a signed one. */
export const offsetOfBytes = (dtype: DType): number => (dtype === "uint8" ? 128 : 0);

interface Packing {
  readonly tile: IntegerTileName;
  readonly dtype: DType;
}

/** Packs `terms` terms of each of `count` columns. Zeros fill the last element, and the rest of the panel's width. */
const packRun = routine(
  ["from", "termStride", "terms", "columnStride", "count", "to"],
  (k, given, { tile, dtype }: Packing) => {
    const { termStride, terms, columnStride, count } = given;
    const { termsPerElement, elementOfB } = INTEGER_TILES[tile];
    const { columns } = tileShape(k.target, tile);
    const { lanes } = k.target;
    const flipped = (byte: IrValue) => (dtype === "uint8" ? apply("xor", byte, 0x80) : byte);
    k.for(0, terms, termsPerElement, (first) => {
      const from = new Pointer("uint8", given.from).plus(first.mul(termStride)).pin(k);
      const to = new Pointer(elementOfB, given.to.add(first.mul(columns))).pin(k);
      const left = k.let(terms.sub(first).min(termsPerElement));
      const byVectors = () =>
        k.for(0, columns, lanes, (column) => {
          const termAt = (i: number) => flipped(from.plus(termStride.mul(i).add(column)).load("vi32")).shl(8 * i);
          const elements = range(termsPerElement).map(termAt);
          to.plus(column).store(
            k,
            elements.reduce((a, b) => a.or(b)),
          );
        });
      const byBytes = () => {
        k.for(0, columns, lanes, (column) => to.plus(column).store(k, constant(0, "vi32")));
        k.for(0, left, 1, (i) =>
          k.for(0, count, 1, (column) => {
            const byte = from.plus(i.mul(termStride).add(column.mul(columnStride))).load("i32");
            new Pointer("uint8", to.plus(column).address).plus(i).store(k, flipped(byte));
          }),
        );
      };
      k.if(columnStride.eq(1).and(count.eq(columns)).and(left.eq(termsPerElement)), byVectors, byBytes);
    });
  },
);

/** Sums each column of a packed panel that is `depth` elements deep. */
const sumColumns = routine(["panel", "depth", "totals"], (k, given, tile: IntegerTileName) => {
  const { termsPerElement, elementOfB, loadB, multiplyAdd, offsetOfA } = INTEGER_TILES[tile];
  const { columns } = tileShape(k.target, tile);
  const ones = constant((1 + offsetOfA) * (termsPerElement === 4 ? 0x01010101 : 0x00010001), "vi32");
  k.for(0, columns, k.target.lanes, (column) => {
    const total = k.variable(constant(0, "vi32"));
    k.for(0, given.depth, 1, (d) => {
      const at = new Pointer(elementOfB, given.panel).plus(d.mul(columns).add(column));
      k.set(total, multiplyAdd(ones, loadB(at), total));
    });
    new Pointer("int32", given.totals).plus(column).store(k, total);
  });
});

export interface BytePanels {
  /** [...batch, panel, element, column] */
  readonly panels: View;
  /** [...batch, n] of int32: the sum of each column of the panels. */
  readonly totals: View;
}

/** A task packs one panel. The work is all in routines, so that each shape of weights adds little code. */
function emitPacking(
  k: KernelBuilder,
  { b, panels, totals, tile }: BytePanels & { b: View; tile: IntegerTileName },
): LaunchSize {
  const batchRank = totals.shape.length - 1;
  const [panelCount, depth, columns] = panels.shape.slice(batchRank);
  const [terms, n] = b.shape.slice(-2);
  const [termStride, columnStride] = b.strides.slice(-2).map((stride) => k.size(stride));
  const batch = coalesce([b, panels, totals], range(batchRank));
  const runs = coalesce([b], range(b.shape.length).slice(batchRank, -2));
  const runSize = D.mul(D.ceilDiv(terms, INTEGER_TILES[tile].termsPerElement), columns);

  const [position, panel] = unravel(k, k.task, [countOf(batch), panelCount]);
  const origins = [b, panels, totals].map((view, i) => Pointer.to(k, i === 0 ? "read" : "write", view));
  const [matrix, packed, sums] = locate(k, origins, batch, position);
  const first = k.let(panel.mul(k.size(columns)));
  const to = packed.plus(first.mul(k.size(depth))).pin(k);
  const count = k.size(n).sub(first).min(k.size(columns));
  k.for(0, k.size(countOf(runs)), 1, (run) => {
    const [from] = locate(k, [matrix.plus(first.mul(columnStride))], runs, run);
    const places = { from: from.address, to: to.plus(run.mul(k.size(runSize))).address };
    packRun(k, { ...places, termStride, terms: k.size(terms), columnStride, count }, { tile, dtype: b.dtype });
  });
  sumColumns(k, { panel: to.address, depth: k.size(depth), totals: sums.plus(first).address }, tile);
  return { tasks: D.mul(countOf(batch), panelCount) };
}

/**
 * Packs [...batch, ...depth, n], less `offsetOfBytes`. The terms of an element are neighbours along the last axis of the
 * depth. A batch axis with a stride of 0 keeps that stride.
 */
export function packBytePanels(s: Schedule, b: View, batchRank: number, tile: IntegerTileName): BytePanels {
  const { termsPerElement, elementOfB } = INTEGER_TILES[tile];
  const { columns } = tileShape(s.target, tile);
  const isShared = (axis: number) => axis < batchRank && b.strides[axis] === 0;
  const own = { ...b, shape: b.shape.map((extent, axis) => (isShared(axis) ? 1 : extent)) };
  const batch = own.shape.slice(0, batchRank);
  const [terms, n] = b.shape.slice(-2);
  const depth = D.product([...b.shape.slice(batchRank, -2), D.ceilDiv(terms, termsPerElement)]);
  const panelCount = D.ceilDiv(n, columns);
  const width = D.mul(panelCount, columns);
  const totalsSize = D.product([...batch, width]);
  // Both results lie in one buffer, the totals first, so that one launch at load fills it.
  const partsOf = (whole: View): BytePanels => ({
    totals: { ...whole, ...D.denseLayout([...batch, width]), shape: [...batch, n] },
    panels: {
      ...whole,
      ...D.denseLayout([...batch, panelCount, depth, columns]),
      dtype: elementOfB,
      offset: D.mul(totalsSize, 4 / termsPerElement),
    },
  });
  const whole = s.packed(own, `panels of ${termsPerElement} bytes after ${batchRank}`, (isConstant) => {
    const words = D.add(totalsSize, D.product([...batch, panelCount, depth, (columns * termsPerElement) / 4]));
    const made = s.allocate("int32", [words], { constant: isConstant });
    s.launch("pack", emitPacking, { b: own, ...partsOf(made), tile });
    return made;
  });
  const shared = (view: View) => ({ ...view, strides: view.strides.map((step, axis) => (isShared(axis) ? 0 : step)) });
  const { panels, totals } = partsOf(whole);
  return { panels: shared(panels), totals: shared(totals) };
}
