import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { concrete } from "../../src/ops/context.ts";
import { broadcastsAllInputs, isElementwise } from "../../src/ops/traits.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { range, sizeOf } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { RESHAPES, withoutLeadingOnes } from "./chains.ts";
import { suitsGather } from "./parts.ts";
import { ifCheaper } from "./savings.ts";

export const skipExpand = rule({
  name: "skip-expand",
  equation: "expand(x, s) = x, where the result has x's shape",
  exact: true,
  on: ["Expand"],
  rewrite(node, patch) {
    if (!D.sameDims(patch.shape(node.input()), patch.shape(node.output()))) return;
    return patch.replace(node, node.input());
  },
});

/** What a value repeats, or holds under more leading axes of size 1. */
function unbroadcast(patch: Rewriter, value: OutletId): OutletId | undefined {
  const maker = patch.maker(value, "Expand", ...RESHAPES);
  const [from, to] = [maker && patch.fact(maker.input()).shape, patch.fact(value).shape];
  if (!maker || !from || !to) return undefined;
  const addsOnes = from.length < to.length && D.sameDims(withoutLeadingOnes(from), withoutLeadingOnes(to));
  return addsOnes || isOp(maker.op, "Expand") ? maker.input() : undefined;
}

/** Whether a node broadcasts the operand in a slot, so that it could take `x`, of which that is a broadcast. */
export function broadcastsAt(patch: Rewriter, node: Node, slot: number, x: OutletId): boolean {
  if (node.unsupported !== undefined) return false;
  if (isOp(node.op, "MatMul")) return D.sameDims(patch.shape(x).slice(-2), patch.shape(node.input(slot)).slice(-2));
  if (isOp(node.op, "Expand")) return slot === 0;
  // Max, Min, Sum and Mean broadcast from opset 8 on.
  return isElementwise(node.op) && node.op.version >= 8 && broadcastsAllInputs(node.op);
}

export const broadcastImplicitly = rule({
  name: "broadcast-implicitly",
  equation: "f(expand(x), y) = f(x, y), where f broadcasts x to the same shape anyway",
  exact: true,
  on: "any",
  rewrite(node, patch) {
    if (!isElementwise(node.op) && !isOp(node.op, "MatMul", "Expand")) return;
    for (const [slot, input] of node.inputs.entries()) {
      const x = input && unbroadcast(patch, input);
      if (!x || !broadcastsAt(patch, node, slot, x)) continue;
      const [result] = patch.add(node.op, node.inputs.with(slot, x));
      if (D.sameDims(patch.shape(result), patch.shape(node.output()))) return patch.replace(node, result);
    }
    return undefined;
  },
});

/** The entries of an axis of `from` that an Expand repeats, if it repeats nothing else. `narrow` is a reshape of it. */
function repeatedIndices(from: D.Dims, axis: number, narrow: D.Dims, wide: D.Dims): Tensor | undefined {
  const changed = range(wide.length).filter((at) => !D.equals(narrow[at], wide[at]));
  const [first, end] = [changed[0], changed[changed.length - 1] + 1];
  const outer = D.exactDiv(D.product(narrow.slice(0, first)), D.product(from.slice(0, axis)));
  const inner = D.exactDiv(D.product(narrow.slice(end)), D.product(from.slice(axis + 1)));
  if (changed.length === 0 || outer === undefined || inner === undefined) return undefined;
  const [own, repeated] = [narrow, wide].map((shape) => concrete([outer, ...shape.slice(first, end), inner]));
  if (sizeOf(own) !== from[axis]) return undefined;
  return Tensor.from(range(sizeOf(own)), own, "int64")
    .broadcastTo(repeated)
    .reshape([sizeOf(repeated)]);
}

export const gatherRepeats = rule({
  name: "gather-repeats",
  equation: "reshape(expand(unsqueeze(x))) = gather(x, [0, 0, 1, 1, …]), where it repeats the entries of one axis",
  exact: true,
  on: ["Reshape"],
  rewrite(node, patch) {
    const expand = patch.producer(node, 0, "Expand");
    const unsqueeze = expand && patch.producer(expand, 0, ...RESHAPES);
    if (!unsqueeze) return;
    const x = unsqueeze.input();
    const [from, narrow, wide, to] = [x, expand.input(), node.input(), node.output()].map((at) => patch.shape(at));
    if (from.length !== to.length || narrow.length !== wide.length) return;
    const [axis, ...others] = range(to.length).filter((at) => !D.equals(from[at], to[at]));
    if (axis === undefined || others.length > 0 || !suitsGather(to, axis)) return;
    const indices = repeatedIndices(from, axis, narrow, wide);
    return indices && ifCheaper(patch.replace(node, patch.op("Gather", [x, indices], { axis })));
  },
});
