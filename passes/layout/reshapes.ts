/** In a Reshape's target, -1 is whatever size is left, and 0 copies the input's size unless `allowzero` is set. */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { ifDetermined } from "../../src/ops/context.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";

type Dims = readonly D.Dim[];

export const skipReshape = rule({
  name: "skip-reshape",
  equation: "reshape(x, s) = x, where the result has x's shape",
  exact: true,
  on: ["Reshape"],
  rewrite(node, patch) {
    if (!D.sameDims(patch.shape(node.input()), patch.shape(node.output()))) return;
    return patch.replace(node, node.input());
  },
});

const isPositive = (dim: D.Dim) => D.knownAtMost(1, dim);

const agreeAt = (axis: number, a: Dims | undefined, b: Dims | undefined) =>
  a?.[axis] !== undefined && b?.[axis] !== undefined && D.equals(a[axis], b[axis]);

/**
 * A constant target that turns `from` into `to` at every size. A -1 has no answer where the other sizes come to 0, so
 * it stands only beside sizes that cannot, or at `restAxis`, where the model had it anyway.
 */
function constantTarget(from: Dims | undefined, to: Dims, restAxis: number): number[] | undefined {
  const target = to.map((dim, axis) => (typeof dim === "number" && dim > 0 ? dim : agreeAt(axis, from, to) ? 0 : -1));
  const rest = target.indexOf(-1);
  if (rest < 0) return target;
  const hasAnswer = rest === restAxis || to.every((dim, axis) => axis === rest || isPositive(dim));
  return hasAnswer && rest === target.lastIndexOf(-1) ? target : undefined;
}

/** What `node` gives, as one Reshape of `x`, which holds the elements of the node's input under another shape. */
function reshapeOf(x: OutletId, node: Node, patch: Rewriter): OutletId | undefined {
  const op = patch.read(node);
  const [from, via, to] = [x, node.input(), node.output()].map((outlet) => patch.fact(outlet).shape);
  const entries = ifDetermined(() => op.dims("shape"));
  const target = to && constantTarget(from, to, entries?.indexOf(-1) ?? -1);
  if (target) return patch.op("Reshape", [x, target]);
  const copiesAlike = (entry: D.Dim, axis: number) => D.knownDifferent(entry, 0) || agreeAt(axis, from, via);
  if (op.flag("allowzero") || entries?.every(copiesAlike)) return patch.add(node.op, [x, node.input(1)])[0];
  // Where the entries are the result's sizes, none is meant to copy.
  if (to && entries && D.sameDims(entries, to) && entries.every((entry) => D.knownAtMost(0, entry))) {
    return patch.op("Reshape", [x, node.input(1)], { allowzero: 1 });
  }
  return to && D.isStatic(to) ? patch.op("Reshape", [x, to], { allowzero: 1 }) : undefined;
}

export const mergeReshapes = rule({
  name: "merge-reshapes",
  equation: "reshape(reshape(x, s), t) = reshape(x, t′), where t′ names the same sizes as t",
  exact: true,
  on: ["Reshape"],
  rewrite(outer, patch) {
    const inner = patch.producer(outer, 0, "Reshape", "Flatten", "Squeeze", "Unsqueeze");
    const merged = inner && reshapeOf(inner.input(), outer, patch);
    return merged && patch.replace(outer, merged);
  },
});
