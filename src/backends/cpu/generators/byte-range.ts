/** The scale and zero point of dynamic quantisation. One pass finds both ends of the input's range. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { ByteRangeSpec } from "../../../plan/kernel-calls.ts";
import { coalesce, countOf, splitLast } from "../../../plan/loop-axes.ts";
import { range } from "../../../tensor/shape.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { apply, type IrValue } from "../ir/value.ts";
import { blockOf, locate, TASK_ELEMENTS, unravel } from "../loops/axes.ts";
import { acrossLanes, asVector, forEachVector, padded, read } from "../loops/lanes.ts";
import { floats, smallInteger } from "../loops/math.ts";
import { Pointer } from "../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";

const BLOCK = 2 * TASK_ELEMENTS;
/** Vectors in a step. They are combined with each other first, so that few results wait for the one before. */
const UNROLL = 4;

/** The input as lines that are cut into blocks, of which each is a task. */
function blocksOf(input: View) {
  const [lines, line] = splitLast(coalesce([input], D.axisOrder(input)), 1);
  return { lines, line, grid: [countOf(lines), D.ceilDiv(line.extent, BLOCK)] };
}

/** Writes a vector of least elements and one of greatest to `ends`, as [task, 2, lane]. A NaN shows among the greatest. */
function emitEnds(k: KernelBuilder, { input, ends }: { input: View; ends: View }): LaunchSize {
  const { lanes } = k.target;
  const { lines, line, grid } = blocksOf(input);
  const [position, block] = unravel(k, k.task, grid);
  const [start, count] = blockOf(k, line.extent, BLOCK, block);
  const stride = k.size(line.strides[0]);
  const [origin] = locate(k, [Pointer.to(k, "read", input)], lines, position);
  const from = (i: IrValue) => ({ first: origin.plus(i.mul(stride)).pin(k), stride });
  const [low, high, size] = range(3).map(() => k.variable(floats(0)));
  const lesser = (a: IrValue, b: IrValue) => apply("lesser", a, b);
  const greater = (a: IrValue, b: IrValue) => apply("greater", a, b);
  const include = (vectors: readonly IrValue[]) => {
    k.set(low, lesser(low, vectors.reduce(lesser)));
    k.set(high, greater(high, vectors.reduce(greater)));
    // Those may pass over a NaN. A sum of sizes is NaN exactly if a term is.
    k.set(size, size.add(vectors.map((x) => apply("abs", x)).reduce((a, b) => a.add(b))));
  };
  const unrolled = k.let(count.and(-UNROLL * lanes));
  k.for(start, start.add(unrolled), UNROLL * lanes, (i) => {
    const stream = from(i);
    include(range(UNROLL).map((v) => asVector(read(k, stream, { start: k.size(v * lanes) }))));
  });
  const rest = from(start.add(unrolled));
  forEachVector(k, line.extent, count.sub(unrolled), (at) =>
    include([k.let(padded(k, asVector(read(k, rest, at)), at, 0))]),
  );
  const own = Pointer.to(k, "write", ends)
    .plus(k.task.mul(2 * lanes))
    .pin(k);
  own.store(k, low);
  own.plus(lanes).store(k, size.eq(size).select(high, size));
  return { tasks: D.product(grid), flops: D.mul(4, D.product(input.shape)) };
}

function emitParameters(k: KernelBuilder, { ends, scale, zero }: { ends: View; scale: View; zero: View }): LaunchSize {
  const { lanes } = k.target;
  const [lows, highs] = range(2).map(() => k.variable(floats(0)));
  const first = Pointer.to(k, "read", ends);
  k.for(0, k.size(ends.shape[0]), 1, (task) => {
    const own = first.plus(task.mul(2 * lanes)).pin(k);
    k.set(lows, lows.min(own.load("vf32")));
    k.set(highs, highs.max(own.plus(lanes).load("vf32")));
  });
  const low = acrossLanes(k, lows, (a, b) => a.min(b));
  const high = acrossLanes(k, highs, (a, b) => a.max(b));
  const step = k.let(high.eq(low).select(floats(1), high.sub(low).div(255)));
  const origin = k.let(apply("round", apply("neg", low).div(step)).min(255));
  Pointer.to(k, "write", scale).store(k, step.lane(0));
  Pointer.to(k, "write", zero).store(k, smallInteger(origin).lane(0));
  return { tasks: 1 };
}

export function byteRange(s: Schedule, { input, scale, zero }: ByteRangeSpec): void {
  const ends = s.allocate("float32", [D.product(blocksOf(input).grid), 2, s.target.lanes]);
  s.launch("range", emitEnds, { input, ends });
  s.launch("range", emitParameters, { ends, scale, zero });
}
