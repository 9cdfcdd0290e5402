/** Stages reshapes and tensors of sizes for other rules, with the fewest new nodes. */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import { isStructural } from "../../src/graph/op.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { range } from "../../src/tensor/shape.ts";
import { Planner } from "./planner.ts";
import { contentsOf, SizeIndex, type SizeSource, vectorOf } from "./size-index.ts";
import { constantTarget, targetsFor } from "./targets.ts";

export interface EmitOptions {
  /** Tensors whose sizes or contents may be read too. None may depend on an outlet that the patch replaces. */
  readonly near?: readonly OutletId[];
  /** The most nodes that may be added to compute sizes. Below 0, `reshapeTo` reads no computed target at all. */
  readonly budget?: number;
}

const MAX_UPSTREAM_NODES = 32;

const graphSizes = () => ({ index: new SizeIndex(), scanned: 0 });

/** The graph's inputs and its tensors of sizes, with those that earlier patches of the sweep have added. */
function sizeIndexOf(patch: Rewriter): SizeIndex {
  const { model } = patch;
  const sizes = patch.shared(graphSizes);
  for (; sizes.scanned < model.nextId; sizes.scanned++) {
    const node = model.nodeAt(sizes.scanned);
    if (!node) continue;
    for (const { id, fact } of node.outputs) if (isStructural(node.op) || contentsOf(fact)) sizes.index.add(id, fact);
  }
  return sizes.index;
}

/** A planner that reads only `near`, the graph's inputs, and sizes computed from those, so that it closes no cycle. */
function plannerFor(patch: Rewriter, near: readonly OutletId[]): Planner {
  const { model } = patch;
  const own = new SizeIndex();
  for (const outlet of near) own.add(outlet, patch.fact(outlet));
  // Only a patch that replaces a tensor of sizes could replace a node that computes such sizes.
  const mayShare = near.length === 0 || !patch.fact(near[0]).values;
  const isUpstream = ({ outlet }: SizeSource) => {
    const reached = new Set([outlet]);
    for (const source of reached) {
      if (near.includes(source) || source.node >= model.nextId) continue;
      const node = model.nodeAt(source.node);
      if (!node || reached.size > MAX_UPSTREAM_NODES) return false;
      if (isStructural(node.op) || patch.constantAt(source)) continue;
      if (!mayShare || !contentsOf(patch.fact(source))) return false;
      for (const input of node.sources()) reached.add(input);
    }
    return true;
  };
  return new Planner(patch, [own, sizeIndexOf(patch)], isUpstream);
}

/** An int64 tensor that holds `dims`. The patch must not replace a tensor of sizes, as this may be computed from it. */
export function dimsTensor(
  patch: Rewriter,
  dims: D.Dims,
  shape: readonly number[] = [dims.length],
  { near = [], budget = Number.POSITIVE_INFINITY }: EmitOptions = {},
): OutletId | undefined {
  const planner = plannerFor(patch, near);
  const plan = planner.plan({ dims, shape, dtype: "int64" });
  return plan && Math.floor(planner.cost(plan)) <= budget ? planner.stage(plan) : undefined;
}

/** The axes of `long` without which it is `short`, if they all have size 1. */
function unitAxes(long: D.Dims, short: D.Dims): number[] | undefined {
  const axes: number[] = [];
  for (const [axis, dim] of long.entries()) {
    const next = short[axis - axes.length];
    if (next === undefined || !D.equals(dim, next)) axes.push(axis);
  }
  return long.length - axes.length === short.length && axes.every((axis) => long[axis] === 1) ? axes : undefined;
}

/** An op that needs no target, and so holds at every size. */
function withoutTarget(patch: Rewriter, x: OutletId, from: D.Dims, to: D.Dims): OutletId | undefined {
  const removed = unitAxes(from, to);
  const added = unitAxes(to, from);
  if (removed) return patch.op("Squeeze", [x], { axes: removed });
  if (added) return patch.op("Unsqueeze", [x], { axes: added });
  const halves = (axis: number) => [D.product(from.slice(0, axis)), D.product(from.slice(axis))];
  const axis = to.length === 2 ? range(from.length + 1).find((at) => D.sameDims(halves(at), to)) : undefined;
  // Before opset 9, Flatten takes only floats.
  const isAllowed = (patch.model.opsets.get("") ?? 0) >= 9 || patch.dtype(x) === "float32";
  return axis !== undefined && isAllowed ? patch.op("Flatten", [x], { axis }) : undefined;
}

/** The elements of `x` under `shape`, by at most one op on `x`. `x` must not depend on what the patch replaces. */
export function reshapeTo(
  patch: Rewriter,
  x: OutletId,
  shape: D.Dims,
  options: EmitOptions = {},
): OutletId | undefined {
  const { near = [], budget = Number.POSITIVE_INFINITY } = options;
  const from = patch.fact(x).shape;
  if (from && D.sameDims(from, shape)) return x;
  const targets = targetsFor(patch, from, shape);
  const constant = constantTarget(targets);
  if (constant && D.isStatic(constant.entries)) {
    return patch.op("Reshape", [x], { shape: constant.entries, allowzero: constant.allowzero });
  }
  const plain = from && withoutTarget(patch, x, from, shape);
  if (plain || budget < 0) return plain;
  const planner = plannerFor(patch, [x, ...near]);
  const best = planner.cheapest(targets, ({ entries }) => planner.plan(vectorOf(entries)));
  if (!best || Math.floor(planner.cost(best.plan)) > budget) return undefined;
  return patch.op("Reshape", [x, planner.stage(best.plan)], { allowzero: best.option.allowzero });
}
