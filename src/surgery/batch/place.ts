/** Lays a tensor out with the batch where an op needs it. */
import * as D from "../../dims/index.ts";
import { quote } from "../../errors.ts";
import type { OutletId } from "../../graph/ids.ts";
import { concrete } from "../../ops/context.ts";
import { refuse } from "./batching.ts";
import { hasEqualRows } from "./equal-rows.ts";
import type { BatchedGraph } from "./graph.ts";
import { aroundBatch, axesOf, type Placement, samePlacement, withRows } from "./placement.ts";

/** A tensor that is being laid out, with the shape that it has at run time. */
class Layout {
  constructor(
    private readonly graph: BatchedGraph,
    readonly outlet: OutletId,
    readonly shape: D.Dims,
  ) {}

  reshape(shape: D.Dims): Layout {
    return D.sameDims(shape, this.shape) ? this : new Layout(this.graph, this.graph.reshape(this.outlet, shape), shape);
  }

  /** From [outside, a, b, inside] to [outside, b, a, inside]. */
  swap(outside: D.Dim, a: D.Dim, b: D.Dim, inside: D.Dim): Layout {
    const swapped = this.graph.op("Transpose", [this.reshape([outside, a, b, inside]).outlet], { perm: [0, 2, 1, 3] });
    return new Layout(this.graph, swapped, [outside, b, a, inside]);
  }

  repeat(counts: D.Dims): Layout {
    const shape = this.shape.map((size, axis) => D.mul(size, counts[axis]));
    return new Layout(this.graph, this.graph.repeat(this.outlet, this.shape, counts), shape);
  }
}

export const nameOf = (graph: BatchedGraph, x: OutletId): string => quote(graph.model.outlet(x).name ?? "");

/** A tensor that has the batch, in a shape with as many elements. */
function moved(graph: BatchedGraph, x: OutletId, from: Placement, shape: D.Dims, to: Placement): Layout {
  const { rows, baked } = graph.batching;
  const given = new Layout(graph, x, withRows(graph.shape(x), from, rows));
  const [before, after] = aroundBatch(graph.shape(x), from);
  const [newBefore, newAfter] = aroundBatch(shape, to);
  if (D.equals(before, newBefore)) return given;
  if (baked > 1) refuse(`it mixes the rows of the batch: those of ${nameOf(graph, x)} do not line up with the others`);
  const outwards = newBefore === 0 ? undefined : D.exactDiv(before, newBefore);
  if (outwards !== undefined) return given.swap(newBefore, outwards, rows, after);
  const inwards = before === 0 ? undefined : D.exactDiv(newBefore, before);
  if (inwards !== undefined) return given.swap(before, rows, inwards, newAfter);
  return given.swap(1, before, rows, after).swap(1, rows, newBefore, newAfter);
}

/** The first row of a shared tensor that was tiled to the baked batch. */
function firstRow(graph: BatchedGraph, x: OutletId, shape: D.Dims, to: Placement): Layout {
  const { baked } = graph.batching;
  const whole = new Layout(graph, x, graph.shape(x));
  if (baked === 1) return whole;
  if (!hasEqualRows(graph, x, shape, to)) {
    refuse(
      `it reads ${nameOf(graph, x)}, whose ${baked} rows are not known to be equal, so further rows have no value`,
    );
  }
  const [before, after] = aroundBatch(shape, to);
  const row = withRows(shape, to, 1);
  const stored = graph.fact(x).constant?.tensor();
  if (stored) {
    const first = stored.reshape(concrete([before, baked, after])).slice(1, 0, 1);
    return new Layout(graph, graph.constant(first.copy().reshape(concrete(row))), row);
  }
  const first = graph.op("Gather", [whole.reshape([before, baked, after]).outlet, [0]], { axis: 1 });
  return new Layout(graph, first, [before, 1, after]);
}

/** A shared tensor, repeated for each row. */
function spread(graph: BatchedGraph, x: OutletId, shape: D.Dims, to: Placement): Layout {
  const { rows } = graph.batching;
  const row = firstRow(graph, x, shape, to);
  const own = withRows(shape, to, 1);
  if (to.outer === 1) return row.reshape(own).repeat(own.map((_, axis) => (axis === to.axis ? rows : 1)));
  const [before, after] = aroundBatch(shape, to);
  return row.reshape([before, 1, after]).repeat([1, rows, 1]);
}

/** A tensor that has size 1 on the batch's axis, broadcast to what else that axis holds. */
function stretched(graph: BatchedGraph, x: OutletId, shape: D.Dims, to: Placement): Layout {
  const { rows } = graph.batching;
  const alone = { axis: to.axis, outer: 1, inner: 1 };
  const from = graph.placements.get(x);
  if (!from) {
    const counts = shape.map((_, axis) => (axis === to.axis ? D.mul(to.outer, rows, to.inner) : 1));
    return new Layout(graph, x, graph.shape(x)).reshape(shape).repeat(counts);
  }
  const [before, after] = aroundBatch(shape, alone);
  return moved(graph, x, from, shape, alone).reshape([before, 1, rows, 1, after]).repeat([1, to.outer, 1, to.inner, 1]);
}

/**
 * The tensor with the batch at a placement, under a baked shape that has as many elements as its own. Where that shape
 * has size 1 on the placement's axis, the tensor is broadcast along it.
 */
export function place(graph: BatchedGraph, x: OutletId, to: Placement, shape = graph.shape(x)): OutletId {
  const { rows, baked } = graph.batching;
  const from = graph.placements.get(x);
  if (from && samePlacement(from, to) && D.sameDims(shape, graph.shape(x))) return x;
  if (graph.fact(x).kind !== "tensor") {
    if (from ? samePlacement(from, to) : graph.empty.has(x)) return x;
    refuse(`the items of ${nameOf(graph, x)} do not have the batch where the others do`);
  }
  const key = [x.node, x.slot, ...[to.axis, to.outer, to.inner, ...shape].map(D.keyOf)].join(" ");
  const found = graph.placed.get(key);
  if (found) return found;
  const axes = axesOf(shape);
  const full = withRows(shape, to, baked);
  const fits = D.sameDims(axes, full);
  if (!fits && axes[to.axis] !== 1) refuse(`the size of ${nameOf(graph, x)} is not known to fit the batch`);
  const layout = !fits
    ? stretched(graph, x, axes, to)
    : from
      ? moved(graph, x, from, axes, to)
      : spread(graph, x, axes, to);
  const { outlet } = layout.reshape(withRows(shape, to, rows));
  // The same elements under the same sizes may yet count as another shape, as a scalar and a vector of one do.
  const result = graph.settle(outlet === x ? graph.op("Identity", [x]) : outlet, fits ? shape : full, to);
  graph.placed.set(key, result);
  return result;
}
