/** Ops that draw random numbers. With a seed, each run draws the same ones, and each turn of a loop draws others. */

import type * as D from "../../dims/index.ts";
import { converterTo } from "../../tensor/convert.ts";
import { type DType, isFloat } from "../../tensor/dtype.ts";
import { sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { axisByAxis } from "../axes.ts";
import { type EvalContext, ifDetermined, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { outputTypeIn } from "../elementwise/cast.ts";
import { mapRows } from "../reduce/rows.ts";
import { normal, type Uniform, uniformStream } from "./generator.ts";

const streamOf = (op: EvalContext) => uniformStream(op.has("seed") ? op.float("seed") : undefined, op.turns);

function drawnType(op: OpContext): DType {
  if (op.has("dtype")) return outputTypeIn(op, "dtype");
  return isFloat(op.dtype(0)) ? op.dtype(0) : op.fail(`the input is ${op.dtype(0)}, so dtype must name a float type`);
}

/** Gives the function that draws the element at a row-major position. */
type Distribution = (op: EvalContext, uniform: Uniform) => (position: number) => number;

const sampler = (type: string, shape: (op: OpContext) => readonly D.Dim[], distribution: Distribution): Definition => ({
  type,
  random: true,
  dtypes: (op) => [drawnType(op)],
  infer: (op) => [shape(op)],
  evaluate(op) {
    const draw = distribution(op, streamOf(op));
    return [op.result(new Float64Array(sizeOf(op.outputShape())).map((_, position) => draw(position)))];
  },
});

const gaussian: Distribution = (op, uniform) => {
  const [mean, scale] = [op.float("mean"), op.float("scale")];
  return () => mean + scale * normal(uniform);
};

/** `high` is left out, so a value that rounds up to it wraps round to `low`. */
const even: Distribution = (op, uniform) => {
  const [low, high, round] = [op.float("low"), op.float("high"), converterTo(op.outputType())];
  return () => {
    const value = low + (high - low) * uniform();
    return round(value) === high ? low : value;
  };
};

const coin: Distribution = (op, uniform) => {
  const chances = op.tensor(0).numbers();
  return (position) => Number(uniform() < chances[position]);
};

/** Turns unnormalised log-probabilities into running totals of their weights. */
function accumulateWeights(row: Float64Array): void {
  const greatest = row.reduce((a, b) => Math.max(a, b));
  for (let i = 0; i < row.length; i++) row[i] = (i > 0 ? row[i - 1] : 0) + Math.exp(row[i] - greatest);
}

const categorical: Distribution = (op, uniform) => {
  const totals = mapRows(op.tensor(0).cast("float64"), [1], accumulateWeights).numbers();
  const [classes, samples] = [op.tensor(0).shape[1], op.int("sample_size")];
  return (position) => {
    const row = Math.floor(position / samples);
    const bounds = totals.subarray(row * classes, (row + 1) * classes);
    const point = uniform() * bounds[classes - 1];
    if (Number.isNaN(point)) op.fail(`row ${row} has no distribution: its greatest log-probability is not finite`);
    return bounds.findIndex((bound) => point < bound);
  };
};

function sampledShape(op: OpContext): D.Dim[] {
  const [batch, classes] = op.shape(0, 2);
  op.atMost(1, classes, () => "there is no class to draw");
  return [batch, op.size(op.int("sample_size"))];
}

/** Whether a Dropout is known to be the identity, with a mask that is all true. */
export function isInferenceDropout(op: OpContext): boolean {
  const isZero = (name: string, fallback: number) => ifDetermined(() => op.float(name, fallback)) === 0;
  return (op.version < 7 ? op.flag("is_test") : isZero("training_mode", 0)) || isZero("ratio", 0.5);
}

function dropout(op: EvalContext): (Tensor | undefined)[] {
  const input = op.tensor(0);
  if (isInferenceDropout(op)) {
    return [input, op.wants(1) ? Tensor.scalar(1, op.outputType(1)).broadcastTo(input.shape) : undefined];
  }
  const [ratio, uniform, values] = [op.float("ratio", 0.5), streamOf(op), input.numbers()];
  if (!(ratio >= 0 && ratio < 1)) op.fail(`ratio is ${ratio}, but must be at least 0 and less than 1`);
  const mask = new Uint8Array(input.size).map(() => Number(uniform() >= ratio));
  const kept = new Float64Array(input.size).map((_, i) => (values[i] * mask[i]) / (1 - ratio));
  return [op.result(kept), op.wants(1) ? op.result(mask, 1) : undefined];
}

const statedShape = (op: OpContext) => op.dims("shape").map((dim) => op.size(dim));
const inputShape = (op: OpContext) => op.shape(0);

export const sampling: Definition[] = [
  sampler("RandomNormal", statedShape, gaussian),
  sampler("RandomNormalLike", inputShape, gaussian),
  sampler("RandomUniform", statedShape, even),
  sampler("RandomUniformLike", inputShape, even),
  sampler("Bernoulli", inputShape, coin),
  sampler("Multinomial", sampledShape, categorical),
  {
    type: "Dropout",
    axes: (op) => (isInferenceDropout(op) ? axisByAxis(op) : []),
    sensitivity: ["smooth"],
    random: true,
    infer: (op) => [op.shape(0), op.shape(0)],
    evaluate: dropout,
    gradient: (op, _, { dy }) => (isInferenceDropout(op) ? [() => dy] : undefined),
  },
];
