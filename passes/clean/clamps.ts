import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { defaultClipBound } from "../../src/ops/elementwise/activations.ts";
import { scalarAt } from "../../src/rewrite/pattern.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";

/** min(max(x, low), high) */
interface Clamp {
  readonly x: OutletId;
  readonly low: number;
  readonly high: number;
}

/** Reads a Relu, a Clip, or a Min or Max with a constant, as a clamp. */
export function boundsOf(node: Node, patch: Rewriter): Clamp | undefined {
  if (isOp(node.op, "Relu")) return { x: node.input(), low: 0, high: Infinity };
  if (isOp(node.op, "Clip")) {
    const clip = patch.read(node);
    const limit = defaultClipBound(clip.dtype(0));
    return { x: node.input(), low: clip.float("min", -limit), high: clip.float("max", limit) };
  }
  if (!isOp(node.op, "Min", "Max") || node.inputs.length !== 2) return undefined;
  for (const slot of [0, 1]) {
    const x = node.input(slot);
    const bound = scalarAt(patch, node.input(1 - slot));
    if (bound === undefined || patch.shape(x).length !== patch.shape(node.output()).length) continue;
    return isOp(node.op, "Min") ? { x, low: -Infinity, high: bound } : { x, low: bound, high: Infinity };
  }
  return undefined;
}

export const mergeClamps = rule({
  name: "merge-clamps",
  equation: "clip(clip(x, a, b), c, d) = clip(x, max(a, c), min(b, d)), for Relu, Min and Max too",
  exact: true,
  on: ["Relu", "Clip", "Min", "Max"],
  rewrite(node, patch) {
    const outer = patch.dtype(node.output()) === "float32" ? boundsOf(node, patch) : undefined;
    const inner = outer && patch.isReadOnce(outer.x) ? boundsOf(patch.node(outer.x.node), patch) : undefined;
    if (!outer || !inner) return;
    const min = Math.max(inner.low, outer.low);
    const max = Math.min(inner.high, outer.high);
    if (!(min < max)) return;
    const isRelu = Object.is(min, 0) && max === Infinity;
    return patch.replace(node, isRelu ? patch.op("Relu", [inner.x]) : patch.op("Clip", [inner.x], { min, max }));
  },
});
