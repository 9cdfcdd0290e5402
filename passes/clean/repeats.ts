/** Repeats that later ops would make by themselves, as with a mask that is expanded, converted and then added. */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { indexedAxis } from "../../src/ops/index/indices.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { broadcastsAt } from "../layout/broadcasts.ts";
import { ifCheaper } from "../layout/savings.ts";

/** How many values may become smaller, which keeps the cost linear. */
const MAX_NARROWED = 8;

/** Whether the node's result is still a broadcast of what it gives with `narrow` in a slot. */
const takesNarrow = (patch: Rewriter, node: Node, slot: number, narrow: OutletId) =>
  isOp(node.op, "Transpose")
    ? patch.shape(narrow).length === patch.shape(node.input()).length
    : broadcastsAt(patch, node, slot, narrow);

/**
 * Does without `wide`, which is a broadcast of `narrow`. What is computed from it becomes narrow too, so each path
 * must lead to an op whose other operands restore the shape.
 */
export function leaveNarrow(patch: Rewriter, wide: OutletId, narrow: OutletId): Rewriter | undefined {
  const narrowed = new Map([[wide, narrow]]);
  const restaged = new Set<Node>();
  for (const outlet of narrowed.keys()) {
    if (narrowed.size > MAX_NARROWED || patch.model.isOutput(outlet)) return undefined;
    for (const inlet of patch.outlet(outlet).successors) {
      const node = patch.node(inlet.node);
      if (restaged.has(node)) continue;
      restaged.add(node);
      const inputs = node.inputs.map((input) => input && (narrowed.get(input) ?? input));
      const fits = (input: OutletId | undefined, slot: number) =>
        !input || input === node.inputs[slot] || takesNarrow(patch, node, slot, input);
      if (!node.inputs.includes(outlet) || !inputs.every(fits)) return undefined;
      const [result] = patch.add(node.op, inputs);
      if (D.sameDims(patch.shape(result), patch.shape(node.output()))) patch.replace(node, result);
      else narrowed.set(node.output(), result);
    }
  }
  return ifCheaper(patch);
}

function isBroadcast(patch: Rewriter, node: Node): boolean {
  const [from, to] = [patch.shape(node.input()), patch.shape(node.output())];
  if (isOp(node.op, "Gather")) return from.length === to.length && from[indexedAxis(patch.read(node))] === 1;
  return isOp(node.op, "Expand") || from.every((size, axis) => size === 1 || D.equals(size, to[axis]));
}

export const deferBroadcast = rule({
  name: "defer-broadcast",
  equation:
    "g(f(expand(x)), y) = g(f(x), y), where g broadcasts as far anyway; so too for Tile and Gather on axes of size 1",
  exact: true,
  on: ["Expand", "Tile", "Gather"],
  rewrite: (node, patch) => (isBroadcast(patch, node) ? leaveNarrow(patch, node.output(), node.input()) : undefined),
});
