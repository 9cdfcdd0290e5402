/**
 * Activations. Each formula stays accurate when every step is rounded to float32. Those that the standard defines as
 * x·gate(x) give NaN at -∞, as that product does, so fusing the product into one op changes no value.
 */

import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { type DType, isFloat } from "../../tensor/dtype.ts";
import * as F from "../../tensor/formula.ts";
import { axisByAxis } from "../axes.ts";
import type { OpContext } from "../context.ts";
import type { Backward, Definition, Flow, Gradients } from "../definition.ts";
import { rowsFromFirstOpset } from "../early.ts";

/** x·sigmoid(-z) = x / (1 + e^z) */
const gated = (x: F.FormulaOperand, z: F.Formula) => F.div(x, F.add(1, F.exp(z)));

export const relu = (x: F.Formula) => F.max(x, 0);

export const sigmoid = (x: F.Formula) => gated(1, F.neg(x));

export const hardSigmoid = (x: F.Formula, alpha: number, beta: number) =>
  F.min(F.max(F.add(F.mul(x, alpha), beta), 0), 1);

const belowZero = (x: F.Formula, value: F.Formula) => F.select(F.lt(x, 0), value, x);

export const leakyRelu = (x: F.Formula, alpha: number) => belowZero(x, F.mul(x, alpha));

export const softsign = (x: F.Formula) => F.div(x, F.add(1, F.abs(x)));

export const exponentialUnit = (x: F.Formula, alpha: number, exponent = x) =>
  belowZero(x, F.mul(F.expm1(exponent), alpha));

/** log(1 + e^x) = max(x, 0) + log(1 + e^-|x|), in which nothing overflows. */
export const softplus = (x: F.Formula) => F.add(F.max(x, 0), F.log1p(F.exp(F.neg(F.abs(x)))));

/** tanh(softplus(x)) = n / (n + 2) for n = e^x·(e^x + 2). From 20 on it is 1, even to a double. */
function mish(x: F.Formula): F.Formula {
  const e = F.exp(F.min(x, 20));
  const n = F.mul(e, F.add(e, 2));
  return F.mul(x, F.div(n, F.add(n, 2)));
}

function gelu(op: OpContext, x: F.Formula): F.Formula {
  if (op.choice("approximate", ["none", "tanh"]) === "none") {
    return F.mul(F.mul(x, 0.5), F.add(1, F.erf(F.mul(x, Math.SQRT1_2))));
  }
  // (1 + tanh(u)) / 2 = sigmoid(2u)
  const factor = -2 * Math.sqrt(2 / Math.PI);
  return gated(x, F.mul(x, F.add(F.mul(F.mul(x, x), factor * 0.044715), factor)));
}

function shrink(op: OpContext, input: F.Formula): F.Formula {
  const limit = op.float("lambd");
  const bias = op.float("bias");
  const x = isFloat(input.dtype) ? input : F.cast(input, "float64");
  return F.cast(F.select(F.lt(x, -limit), F.add(x, bias), F.select(F.lt(limit, x), F.sub(x, bias), 0)), input.dtype);
}

const GREATEST_FLOAT32 = (2 - 2 ** -23) * 2 ** 127;

/** A bound that a Clip of floats lacks is the greatest finite number, with its sign. So no infinity passes. */
export const defaultClipBound = (dtype: DType): number => (dtype === "float64" ? Number.MAX_VALUE : GREATEST_FLOAT32);

/** Where the bounds cross, the upper one wins. */
function clip(op: OpContext, x: F.Formula, low?: F.Formula, high?: F.Formula): F.Formula {
  const limit = isFloat(x.dtype) ? defaultClipBound(x.dtype) : undefined;
  const least = low ?? (op.has("min") ? op.float("min") : limit && -limit);
  const greatest = high ?? (op.has("max") ? op.float("max") : limit);
  const raised = least === undefined ? x : F.max(x, least);
  return greatest === undefined ? raised : F.min(raised, greatest);
}

