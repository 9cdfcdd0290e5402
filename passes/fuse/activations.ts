/** Activations that exporters spell out. log(1 + exp(x)) is not among them: it overflows where Softplus does not. */
import * as D from "../../src/dims/index.ts";
import { constant, either, named, op, type Pattern, product, scalar, such } from "../../src/rewrite/pattern.ts";
import type { Rule } from "../../src/rewrite/rule.ts";
import { boundsOf } from "../clean/clamps.ts";
import { channelsAt } from "../fold/affine.ts";
import { fusion } from "./fusion.ts";

const x = named("x");
const [zero, half, one] = [0, 0.5, 1].map(constant);

const clipped = (operand: Pattern, high: number) =>
  such(op("Clip", operand), (node, patch) => {
    const bounds = boundsOf(node, patch);
    return bounds?.low === 0 && bounds.high === high;
  });

/** 1 + erf(x/√2) */
const erfGate = op("Add", one, op("Erf", product(x, constant(Math.SQRT1_2))));

const [slope, bend] = [Math.sqrt(2 / Math.PI), 0.044715].map(constant);
const cubicTerm = either(product(bend, op("Pow", x, constant(3))), product(bend, x, x, x));
const cubic = either(product(slope, op("Add", x, cubicTerm)), product(slope, x, op("Add", one, product(bend, x, x))));

/** 1 + tanh(√(2/π)·(x + 0.044715·x³)) */
const tanhGate = op("Add", one, named("tanh", op("Tanh", cubic)));

export const GELU = product(x, half, either(erfGate, tanhGate));

const fuseGelu = fusion({
  name: "fuse-gelu",
  equation: "x/2·(1 + erf(x/√2)) = gelu(x), and the same for the tanh form",
  on: ["Mul", "Div"],
  needs: "Gelu",
  pattern: GELU,
  build: (m, patch) => patch.op("Gelu", [m.value("x")], { approximate: m.has("tanh") ? "tanh" : undefined }),
});

const SIXTHS = { alpha: Math.fround(1 / 6), beta: 0.5 };
const ramp = [clipped(op("Add", x, constant(3)), 6), constant(1 / 6)];

const fuseHardSigmoid = fusion({
  name: "fuse-hard-sigmoid",
  equation: "clip(a·x + b, 0, 1) = hardsigmoid(x, a, b), and x·clip(x + 3, 0, 6)/6 = x·hardsigmoid(x, 1/6, 1/2)",
  on: ["Mul", "Div", "Clip"],
  pattern: either(
    product(...ramp),
    product(named("gated"), ...ramp),
    clipped(op("Add", op("Mul", x, scalar("alpha")), scalar("beta")), 1),
  ),
  build(m, patch) {
    const line = m.has("alpha") ? { alpha: m.number("alpha"), beta: m.number("beta") } : SIXTHS;
    const gate = patch.op("HardSigmoid", [m.value("x")], line);
    return m.has("gated") ? patch.op("Mul", [m.value("gated"), gate]) : gate;
  },
});

const fuseHardSwish = fusion({
  name: "fuse-hard-swish",
  equation: "x·hardsigmoid(x, 1/6, 1/2) = hardswish(x)",
  on: ["Mul"],
  needs: "HardSwish",
  pattern: product(x, named("gate", op("HardSigmoid", x))),
  build(m, patch) {
    const gate = patch.read(m.node("gate"));
    if (Math.fround(gate.float("alpha")) !== SIXTHS.alpha || gate.float("beta") !== SIXTHS.beta) return;
    return patch.op("HardSwish", [m.value("x")]);
  },
});

const fuseSwish = fusion({
  name: "fuse-swish",
  equation: "x·sigmoid(a·x) = swish(x, a)",
  on: ["Mul"],
  needs: "Swish",
  pattern: product(x, op("Sigmoid", either(x, product(x, scalar("alpha"))))),
  build: (m, patch) => patch.op("Swish", [m.value("x")], { alpha: m.has("alpha") ? m.number("alpha") : 1 }),
});

const fuseMish = fusion({
  name: "fuse-mish",
  equation: "x·tanh(softplus(x)) = mish(x)",
  on: ["Mul"],
  needs: "Mish",
  pattern: product(x, op("Tanh", op("Softplus", x))),
  build: (m, patch) => patch.op("Mish", [m.value("x")]),
});

const fuseSoftplus = fusion({
  name: "fuse-softplus",
  equation: "where(x > 20, x, softplus(x)) = softplus(x)",
  on: ["Where"],
  pattern: op(
    "Where",
    op("Greater", x, constant(20)),
    x,
    either(op("Softplus", x), op("Log", op("Add", one, op("Exp", x)))),
  ),
  build: (m, patch) => patch.op("Softplus", [m.value("x")]),
});

const leak = product(x, scalar("alpha"));
const compared = (...types: string[]) => either(...types.map((type) => op(type, x, zero)));

const fuseLeakyRelu = fusion({
  name: "fuse-leaky-relu",
  equation: "where(x > 0, x, a·x) = leakyrelu(x, a), as is max(x, a·x) for 0 < a < 1",
  on: ["Where", "Max"],
  pattern: either(
    op("Where", compared("Greater", "GreaterOrEqual"), x, leak),
    op("Where", compared("Less", "LessOrEqual"), leak, x),
    op("Max", x, leak),
  ),
  build(m, patch) {
    const alpha = m.number("alpha");
    return alpha > 0 && alpha < 1 ? patch.op("LeakyRelu", [m.value("x")], { alpha }) : undefined;
  },
});

const slopes = named("slopes");

const fusePRelu = fusion({
  name: "fuse-prelu",
  equation: "where(x > 0, x, a·x) = relu(x) + a·min(x, 0) = relu(x) - a·relu(-x) = prelu(x, a), for constant slopes",
  on: ["Where", "Add", "Sub"],
  pattern: either(
    op("Where", compared("Greater", "GreaterOrEqual"), x, op("Mul", x, slopes)),
    op("Where", compared("Less", "LessOrEqual"), op("Mul", x, slopes), x),
    op("Add", op("Relu", x), op("Mul", op("Min", x, zero), slopes)),
    op("Sub", op("Relu", x), op("Mul", op("Relu", op("Neg", x)), slopes)),
    named("negated", op("Add", op("Relu", x), op("Mul", op("Relu", op("Neg", x)), slopes))),
  ),
  build(m, patch) {
    const [input, given] = [m.value("x"), m.value("slopes")];
    // An infinite slope times 0 is NaN, which the spellings treat differently.
    if (!channelsAt(patch, given, patch.shape(input).length)?.values.every(Number.isFinite)) return;
    if (patch.dtype(input) !== "float32" || !D.sameDims(patch.shape(input), patch.shape(m.covered[0].output()))) return;
    return patch.op("PRelu", [input, m.has("negated") ? patch.op("Neg", [given]) : given]);
  },
});

export const ACTIVATION_FUSIONS: readonly Rule[] = [
  fuseGelu,
  fuseHardSigmoid,
  fuseHardSwish,
  fuseSwish,
  fuseMish,
  fuseSoftplus,
  fuseLeakyRelu,
  fusePRelu,
];
