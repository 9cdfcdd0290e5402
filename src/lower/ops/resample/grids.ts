/** Linear GridSample: a gather for each corner of the cell that a point lies in, and a formula that blends them. */
import * as D from "../../../dims/index.ts";
import { samplingOf } from "../../../ops/resample/grids.ts";
import { channelsLastOrder, type View } from "../../../plan/buffers.ts";
import * as F from "../../../tensor/formula.ts";
import { range } from "../../../tensor/shape.ts";
import { decline, FormulaOperands, type Lowering, type Lowerings, requireType } from "../../lowering.ts";
import type { PlanBuilder } from "../../plan-builder.ts";
import { progression } from "../../views.ts";

/** Positions along a longer axis are not exact in float32. */
const MAX_SIZE = 2 ** 24;

/** One of the two samples around a point, along one axis. */
interface Tap {
  readonly index: F.Formula;
  readonly weight: F.Formula;
  /** False outside the image, in an empty one, and where the point is NaN. */
  readonly counts: F.Formula;
}

/** `last` is the position of the last sample. */
function tapsAt(coordinate: F.Formula, last: F.Formula, { padding, margin }: ReturnType<typeof samplingOf>): Tap[] {
  const confined = (x: F.Formula) => F.min(F.max(x, 0), last);
  const place = F.sub(F.mul(F.add(F.cast(coordinate, "float32"), 1), F.add(F.mul(last, 0.5), margin)), margin);
  const point = padding === "border" ? confined(place) : place;
  const floor = F.unary("floor")(point);
  const fraction = F.sub(point, floor);
  return [F.sub(1, fraction), fraction].map((weight, side) => {
    const at = F.add(floor, side);
    const counts = F.and(F.eq(at, padding === "border" ? at : confined(at)), F.le(0, last));
    return { index: F.cast(F.select(counts, confined(at), 0), "int32"), weight, counts };
  });
}

/** A dim as a float32 in any formula, given how that formula reads a view. */
function asFloat(plan: PlanBuilder, dim: D.Dim): (of: (view: View) => F.Formula) => F.Formula {
  if (typeof dim === "number") return () => F.constant(dim, "float32");
  const whole = progression(plan, { count: 1, start: dim, step: 0 });
  const output = plan.allocate("float32", [1]);
  plan.add({ kind: "pointwise", formula: F.cast(F.input(0, "int64"), "float32"), inputs: [whole], output });
  return (of) => of(output);
}

/**
 * The image as the gathers read it. A tap that does not count reads position 0, so even an empty axis gets one. With many
 * channels, a gather is quicker if it can move all those of a sample at once.
 */
function gatherable(plan: PlanBuilder, image: View): View {
  const { dtype, shape, strides } = image;
  const movesChannels = strides[1] !== 1 && D.knownAtMost(plan.capabilities.lanes, shape[1]);
  if (!movesChannels && shape.slice(2).every((size) => D.knownAtMost(1, size))) return image;
  const room = shape.map((size, axis) => (axis < 2 ? size : D.max(size, 1)));
  const copy = plan.allocate(dtype, room, {
    order: movesChannels ? channelsLastOrder(shape.length) : D.axisOrder(image),
  });
  plan.copy(image, { ...copy, shape });
  return copy;
}

const gridSample: Lowering = ({ op, plan, input, output, outputShape }) => {
  const sampling = samplingOf(op);
  const shape = outputShape();
  const sizes = op.shape(0).slice(2);
  const isLinear = sampling.mode === "linear" && sampling.padding !== "reflection";
  const isSmall =
    sizes.length <= 3 && sizes.every((size) => typeof size !== "number" || (size > 0 && size <= MAX_SIZE));
  if (!isLinear) decline("its kernels sample only linearly, and without reflection");
  if (!isSmall) decline(`its kernels take up to 3 axes, of 1 to ${MAX_SIZE} entries`);
  for (const slot of [0, 1]) requireType(op.dtype(slot));
  const image = gatherable(plan, input(0));
  const grid = input(1);
  const last = sizes.length + 1;
  const order = D.axisOrder(image);
  /** [N, 1, ...points] for each axis. The grid lists the last axis first. */
  const coordinates = sizes.map((_, axis) =>
    D.permuteLayout(D.sliceLayout(grid, last, sizes.length - 1 - axis, 1), [0, last, ...range(last).slice(1)]),
  );
  const lasts = sizes.map((size) => asFloat(plan, D.sub(size, 1)));
  const lookups = coordinates.map((along, axis) => {
    const { of, views } = new FormulaOperands(along.shape);
    return tapsAt(of(along), lasts[axis](of), sampling).map(({ index }) => {
      const indices = plan.allocate("int32", along.shape);
      plan.add({ kind: "pointwise", formula: index, inputs: views, output: indices });
      return {
        indices: D.broadcastLayout(indices, shape),
        extent: image.shape[axis + 2],
        stride: image.strides[axis + 2],
      };
    });
  });

  const base: View = { ...image, shape, strides: image.strides.map((stride, axis) => (axis < 2 ? stride : 0)) };
  const { of, views } = new FormulaOperands(shape);
  const taps = coordinates.map((along, axis) => tapsAt(of(along), lasts[axis](of), sampling));
  const terms = range(2 ** sizes.length).map((corner) => {
    const chosen = <T>(pairs: readonly (readonly T[])[]) => pairs.map((pair, axis) => pair[(corner >> axis) & 1]);
    const samples = plan.allocate(image.dtype, shape, { order });
    plan.add({ kind: "gather", input: { base, lookups: chosen(lookups) }, output: samples });
    const term = chosen(taps).reduce((product, { weight }) => F.mul(product, weight), of(samples));
    return chosen(taps).reduce((kept, { counts }) => F.select(counts, kept, 0), term);
  });
  const result = output(order);
  plan.add({ kind: "pointwise", formula: terms.reduce((a, b) => F.add(a, b)), inputs: views, output: result });
  return [result];
};

export const GRIDS: Lowerings = { GridSample: gridSample };
