/** GridSample as gathers, and AffineGrid as a sum. */
import type { OutletId } from "../../../src/graph/ids.ts";
import type { Composer } from "../../../src/ops/definition.ts";
import { castTo, workingFloat } from "../../../src/ops/elementwise/operands.ts";
import { samplingOf } from "../../../src/ops/resample/grids.ts";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import type { Old } from "../rewrite.ts";

/** For each point, one entry of an axis that it reads, and the share of that entry in the result. */
interface Tap {
  readonly index: OutletId;
  readonly weight: OutletId;
}

/** The cubic filter of a = -0.75 as polynomials in the distance, up to 1 and beyond it. The highest power comes first. */
const CUBIC = { near: [1.25, -2.25, 0, 1], far: [-0.75, 3.75, -6, 3] };

/** The taps along an axis of `size` entries, for points at `coordinates`, which run from -1 to 1. */
function tapsAlong({ op, graph: g }: Old, coordinates: OutletId, size: OutletId): Tap[] {
  const { mode, padding, margin } = samplingOf(op);
  const dtype = workingFloat(op.dtype(1));
  const last = g.op("Sub", [castTo(g, size, dtype), 1]);
  const span = g.op("Add", [last, 2 * margin]);
  const clamped = (x: OutletId) => g.op("Min", [g.op("Max", [x, 0]), last]);
  const reflected = (x: OutletId) => {
    // An axis of one entry may have no span. Clamping then brings every point to that entry.
    const half = g.op("Max", [span, 1]);
    const phase = g.op("Mod", [g.op("Abs", [g.op("Add", [x, margin])]), g.op("Mul", [half, 2])], { fmod: 1 });
    return g.op("Sub", [g.op("Sub", [half, g.op("Abs", [g.op("Sub", [phase, half])])]), margin]);
  };
  const confined = (x: OutletId) => (padding === "zeros" ? x : clamped(padding === "border" ? x : reflected(x)));
  const tap = (position: OutletId, share?: OutletId): Tap => {
    const inside = clamped(position);
    const isInside = castTo(g, g.op("Equal", [inside, position]), dtype);
    return { index: castTo(g, inside, "int64"), weight: share ? g.op("Mul", [share, isInside]) : isInside };
  };
  const placed = g.op("Sub", [g.op("Mul", [g.op("Div", [g.op("Add", [coordinates, 1]), 2]), span]), margin]);
  // A cubic filter confines each of its taps, and the others confine the point.
  const at = mode === "cubic" ? placed : confined(placed);
  if (mode === "nearest") return [tap(g.op("Round", [at]))];
  const floor = g.op("Floor", [at]);
  const fraction = g.op("Sub", [at, floor]);
  if (mode !== "cubic") return [tap(floor, g.op("Sub", [1, fraction])), tap(g.op("Add", [floor, 1]), fraction)];
  return [-1, 0, 1, 2].map((offset) => {
    const distance = g.op("Abs", [g.op("Sub", [fraction, offset])]);
    const [first, ...rest] = offset === 0 || offset === 1 ? CUBIC.near : CUBIC.far;
    const step = (sum: OutletId | number, term: number) => g.op("Add", [g.op("Mul", [sum, distance]), term]);
    return tap(confined(g.op("Add", [floor, offset])), rest.slice(1).reduce(step, step(first, rest[0])));
  });
}

const shapePart = (g: Composer, x: OutletId, start: number, end: number) => g.op("Shape", [x], { start, end });

export function gridSample(old: Old) {
  const { op, graph: g, inputs } = old;
  const rank = op.rank(0);
  const dtype = workingFloat(op.dtype(0));
  const [image, grid] = inputs;
  const planes = g.op("Reshape", [castTo(g, image, dtype), [0, 0, -1]]);
  const points = g.op("Reshape", [castTo(g, grid, workingFloat(op.dtype(1))), [0, 1, -1, rank - 2]]);
  const corners = range(rank - 2).reduce((outer: Tap[], axis) => {
    const size = shapePart(g, image, axis + 2, axis + 3);
    const taps = tapsAlong(old, g.op("Gather", [points, rank - 3 - axis], { axis: 3 }), size);
    if (axis === 0) return taps;
    return outer.flatMap(({ index, weight }) =>
      taps.map((tap) => ({
        index: g.op("Add", [g.op("Mul", [index, size]), tap.index]),
        weight: g.op("Mul", [weight, tap.weight]),
      })),
    );
  }, []);
  const leading = shapePart(g, image, 0, 2);
  const everyChannel = g.op("Concat", [leading, [1]], { axis: 0 });
  const terms = corners.map(({ index, weight }) => {
    const values = g.op("GatherElements", [planes, g.op("Expand", [index, everyChannel])], { axis: 2 });
    const share = castTo(g, weight, dtype);
    // An entry that has no share may be infinite.
    return g.op("Where", [g.op("Equal", [share, 0]), 0, g.op("Mul", [values, share])]);
  });
  const shape = g.op("Concat", [leading, shapePart(g, grid, 1, -1)], { axis: 0 });
  return [castTo(g, g.op("Reshape", [g.op("Sum", terms), shape]), op.dtype(0))];
}

/** The last column of each matrix, plus each other column times the coordinate along its axis. */
export function affineGrid({ op, graph: g, inputs: [theta, sizes] }: Old) {
  const rank = op.dims("size").length - 2;
  const dtype = workingFloat(op.dtype(0));
  const matrices = g.op("Unsqueeze", [castTo(g, theta, dtype), range(rank).map((axis) => axis + 1)]);
  const column = (at: number) => g.op("Gather", [matrices, at], { axis: rank + 2 });
  const terms = range(rank).map((axis) => {
    const size = castTo(g, g.op("Gather", [sizes, axis + 2]), dtype);
    const twice = g.op("Mul", [g.op("Range", [Tensor.scalar(0, dtype), size, 1]), 2]);
    const unit = op.flag("align_corners")
      ? g.op("Div", [twice, g.op("Max", [g.op("Sub", [size, 1]), 1])])
      : g.op("Div", [g.op("Add", [twice, 1]), size]);
    const line = g.op("Unsqueeze", [g.op("Sub", [unit, 1]), range(rank - axis).map((at) => at + 1)]);
    return g.op("Mul", [line, column(rank - 1 - axis)]);
  });
  return [castTo(g, g.op("Sum", [column(rank), ...terms]), op.dtype(0))];
}
