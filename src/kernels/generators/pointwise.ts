/** Elementwise formulas, copies and fills, which share one loop nest. */
import * as D from "../../dims/index.ts";
import type { DType } from "../../tensor/dtype.ts";
import { constant, input, partsOf } from "../../tensor/formula.ts";
import { type Pointwise, type View, widthOf } from "../contract.ts";
import type { Builder } from "../ir/builder.ts";
import type { Value } from "../ir/value.ts";
import * as Axes from "../loops/axes.ts";
import { emitFormula } from "../loops/formula.ts";
import { forEachVector, type Stream, streamsAlong } from "../loops/lanes.ts";
import { Pointer } from "../loops/pointer.ts";
import type { Schedule, Work } from "../schedule.ts";

export interface PointwiseSpec extends Pointwise {
  readonly output: View;
}

/** A transposed input is read in strips of this many cache lines, which stay in L1 from one row to the next. */
const STRIP = 32;

type Run = (streams: readonly Stream[], extent: D.Dim, count: Value) => void;

/** Cuts views, the output first, into runs along the output's innermost axis. A task is a block of rows of runs. */
export function forEachRun(k: Builder, views: readonly View[], run: Run): D.Dim {
  const [others, inner] = Axes.splitLast(Axes.coalesce(views, D.axisOrder(views[0])), views.length);
  const across = others.findLast(
    ({ extent, strides }) =>
      Axes.estimate(extent) >= STRIP / 2 &&
      strides.some((stride, i) => stride === 1 && inner.strides[i] !== 0 && inner.strides[i] !== 1),
  );
  const ordered = across ? [...others.filter((axis) => axis !== across), across] : others;
  const [outer, rows] = Axes.splitLast(ordered, views.length);
  const width = across ? STRIP : Axes.TASK_ELEMENTS;
  const height = Axes.itemsPerTask(Math.min(Axes.estimate(inner.extent), width));
  const grid = [Axes.countOf(outer), D.ceilDiv(rows.extent, height), D.ceilDiv(inner.extent, width)];

  const [position, rowBlock, columnBlock] = Axes.unravel(k, k.task, grid);
  const [firstRow, rowCount] = Axes.blockOf(k, rows.extent, height, rowBlock);
  const [firstColumn, count] = Axes.blockOf(k, inner.extent, width, columnBlock);
  const origins = views.map((view, i) => Pointer.to(k, i === 0 ? "write" : "read", view));
  const corner = Axes.advance(k, Axes.locate(k, origins, outer, position), inner, firstColumn);
  k.for(firstRow, firstRow.add(rowCount), 1, (row) => {
    run(streamsAlong(k, Axes.advance(k, corner, rows, row), inner), inner.extent, count);
  });
  return D.product(grid);
}

function emitPointwise(k: Builder, { formula, inputs, output }: PointwiseSpec): Work {
  const tasks = forEachRun(k, [output, ...inputs], (streams, extent, count) =>
    forEachVector(k, extent, count, (lanes) => emitFormula(k, formula, streams, lanes)),
  );
  const operations = partsOf(formula).filter((part) => "args" in part).length;
  return { tasks, flops: D.mul(D.product(output.shape), operations) };
}

export function pointwise(s: Schedule, { formula, inputs, output }: PointwiseSpec): void {
  s.launch("pointwise", emitPointwise, { formula, inputs, output });
}

/** A type of each width whose values move without a change to their bits. */
const CARRIERS: Record<number, DType> = { 1: "uint8", 2: "uint16", 4: "float32", 8: "int64" };

export const asBits = (view: View): View => ({ ...view, dtype: CARRIERS[widthOf(view.dtype)] });

/** Copies one run between streams of a carrier type. */
export function emitCopyRun(k: Builder, [to, from]: readonly Stream[], extent: D.Dim, count: Value): void {
  const { dtype } = to.first;
  if (extent === 1) {
    to.first.store(k, from.first.load(dtype === "float32" ? "f32" : "i64"));
    return;
  }
  if (dtype === "float32") {
    forEachVector(k, extent, count, (lanes) => emitFormula(k, input(0, dtype), [to, from], lanes));
    return;
  }
  const move = (type: "vf32" | "i64") => (i: Value) =>
    to.first.plus(i.mul(to.stride)).store(k, from.first.plus(i.mul(from.stride)).load(type));
  const perVector = (4 * k.target.lanes) / widthOf(dtype);
  const whole = k.let(to.stride.eq(1).and(from.stride.eq(1)).select(count.and(-perVector), 0));
  k.for(0, whole, perVector, move("vf32"));
  k.for(whole, count, 1, move("i64"));
}

const emitCopy = (k: Builder, views: readonly View[]): Work => ({
  tasks: forEachRun(k, views, (streams, extent, count) => emitCopyRun(k, streams, extent, count)),
});

/** Copies elements between views of one shape and width. */
export function copy(s: Schedule, from: View, to: View): void {
  s.launch("copy", emitCopy, [asBits(to), asBits(from)]);
}

export function fillWithZeros(s: Schedule, output: View): void {
  if (!output.shape.includes(0))
    s.launch("fill", emitPointwise, { formula: constant(0, output.dtype), inputs: [], output });
}
