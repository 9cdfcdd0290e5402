/** The position of the greatest or the least float of each line, a vector at a time. NaN beats every number. */
import * as D from "../../../dims/index.ts";
import type { RankSpec } from "../../../plan/kernel-calls.ts";
import { isFloat } from "../../../tensor/dtype.ts";
import { range } from "../../../tensor/shape.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { apply, constant, type IrValue, pack } from "../ir/value.ts";
import { estimate } from "../loops/axes.ts";
import { acrossLanes, asScalars, asVector, forEachVector, liveLanes, padded, read, write } from "../loops/lanes.ts";
import { forEachScalarLine } from "../loops/scalar-lines.ts";
import type { Emitter, LaunchSize } from "../schedule.ts";
import { forEachRun } from "./pointwise.ts";

/** A lane for each line. */
function emitAcrossLines(k: KernelBuilder, { input, axis, largest, fromEnd, positions }: RankSpec): LaunchSize {
  const beats = (a: IrValue, b: IrValue) => (largest ? b.lt(a) : a.lt(b)).or(a.ne(a).and(b.eq(b)));
  const step = k.size(input.strides[axis]);
  const starts = { ...input, shape: positions.shape };
  const tasks = forEachRun(k, [positions, starts], ([to, from], extent, count) =>
    forEachVector(k, extent, count, (lanes) => {
      const at = (i: IrValue) => asVector(read(k, { ...from, first: from.first.plus(i.mul(step)) }, lanes));
      const best = k.variable(at(k.size(0)));
      const position = k.variable(constant(0, "vi32"));
      k.for(1, k.size(input.shape[axis]), 1, (i) => {
        const x = at(i);
        const wins = k.let(fromEnd ? apply("xor", beats(best, x), 1) : beats(x, best));
        k.set(best, wins.select(x, best));
        k.set(position, wins.select(i.convert("i32").splat(), position));
      });
      write(k, to, lanes, asScalars(k, position, liveLanes(k, lanes)));
    }),
  );
  return { tasks, flops: D.product(input.shape) };
}

/** One pass along the line finds the value, and another its position. */
function emitAlongLine(k: KernelBuilder, { input, axis, largest, fromEnd, positions }: RankSpec): LaunchSize {
  const extent = input.shape[axis];
  const length = k.size(extent);
  const better = (a: IrValue, b: IrValue) => apply(largest ? "max" : "min", a, b);
  const earlier = (a: IrValue, b: IrValue) => apply(fromEnd ? "max" : "min", a, b);
  const worst = largest ? -Infinity : Infinity;
  const nowhere = fromEnd ? 0 : D.MAX_SIZE;
  const laneNumbers = k.let(pack(range(k.target.lanes).map((lane) => constant(lane, "i32"))));
  return forEachScalarLine(k, input, [positions], [axis], ([line, to]) => {
    const bests = k.variable(constant(worst, "vf32"));
    forEachVector(k, extent, length, (lanes) =>
      k.set(bests, better(bests, padded(k, line.plus(lanes.start).load("vf32"), lanes, worst))),
    );
    const best = acrossLanes(k, bests, better);
    const places = k.variable(constant(nowhere, "vi32"));
    forEachVector(k, extent, length, (lanes) => {
      const x = k.let(line.plus(lanes.start).load("vf32"));
      const here = padded(k, lanes.start.convert("i32").splat().add(laneNumbers), lanes, nowhere);
      k.set(places, earlier(places, x.eq(best).or(x.ne(x)).select(here, nowhere)));
    });
    const place = acrossLanes(k, places.bitcast("vf32"), (a, b) =>
      earlier(a.bitcast("vi32"), b.bitcast("vi32")).bitcast("vf32"),
    );
    to.store(k, place.bitcast("vi32").lane(0).convert("i64"));
  });
}

/** The emitter for a search for one element of each line, if vectors can do it. */
export function extremumEmitter(
  lanes: number,
  { input, axis, nanWins, positions }: RankSpec,
): Emitter<RankSpec> | undefined {
  if (!isFloat(input.dtype) || !nanWins) return undefined;
  if (input.strides[axis] === 1) return estimate(input.shape[axis]) >= 2 * lanes ? emitAlongLine : undefined;
  const inner = D.axisOrder(positions).findLast((other) => positions.shape[other] !== 1);
  return inner !== undefined && input.strides[inner] === 1 ? emitAcrossLines : undefined;
}
