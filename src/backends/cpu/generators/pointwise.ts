/** Elementwise formulas, copies and fills, which share one loop nest. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { PointwiseSpec } from "../../../plan/kernel-calls.ts";
import type { DType } from "../../../tensor/dtype.ts";
import { constant, input, partsOf } from "../../../tensor/formula.ts";
import { widthOf } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import type { IrValue } from "../ir/value.ts";
import * as Axes from "../loops/axes.ts";
import { emitFormula } from "../loops/formula.ts";
import { forEachVector, type Stream, streamsAlong } from "../loops/lanes.ts";
import { Pointer } from "../loops/pointer.ts";
import { transposeBlock } from "../loops/transpose.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";

/** A transposed input is read in strips of this many cache lines, which stay in L1 from one row to the next. */
const STRIP = 16;

type VisitRun = (streams: readonly Stream[], extent: D.Dim, count: IrValue) => void;

/** A part of some views: `rowCount` rows from `corner`, each of `count` elements. */
interface RowBlock {
  readonly corner: readonly Pointer[];
  readonly rows: Axes.LoopAxis;
  readonly rowCount: IrValue;
  readonly inner: Axes.LoopAxis;
  readonly count: IrValue;
}

/**
 * Loops over views in blocks whose rows follow the innermost axis of the output, which is the first view. Returns the
 * number of tasks.
 */
function forEachBlock(k: KernelBuilder, views: readonly View[], body: (block: RowBlock) => void): D.Dim {
  const [others, inner] = Axes.splitLast(Axes.coalesce(views, D.axisOrder(views[0])), views.length);
  const across = others.findLast(
    ({ extent, strides }) =>
      Axes.estimate(extent) >= STRIP &&
      strides.some((stride, i) => stride === 1 && inner.strides[i] !== 0 && inner.strides[i] !== 1),
  );
  const ordered = across ? [...others.filter((axis) => axis !== across), across] : others;
  const [rest, rows] = Axes.splitLast(ordered, views.length);
  const [outer, planes] = Axes.splitLast(rest, views.length);
  const width = across ? STRIP : Axes.TASK_ELEMENTS;
  const height = Axes.itemsPerTask(Math.min(Axes.estimate(inner.extent), width));
  // A task takes several small blocks, or it would spend most of its time on computing addresses.
  const depth = Math.ceil(Axes.TASK_ELEMENTS / 4 / (Axes.estimate(rows.extent) * Axes.estimate(inner.extent)));
  const blocks = [D.ceilDiv(planes.extent, depth), D.ceilDiv(rows.extent, height), D.ceilDiv(inner.extent, width)];
  const grid = [Axes.countOf(outer), ...blocks];

  const [position, planeBlock, rowBlock, columnBlock] = Axes.unravel(k, k.task, grid);
  const [firstPlane, planeCount] = Axes.blockOf(k, planes.extent, depth, planeBlock);
  const [firstRow, rowCount] = Axes.blockOf(k, rows.extent, height, rowBlock);
  const [firstColumn, count] = Axes.blockOf(k, inner.extent, width, columnBlock);
  const origins = views.map((view, i) => Pointer.to(k, i === 0 ? "write" : "read", view));
  const top = Axes.advance(k, Axes.locate(k, origins, outer, position), rows, firstRow);
  const first = Axes.advance(k, Axes.advance(k, top, inner, firstColumn), planes, firstPlane);
  k.for(0, depth === 1 ? 1 : planeCount, 1, (plane) =>
    body({ corner: Axes.advance(k, first, planes, plane), rows, rowCount, inner, count }),
  );
  return D.product(grid);
}

function forEachRow(k: KernelBuilder, { corner, rows, rowCount, inner, count }: RowBlock, run: VisitRun): void {
  k.for(0, rowCount, 1, (row) => run(streamsAlong(k, Axes.advance(k, corner, rows, row), inner), inner.extent, count));
}

/**
 * Loops over views in runs along the innermost axis of the output, which is the first view. Returns the number of
 * tasks.
 */
export const forEachRun = (k: KernelBuilder, views: readonly View[], run: VisitRun): D.Dim =>
  forEachBlock(k, views, (block) => forEachRow(k, block, run));

function emitPointwise(k: KernelBuilder, { formula, inputs, output }: PointwiseSpec): LaunchSize {
  const tasks = forEachRun(k, [output, ...inputs], (streams, extent, count) =>
    forEachVector(k, extent, count, (lanes) => emitFormula(k, formula, streams, lanes)),
  );
  const operations = partsOf(formula).filter((part) => "args" in part).length;
  return { tasks, flops: D.mul(D.product(output.shape), operations) };
}

export function pointwise(s: Schedule, { formula, inputs, output }: PointwiseSpec): void {
  s.launch("pointwise", emitPointwise, { formula, inputs, output });
}

/** For each width in bytes, a type that can be loaded and stored without changing any bits. */
const CARRIERS: Record<number, DType> = { 1: "uint8", 2: "uint16", 4: "float32", 8: "int64" };

export const asBits = (view: View): View => ({ ...view, dtype: CARRIERS[widthOf(view.dtype)] });

/** Copies one run between two streams whose type is one of `CARRIERS`. */
export function emitCopyRun(k: KernelBuilder, [to, from]: readonly Stream[], extent: D.Dim, count: IrValue): void {
  const { dtype } = to.first;
  if (extent === 1) {
    to.first.store(k, from.first.load(dtype === "float32" ? "f32" : "i64"));
    return;
  }
  if (dtype === "float32") {
    forEachVector(k, extent, count, (lanes) => emitFormula(k, input(0, dtype), [to, from], lanes));
    return;
  }
  const move = (type: "vf32" | "i64") => (i: IrValue) =>
    to.first.plus(i.mul(to.stride)).store(k, from.first.plus(i.mul(from.stride)).load(type));
  const perVector = (4 * k.target.lanes) / widthOf(dtype);
  const whole = k.let(to.stride.eq(1).and(from.stride.eq(1)).select(count.and(-perVector), 0));
  k.for(0, whole, perVector, move("vf32"));
  k.for(whole, count, 1, move("i64"));
}

function copyBlock(k: KernelBuilder, block: RowBlock): void {
  const { corner, rows, rowCount, inner, count } = block;
  const isTransposed = rows.strides[1] === 1 && inner.strides[1] !== 0 && inner.strides[1] !== 1;
  const isThin = [rows, inner].some(({ extent }) => Axes.estimate(extent) < STRIP / 2);
  if (corner[0].dtype === "float32" && !isThin && inner.strides[0] === 1 && isTransposed) {
    const [to, from] = corner.map(({ address }) => address);
    const toStride = k.size(rows.strides[0]);
    const fromStride = k.size(inner.strides[1]);
    transposeBlock(k, { to, toStride, from, fromStride, rows: rowCount, columns: count });
  } else forEachRow(k, block, (...run) => emitCopyRun(k, ...run));
}

const emitCopy = (k: KernelBuilder, views: readonly View[]): LaunchSize => ({
  tasks: forEachBlock(k, views, (block) => copyBlock(k, block)),
});

/** Copies elements between views of one shape and width. */
export function copy(s: Schedule, from: View, to: View): void {
  s.launch("copy", emitCopy, [asBits(to), asBits(from)]);
}

export function fillWithZeros(s: Schedule, output: View): void {
  if (!output.shape.includes(0))
    s.launch("fill", emitPointwise, { formula: constant(0, output.dtype), inputs: [], output });
}
