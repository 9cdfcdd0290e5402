/** Rotary position embeddings, as they are exported: x·cos + concat(-upper half of x, lower half of x)·sin. */

import * as D from "../../src/dims/index.ts";
import { present } from "../../src/errors.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import { concatAxis } from "../../src/ops/layout/joins.ts";
import { definitionOf } from "../../src/ops/registry.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { isFloat } from "../../src/tensor/dtype.ts";
import { Tensor } from "../../src/tensor/tensor.ts";

/** Shorter halves would leave a vector's lanes empty throughout the fused loop. */
const MIN_HALF = 4;

/** The tensor of which a value is the lower (0) or the upper (1) half along the last axis. */
function wholeOf(patch: Rewriter, part: OutletId, half: 0 | 1, size: number): OutletId | undefined {
  const node = patch.maker(part, "Slice", "Split");
  if (!node || patch.shape(node.input()).at(-1) !== 2 * size) return undefined;
  const whole = D.denseLayout(patch.shape(node.input()));
  const taken = present(definitionOf(node.op)?.view)(patch.read(node), whole)[patch.source(part).slot];
  const wanted = D.sliceLayout(whole, whole.shape.length - 1, half * size, size);
  return D.sameLayout(taken, wanted) ? node.input() : undefined;
}

/** The result is a view times a sign, which joins the elementwise ops that follow. An optimised model has no Neg. */
export const rotateHalf = rule({
  name: "rotate-half",
  equation: "concat(±x[..., h:], x[..., :h]) = reshape(reshape(x, [..., 2, h])[..., ::-1, :] · [[±1], [1]])",
  exact: true,
  on: ["Concat"],
  rewrite(node, patch) {
    if (node.inputs.length !== 2) return;
    const negated = patch.producer(node, 0, "Neg");
    const upper = (negated ?? node).input();
    const [shape, dtype] = [patch.shape(upper), patch.dtype(upper)];
    const [axis, size] = [shape.length - 1, shape.at(-1)];
    if (concatAxis(patch.read(node)) !== axis || typeof size !== "number" || size < MIN_HALF || !isFloat(dtype)) return;
    const x = wholeOf(patch, upper, 1, size);
    if (!x || x !== wholeOf(patch, node.input(1), 0, size)) return;
    const kept = new Array<number>(axis).fill(0);
    const halves = patch.op("Reshape", [x, [...kept, 2, size]]);
    const swapped = patch.op("Slice", [halves, [1], [-3], [axis], [-1]]);
    const signed = patch.op("Mul", [swapped, Tensor.from([negated ? -1 : 1, 1], [2, 1], dtype)]);
    return patch.replace(node, patch.op("Reshape", [signed, [...kept, 2 * size]]));
  },
});
