/** Elementwise formulas, copies and fills, which share one loop nest. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { PointwiseSpec } from "../../../plan/kernel-calls.ts";
import { coalesce, countOf, type LoopAxis, splitLast } from "../../../plan/loop-axes.ts";
import { type DType, isFloat, isNarrow } from "../../../tensor/dtype.ts";
import { constant, type Formula, input, partsOf } from "../../../tensor/formula.ts";
import { isHalf } from "../../../tensor/halves.ts";
import { range } from "../../../tensor/shape.ts";
import { fillsBuffer, storedTypeOf, type Target, widthOf } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import type { IrValue } from "../ir/value.ts";
import * as Axes from "../loops/axes.ts";
import { emitFormulaRun, supportsFormula } from "../loops/formula.ts";
import { type Stream, streamsAlong } from "../loops/lanes.ts";
import { Pointer } from "../loops/pointer.ts";
import { interleaved, transposeBlock } from "../loops/transpose.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";

/** A transposed input is read in strips of this many cache lines, which stay in L1 from one row to the next. */
const STRIP = 16;

type VisitRun = (streams: readonly Stream[], extent: D.Dim, count: IrValue) => void;

/** A part of some views: `rowCount` rows from `corner`, each of `count` elements. */
interface RowBlock {
  readonly corner: readonly Pointer[];
  readonly rows: LoopAxis;
  readonly rowCount: IrValue;
  readonly inner: LoopAxis;
  readonly count: IrValue;
}

/** About how many instructions it takes to gather or scatter one lane. */
const LANE_COST = 2;

/**
 * A short innermost axis leaves most lanes idle. Returns a longer axis to run along, if that costs less, though it has
 * to gather and scatter. `work` is about how many instructions each vector takes besides.
 */
function longerAxis({ lanes }: Target, axes: readonly LoopAxis[], work: number): LoopAxis | undefined {
  const short = axes.at(-1);
  const long = axes.findLast(({ extent }) => Axes.estimate(extent) >= lanes);
  if (!short || !long || Axes.estimate(short.extent) > lanes / 4) return undefined;
  const costAlong = ({ extent, strides }: LoopAxis) => {
    const used = Math.min(Axes.estimate(extent), lanes);
    const moves = strides.map((stride) => (stride === 0 || stride === 1 ? LANE_COST : LANE_COST * used));
    return moves.reduce((sum, cost) => sum + cost, work) / used;
  };
  return costAlong(long) < costAlong(short) ? long : undefined;
}

/**
 * Loops over views in blocks whose rows follow the innermost axis of the output, which is the first view. Given the
 * `work` of a vector, they may follow a `longerAxis`. Returns the number of tasks.
 */
