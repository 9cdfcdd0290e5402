/** Softmax and norms, spelled out with Reduce ops. */
import type { OutletId } from "../../src/graph/ids.ts";
import { isOp } from "../../src/graph/op.ts";
import { reduce, reductionOf } from "../../src/ops/reduce/reductions.ts";
import { softmaxAxes } from "../../src/ops/reduce/softmax.ts";
import { constant, either, type Match, named, op, over, type Pattern, product } from "../../src/rewrite/pattern.ts";
import { range, sameShape } from "../../src/tensor/shape.ts";
import { fusion } from "./fusion.ts";

const x = named("x");

export const squared = (base: Pattern): Pattern => either(op("Pow", base, constant(2)), op("Mul", base, base));

/** The axes of the matched reductions, if all have the same and keep their dims. */
export function commonAxes({ patch, covered }: Match): readonly number[] | undefined {
  const reductions = covered.flatMap((node) => {
    if (isOp(node.op, "GlobalAveragePool"))
      return { axes: range(patch.shape(node.input()).length).slice(2), keepDims: true };
    return node.op.type.startsWith("Reduce") ? reductionOf(patch.read(node)) : [];
  });
  const [{ axes }] = reductions;
  const agree = reductions.every((other) => other.keepDims && sameShape(other.axes, axes));
  return agree && axes.length > 0 ? axes : undefined;
}

/** Without the subtraction, exp overflows where Softmax does not. */
const shifted = op("Sub", x, op("ReduceMax", x));
const total = op("ReduceSum", op("Exp", shifted));

function softmax(type: string, match: Match): OutletId | undefined {
  const { patch } = match;
  const axes = commonAxes(match);
  if (!axes) return;
  const result = patch.op(type, [match.value("x")], { axis: axes[0] });
  return sameShape(softmaxAxes(patch.read(patch.node(result.node))), axes) ? result : undefined;
}

export const fuseSoftmax = fusion({
  name: "fuse-softmax",
  equation: "exp(d) / Σexp(d) = softmax(x), and d - log Σexp(d) = logsoftmax(x), for d = x - max(x)",
  on: ["Div", "Mul", "Sub"],
  pattern: either(product(op("Exp", shifted), over(total)), op("Sub", shifted, named("log", op("Log", total)))),
  build: (m) => softmax(m.has("log") ? "LogSoftmax" : "Softmax", m),
});

export const fuseVectorNorm = fusion({
  name: "fuse-vector-norm",
  equation: "Σ|x| = reducel1(x), Σx² = reducesumsquare(x), √Σx² = reducel2(x)",
  on: ["ReduceSum", "Sqrt"],
  pattern: either(
    named("ReduceL1", op("ReduceSum", op("Abs", x))),
    named("ReduceSumSquare", op("ReduceSum", squared(x))),
    op("Sqrt", named("ReduceL2", op("ReduceSumSquare", x))),
  ),
  build(m, patch) {
    const [type] = ["ReduceL1", "ReduceSumSquare", "ReduceL2"].filter((name) => m.has(name));
    const [sum, input] = [m.node(type), m.value("x")];
    const reduction = reductionOf(patch.read(sum));
    if (reduction.axes.length === 0 || patch.shape(input).length !== patch.shape(sum.input()).length) return;
    return reduce(patch, type, input, reduction);
  },
});
