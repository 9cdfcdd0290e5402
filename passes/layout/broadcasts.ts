import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import { isOp } from "../../src/graph/op.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { isElementwise } from "./axes.ts";
import { RESHAPES, withoutLeadingOnes } from "./chains.ts";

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

/** The first input of these sets the shape of the result. */
const ONE_WAY = ["PRelu", "Clip", "CastLike"];

export const broadcastImplicitly = rule({
  name: "broadcast-implicitly",
  equation: "f(expand(x), y) = f(x, y), where f broadcasts x to the same shape anyway",
  exact: true,
  on: "any",
  rewrite(node, patch) {
    const isProduct = isOp(node.op, "MatMul");
    // Max, Min, Sum and Mean broadcast from opset 8 on.
    const broadcasts = isElementwise(node) && node.op.version >= 8 && !isOp(node.op, ...ONE_WAY);
    if (!(broadcasts || isProduct || isOp(node.op, "Expand")) || node.unsupported !== undefined) return;
    for (const [slot, input] of node.inputs.entries()) {
      const x = input && (slot === 0 || !isOp(node.op, "Expand")) ? unbroadcast(patch, input) : undefined;
      if (!input || !x) continue;
      if (isProduct && !D.sameDims(patch.shape(x).slice(-2), patch.shape(input).slice(-2))) continue;
      const [result] = patch.add(node.op, node.inputs.with(slot, x));
      if (D.sameDims(patch.shape(result), patch.shape(node.output()))) return patch.replace(node, result);
    }
    return undefined;
  },
});