function forEachBlock(k: KernelBuilder, views: readonly View[], body: (block: RowBlock) => void, work?: number): D.Dim {
  const axes = coalesce(views, D.axisOrder(views[0]));
  const long = work === undefined ? undefined : longerAxis(k.target, axes, work);
  const [others, inner] = long ? [axes.filter((axis) => axis !== long), long] : splitLast(axes, views.length);
  const across = others.findLast(
    ({ extent, strides }) =>
      Axes.estimate(extent) >= STRIP &&
      strides.some((stride, i) => stride === 1 && inner.strides[i] !== 0 && inner.strides[i] !== 1),
  );
  const ordered = across ? [...others.filter((axis) => axis !== across), across] : others;
  const [rest, rows] = splitLast(ordered, views.length);
  const [outer, planes] = splitLast(rest, views.length);
  const width = across ? STRIP : Axes.TASK_ELEMENTS / (long ? STRIP : 1);
  const height = Axes.itemsPerTask(Math.min(Axes.estimate(inner.extent), width));
  // A task takes several small blocks, or it would spend most of its time on computing addresses.
  const depth = Math.ceil(Axes.TASK_ELEMENTS / 4 / (Axes.estimate(rows.extent) * Axes.estimate(inner.extent)));
  const blocks = [D.ceilDiv(planes.extent, depth), D.ceilDiv(rows.extent, height), D.ceilDiv(inner.extent, width)];
  const grid = [countOf(outer), ...blocks];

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
export const forEachRun = (k: KernelBuilder, views: readonly View[], run: VisitRun, work?: number): D.Dim =>
  forEachBlock(k, views, (block) => forEachRow(k, block, run), work);

const COSTLY: readonly Formula["op"][] = [
  "div",
  "sqrt",
  "pow",
  "exp",
  "expm1",
  "log",
  "log1p",
  "erf",
  "tanh",
  "sin",
  "cos",
];
const COSTLY_WORK = 20;

function emitPointwise(k: KernelBuilder, { formula, inputs, output }: PointwiseSpec): LaunchSize {
  const operations = partsOf(formula).filter((part) => "args" in part);
  const work = operations.reduce((sum, { op }) => sum + (COSTLY.includes(op) ? COSTLY_WORK : 1), 0);
  const run: VisitRun = (streams, extent, count) => emitFormulaRun(k, formula, streams, extent, count);
  const tasks = forEachRun(k, [output, ...inputs], run, work);
  return { tasks, flops: D.mul(D.product(output.shape), operations.length) };
}

export function pointwise(s: Schedule, { formula, inputs, output }: PointwiseSpec): void {
  s.launch("pointwise", emitPointwise, { formula, inputs, output });
}

/** For each width in bytes, a type that can be loaded and stored without changing any bits. */
const CARRIERS: Record<number, DType> = { 1: "uint8", 2: "uint16", 4: "float32", 8: "int64" };

/** A view as `emitCopyRun` takes it. Floats of two bytes keep their type, as the other side may hold float32. */
export function asBits(view: View): View {
  const stored = storedTypeOf(view);
  return { ...view, dtype: isHalf(stored) ? stored : CARRIERS[widthOf(stored)] };
}

/** Copies one run between the streams of two views that `asBits` has given. */
export function emitCopyRun(k: KernelBuilder, streams: readonly Stream[], extent: D.Dim, count: IrValue): void {
  const areCodes = streams.every(({ first }) => isHalf(first.dtype));
  const [to, from] = areCodes ? streams.map((stream) => ({ ...stream, first: stream.first.as("uint16") })) : streams;
  const { dtype } = to.first;
  if (extent === 1) {
    to.first.store(k, from.first.load(isFloat(dtype) ? "f32" : "i64"));
    return;
  }
  if (isFloat(dtype)) {
    emitFormulaRun(k, input(0, dtype), [to, from], extent, count);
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
  if (isFloat(corner[0].dtype) && !isThin && inner.strides[0] === 1 && isTransposed) {
    const [to, from] = corner.map(({ address }) => address);
    const toStride = k.size(rows.strides[0]);
    const fromStride = k.size(inner.strides[1]);
    const stored = { to: corner[0].dtype, from: corner[1].dtype };
    transposeBlock(k, { to, toStride, from, fromStride, rows: rowCount, columns: count }, stored);
  } else forEachRow(k, block, (...run) => emitCopyRun(k, ...run));
}

const MAX_INTERLEAVED = 4;

/** The axis of a few planes, such as the colours of an image, whose elements a copy of words puts side by side. */
function interleavedAxis([to, from]: readonly View[]): number | undefined {
  const [along, across] = D.axisOrder(to)
    .filter((axis) => to.shape[axis] !== 1)
    .slice(-2);
  if (across === undefined || to.dtype !== "float32" || from.dtype !== "float32") return undefined;
  const count = to.shape[across];
  const isFew = typeof count === "number" && count > 1 && count <= MAX_INTERLEAVED;
  return isFew && to.strides[across] === 1 && to.strides[along] === count && from.strides[along] === 1
    ? across
    : undefined;
}

/** Loads a vector from each plane along `axis`, and shuffles them into as many whole vectors of the output. */
function interleavePlanes(k: KernelBuilder, views: readonly View[], axis: number): D.Dim {
  const { lanes } = k.target;
  const planes = range(Number(views[0].shape[axis]));
  const planeStride = k.size(views[1].strides[axis]);
  const firstPlanes = views.map((view) => D.sliceLayout(view, axis, 0, 1));
  return forEachRun(k, firstPlanes, ([{ first: to }, { first: from }], _, count) => {
    const sources = planes.map((plane) => from.plus(planeStride.mul(plane)).pin(k));
    const whole = k.let(count.and(-lanes));
    k.for(0, whole, lanes, (i) => {
      const target = to.plus(i.mul(planes.length)).pin(k);
      const vectors = sources.map((source) => k.let(source.plus(i).load("vf32")));
      for (const [part, vector] of interleaved(k, vectors).entries()) target.plus(part * lanes).store(k, vector);
    });
    k.for(whole, count, 1, (i) => {
      const target = to.plus(i.mul(planes.length)).pin(k);
      for (const [plane, source] of sources.entries()) target.plus(plane).store(k, source.plus(i).load("f32"));
    });
  });
}

function emitCopy(k: KernelBuilder, views: readonly View[]): LaunchSize {
  const axis = interleavedAxis(views);
  if (axis !== undefined) return { tasks: interleavePlanes(k, views, axis) };
  const work = isFloat(views[0].dtype) ? LANE_COST : undefined;
  return { tasks: forEachBlock(k, views, (block) => copyBlock(k, block), work) };
}

/** Copies elements between views of one shape, which hold floats or have one width. */
export function copy(s: Schedule, from: View, to: View, isOn?: D.Dim): void {
  s.launch("copy", emitCopy, [asBits(to), asBits(from)], isOn);
}

/**
 * A view whose floats take four bytes, for a kernel that reads each many times. It is copied if they take two, except
 * at sizes where `isOn` is 0. Broadcast axes stay so.
 */
export function widened(s: Schedule, view: View, isOn?: D.Dim): View {
  if (!isHalf(storedTypeOf(view))) return view;
  const { shape, strides } = view;
  const own = { ...view, shape: shape.map((extent, axis) => (strides[axis] === 0 ? D.min(extent, 1) : extent)) };
  const wide = s.allocate("float32", own.shape, { order: D.axisOrder(own) });
  copy(s, own, wide, isOn);
  return { ...wide, shape, strides: wide.strides.map((stride, axis) => (strides[axis] === 0 ? 0 : stride)) };
}

const emitZeros = (k: KernelBuilder, output: View): LaunchSize => ({
  ...emitPointwise(k, { formula: constant(0, output.dtype), inputs: [], output }),
  clears: fillsBuffer(output),
});

export function fillWithZeros(s: Schedule, output: View): void {
  if (!output.shape.includes(0)) s.launch("fill", emitZeros, output);
}

/** A `copy` call. One that spreads a constant zero over a whole buffer, as the start of a sparse sum does, is a fill. */
export function copyOrClear(s: Schedule, from: View, to: View): void {
  const weight = s.weightIn(from.buffer);
  const isZero = weight?.size === 1 && weight.dtype === to.dtype && weight.read().every((byte) => byte === 0);
  if (isZero && !isNarrow(to.dtype) && fillsBuffer(to) && supportsFormula(constant(0, to.dtype))) fillWithZeros(s, to);
  else copy(s, from, to);
}
