/** GridSample as gathers, and AffineGrid as a sum. */
import type { OutletId } from "../../../src/graph/ids.ts";
import type { Composer } from "../../../src/ops/definition.ts";
import { castTo, workingFloat } from "../../../src/ops/elementwise/operands.ts";
import { samplingOf } from "../../../src/ops/resample/grids.ts";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { type Old, refuse } from "../rewrite.ts";

/** For each point, one entry of an axis that it reads, and the share of that entry in the result. */
interface Tap {
  readonly index: OutletId;
  readonly weight: OutletId;
}

/** The taps along an axis of `size` entries, for points at `coordinates`, which run from -1 to 1. */
function tapsAlong({ op, graph: g }: Old, coordinates: OutletId, size: OutletId): Tap[] {
  const { mode, padding, margin } = samplingOf(op);
  const dtype = workingFloat(op.dtype(1));
  const last = g.op("Sub", [castTo(g, size, dtype), 1]);
  const span = g.op("Add", [last, 2 * margin]);
  const clamped = (x: OutletId) => g.op("Min", [g.op("Max", [x, 0]), last]);
  // Reflection folds the coordinates back at -1 and 1, so it has a period of 4.
  const reflected = (x: OutletId) => {
    const phase = g.op("Mod", [g.op("Abs", [g.op("Add", [x, 1])]), 4], { fmod: 1 });
    return g.op("Sub", [1, g.op("Abs", [g.op("Sub", [phase, 2])])]);
  };
  const unit = g.op("Div", [g.op("Add", [padding === "reflection" ? reflected(coordinates) : coordinates, 1]), 2]);
  const placed = g.op("Sub", [g.op("Mul", [unit, span]), margin]);
  const at = padding === "zeros" ? placed : clamped(placed);
  const tap = (position: OutletId, share?: OutletId): Tap => {
    const inside = clamped(position);
    const isInside = castTo(g, g.op("Equal", [inside, position]), dtype);
    return { index: castTo(g, inside, "int64"), weight: share ? g.op("Mul", [share, isInside]) : isInside };
  };
  if (mode === "nearest") return [tap(g.op("Round", [at]))];
  const floor = g.op("Floor", [at]);
  const fraction = g.op("Sub", [at, floor]);
  return [tap(floor, g.op("Sub", [1, fraction])), tap(g.op("Add", [floor, 1]), fraction)];
}

const shapePart = (g: Composer, x: OutletId, start: number, end: number) => g.op("Shape", [x], { start, end });

export function gridSample(old: Old) {
  const { op, graph: g, inputs } = old;
  if (samplingOf(op).mode === "cubic") refuse("it samples in cubic mode");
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
    return g.op("Where", [g.op("Greater", [share, 0]), g.op("Mul", [values, share]), 0]);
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