/** It reads the output, so that the op before can still clip as it writes. */
function clipGradient(_: OpContext, g: Backward, { inputs: [, low, high], outputs: [y], dy }: Flow): Gradients {
  const within = (d: OutletId, side: string, bound?: OutletId) =>
    bound ? g.op("Where", [g.op(side, [y, bound]), d, 0]) : d;
  return [() => within(within(dy, "Greater", low), "Less", high)];
}

function clippedShape(op: OpContext): readonly D.Dim[] {
  for (const { shape } of op.facts().slice(1)) {
    for (const dim of shape ?? []) op.equal(dim, 1, (size) => `a bound must be one value, but has an axis of ${size}`);
  }
  return op.shape(0);
}

/** Only the slope should broadcast, but onnxruntime broadcasts the input too. */
function slopedShape(op: OpContext): readonly D.Dim[] {
  const shape = op.shape(0);
  const slope = op.fact(1).shape;
  if (!slope) return shape;
  const result = op.broadcast(shape, slope);
  if (result.length > shape.length || result.some((size, axis) => D.knownDifferent(size, shape[axis]))) {
    op.lapse(`the slope ${D.formatShape(slope)} does not broadcast to the input ${D.formatShape(shape)}`);
  }
  return result;
}

export const activations: Definition[] = [
  { type: "Relu", picks: true, formula: (_, x) => relu(x) },
  { type: "LeakyRelu", sensitivity: "smooth", formula: (op, x) => leakyRelu(x, op.float("alpha")) },
  {
    type: "PRelu",
    sensitivity: "smooth",
    formula: (_, x, slope) => belowZero(x, F.mul(x, slope)),
    infer: (op) => [slopedShape(op)],
  },
  {
    type: "ThresholdedRelu",
    // It was an experimental operator, with the same meaning, before the standard took it up.
    signatures: rowsFromFirstOpset("ThresholdedRelu"),
    formula: (op, x) => F.select(F.lt(op.float("alpha"), x), x, 0),
  },
  {
    type: "Clip",
    picks: true,
    axes: (op) => axisByAxis(op),
    axisParameters: () => [],
    formula: clip,
    infer: (op) => [clippedShape(op)],
    gradient: clipGradient,
  },
  { type: "Shrink", formula: shrink },
  { type: "Elu", sensitivity: "smooth", formula: (op, x) => exponentialUnit(x, op.float("alpha")) },
  {
    type: "Selu",
    sensitivity: "smooth",
    formula: (op, x) => F.mul(exponentialUnit(x, op.float("alpha")), op.float("gamma")),
  },
  {
    type: "Celu",
    sensitivity: "smooth",
    formula: (op, x) => exponentialUnit(x, op.float("alpha"), F.div(x, op.float("alpha"))),
  },
  { type: "Sigmoid", sensitivity: "smooth", formula: (_, x) => sigmoid(x) },
  { type: "Swish", sensitivity: "smooth", formula: (op, x) => gated(x, F.mul(x, -op.float("alpha"))) },
  { type: "HardSigmoid", formula: (op, x) => hardSigmoid(x, op.float("alpha"), op.float("beta")) },
  { type: "HardSwish", formula: (_, x) => F.mul(x, hardSigmoid(x, 1 / 6, 0.5)) },
  { type: "Gelu", sensitivity: "smooth", formula: gelu },
  { type: "Mish", sensitivity: "smooth", formula: (_, x) => mish(x) },
  {
    type: "Softplus",
    sensitivity: "smooth",
    formula: (_, x) => softplus(x),
    // The formula has two kinks at 0, which cancel.
    gradient: (_, g, { inputs: [x], dy }) => [() => g.op("Mul", [dy, g.op("Sigmoid", [x])])],
  },
  { type: "Softsign", sensitivity: "smooth", formula: (_, x) => softsign(x) },
];
