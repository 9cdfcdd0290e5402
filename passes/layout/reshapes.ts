/** In a Reshape's target, -1 is whatever size is left, and 0 copies the input's size unless `allowzero` is set. */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { concrete, ifDetermined } from "../../src/ops/context.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { constantTarget, targetsFor } from "../shapes/targets.ts";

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

const agreeAt = (axis: number, a: D.Dims | undefined, b: D.Dims | undefined) =>
  a?.[axis] !== undefined && b?.[axis] !== undefined && D.equals(a[axis], b[axis]);

/** What `node` gives, as one Reshape of `x`, which holds the elements of the node's input under another shape. */
function reshapeOf(x: OutletId, node: Node, patch: Rewriter): OutletId | undefined {
  const op = patch.read(node);
  const [from, via, to] = [x, node.input(), node.output()].map((outlet) => patch.fact(outlet).shape);
  const entries = ifDetermined(() => op.dims("shape"));
  const target = to && constantTarget(targetsFor(patch, from, to));
  if (target) return patch.op("Reshape", [x, concrete(target.entries)], { allowzero: target.allowzero });
  const copiesAlike = (entry: D.Dim, axis: number) => D.knownDifferent(entry, 0) || agreeAt(axis, from, via);
  if (op.flag("allowzero") || entries?.every(copiesAlike)) return patch.add(node.op, [x, node.input(1)])[0];
  // Where the entries are the result's sizes, none is meant to copy.
  if (to && entries && D.sameDims(entries, to) && entries.every((entry) => D.knownAtMost(0, entry))) {
    return patch.op("Reshape", [x, node.input(1)], { allowzero: 1 });
  }
  return undefined;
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
