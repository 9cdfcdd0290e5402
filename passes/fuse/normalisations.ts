/** Normalisations. Each is first fused with a scale of 1, and then takes in the Casts, Mul and Add around it. */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import { concrete } from "../../src/ops/context.ts";
import {
  constant,
  either,
  type Match,
  named,
  op,
  over,
  type Pattern,
  product,
  scalar,
  such,
} from "../../src/rewrite/pattern.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import type { Rule } from "../../src/rewrite/rule.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { fillOf } from "../clean/fills.ts";
import { fusion } from "./fusion.ts";
import { commonAxes, squared } from "./reductions.ts";

const x = named("x");
const mean = (y: Pattern) => either(op("ReduceMean", y), op("GlobalAveragePool", y));
const centred = op("Sub", x, mean(x));

/** 1 / √(mean(y²) + ε), as a factor of a `product`. */
function inverseRoot(y: Pattern): Pattern {
  const spread = op("Add", mean(squared(y)), scalar("epsilon"));
  const reciprocal = over(either(op("Sqrt", spread), op("Pow", spread, constant(0.5))));
  return Object.assign(either(reciprocal, op("Pow", spread, constant(-0.5))), { inverse: reciprocal.inverse });
}

export const STANDARDISED = product(centred, inverseRoot(centred));
export const RMS_SCALED = product(x, inverseRoot(x));

const factor = named("factor");
const bias = named("bias");
const lessMean = either(op("Mul", op("Neg", mean(x)), factor), op("Neg", op("Mul", mean(x), factor)));
const scaledInput = op(
  "Mul",
  x,
  named("factor", either(inverseRoot(centred), product(named("gain"), inverseRoot(centred)))),
);

/** x·f + (bias - mean(x)·f) for f = gain / √(variance + ε), as Keras writes it. The gain and the bias are optional. */
const DISTRIBUTED = either(
  op("Add", scaledInput, either(op("Sub", bias, op("Mul", mean(x), factor)), op("Add", lessMean, bias), lessMean)),
  op("Sub", scaledInput, op("Mul", mean(x), factor)),
);

/** The result of a match, given its standardised input. */
function withParameters(match: Match, standardised: OutletId): OutletId {
  const { patch } = match;
  const scaled = match.has("gain") ? patch.op("Mul", [standardised, match.value("gain")]) : standardised;
  return match.has("bias") ? patch.op("Add", [scaled, match.value("bias")]) : scaled;
}

/** A parameter of more elements than this would add too much to the file. */
const MAX_FILL = 2 ** 15;

function filled(patch: Rewriter, value: number, like: OutletId, dims: readonly D.Dim[]): Tensor | undefined {
  const [size] = concrete([D.product(dims)]);
  if (size === 0 || size > MAX_FILL) return undefined;
  return Tensor.scalar(value, patch.dtype(like)).broadcastTo(concrete(dims)).copy();
}

/** The first axis of the match's reductions, if they reach to the last. */
function firstAxis(match: Match): number | undefined {
  const axes = commonAxes(match);
  return axes && axes[0] + axes.length === match.patch.shape(match.value("x")).length ? axes[0] : undefined;
}

const overLastAxes = (type: string) => (match: Match, patch: Rewriter) => {
  const [input, axis] = [match.value("x"), firstAxis(match)];
  if (axis === undefined) return;
  const row = patch.shape(input).slice(axis);
  const scale = filled(patch, 1, input, row);
  return (
    scale &&
    withParameters(match, patch.op(type, [input, scale], { axis: -row.length, epsilon: match.number("epsilon") }))
  );
};

const fuseInstanceNorm = fusion({
  name: "fuse-instance-norm",
  equation: "d / √(mean(d²) + ε) = instancenorm(x), for d = x - mean(x) over an image's spatial axes",
  on: ["Div", "Mul", "Add", "Sub"],
  pattern: either(STANDARDISED, DISTRIBUTED),
  build(m, patch) {
    const input = m.value("x");
    const shape = patch.shape(input);
    if (shape.length < 4 || firstAxis(m) !== 2) return;
    const [ones, zeros] = [1, 0].map((value) => filled(patch, value, input, [shape[1]]));
    return (
      ones &&
      withParameters(m, patch.op("InstanceNormalization", [input, ones, zeros], { epsilon: m.number("epsilon") }))
    );
  },
});

const fuseLayerNorm = fusion({
  name: "fuse-layer-norm",
  equation: "d / √(mean(d²) + ε) = layernorm(x), for d = x - mean(x) over the last axes; also as x·f - mean(x)·f",
  on: ["Div", "Mul", "Add", "Sub"],
  needs: "LayerNormalization",
  pattern: either(STANDARDISED, DISTRIBUTED),
  build: overLastAxes("LayerNormalization"),
});

const fuseRmsNorm = fusion({
  name: "fuse-rms-norm",
  equation: "x / √(mean(x²) + ε) = rmsnorm(x), over the last axes",
  on: ["Div", "Mul"],
  needs: "RMSNormalization",
  pattern: RMS_SCALED,
  build: overLastAxes("RMSNormalization"),
});

const unbiased = (type: string, input = x) => such(op(type, input, named("scale")), (node) => !node.inputs[2]);

const unscaled = (input = x) =>
  such(
    named("norm", either(unbiased("LayerNormalization", input), unbiased("RMSNormalization", input))),
    (node, patch) => fillOf(patch, node.input(1)) === 1,
  );

const fuseNormCasts = fusion({
  name: "fuse-norm-casts",
  equation: "float16(norm(float32(x))) = norm(x), which works in float32 by itself",
  on: ["Cast"],
  pattern: such(op("Cast", unscaled(op("Cast", x))), (node, patch) => patch.dtype(node.output()) === "float16"),
  build(m, patch) {
    const [input, norm] = [m.value("x"), m.node("norm")];
    if (patch.dtype(input) !== "float16" || patch.dtype(norm.input()) !== "float32") return;
    const scale = filled(patch, 1, input, patch.shape(m.value("scale")));
    return scale && patch.add(norm.op, [input, patch.constant(scale)])[0];
  },
});

const parameter = named("parameter");

const fuseNormParameters = fusion({
  name: "fuse-norm-parameters",
  equation: "norm(x, 1)·s = norm(x, s), and layernorm(x, s) + b = layernorm(x, s, b)",
  on: ["Mul", "Add"],
  pattern: either(
    op("Mul", unscaled(), parameter),
    named("sum", op("Add", named("norm", unbiased("LayerNormalization")), parameter)),
  ),
  build(m, patch) {
    const [input, scale, given] = ["x", "scale", "parameter"].map((name) => m.value(name));
    if (!D.sameDims(patch.shape(given), patch.shape(scale))) return;
    return patch.add(m.node("norm").op, m.has("sum") ? [input, scale, given] : [input, given])[0];
  },
});

export const NORMALISATION_FUSIONS: readonly Rule[] = [
  fuseInstanceNorm,
  fuseLayerNorm,
  fuseRmsNorm,
  fuseNormCasts,
  fuseNormParameters,
];
