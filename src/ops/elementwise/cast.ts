/** Conversions between element types. */

import { present } from "../../errors.ts";
import { converterTo } from "../../tensor/convert.ts";
import { DTYPES, type DType, dtypeOfCode, type Elements, isFloat, type Scalar } from "../../tensor/dtype.ts";
import * as F from "../../tensor/formula.ts";
import { range } from "../../tensor/shape.ts";
import { exponentOf, SMALL_FLOATS } from "../../tensor/small-floats.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { axisByAxis, UNREAD } from "../axes.ts";
import { type EvalContext, known, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { formatNumber, parseNumber } from "./number-text.ts";

/** The type of output 0, as an attribute numbers it. */
export function outputTypeIn(op: OpContext, attribute: string): DType {
  const code = op.int(attribute);
  const dtype = dtypeOfCode(code) ?? op.fail(`${attribute} is ${code}, which is no element type`, "attribute");
  const { types } = op.applied.signature.outputs[0];
  if (types.has(dtype)) return dtype;
  return op.fail(`${attribute} is ${dtype}, but opset ${op.version} allows ${[...types].join(", ")}`);
}

export const castTarget = (op: OpContext): DType => outputTypeIn(op, "to");

const isFloat8 = (dtype: DType) => isFloat(dtype) && DTYPES[dtype].bits === 8;

const ROUND_EXPONENT = {
  up: (x: number) => exponentOf(x) + Number(x > 2 ** exponentOf(x)),
  down: exponentOf,
  nearest: (x: number) => exponentOf(x) + Number(x >= 1.5 * 2 ** exponentOf(x)),
};

/** What `saturate` and `round_mode` do to a value, ahead of the plain conversion to an 8-bit float. */
function towardsFloat8(op: OpContext, to: DType): (x: number) => number {
  const { max } = present(SMALL_FLOATS[to]);
  const saturates = op.flag("saturate");
  if (to !== "float8_e8m0fnu") return (x) => (saturates ? Math.min(Math.max(x, -max), max) : x);
  const round = ROUND_EXPONENT[op.choice("round_mode", ["up", "down", "nearest"])];
  return (x) => {
    const size = Math.abs(x);
    const inRange = Math.min(Math.max(size, 1 / max), max);
    return Number.isNaN(x) || (inRange !== size && !saturates) ? Number.NaN : 2 ** round(inRange);
  };
}

function converted(op: EvalContext): Tensor {
  const [input, to] = [op.tensor(0), op.outputType()];
  if (input.dtype === to) return input;
  if (input.dtype !== "string" && to !== "string" && !isFloat8(to)) return input.cast(to);
  // The result is made first, so that one which is too large is refused before any work.
  const output = Tensor.zeros(input.shape, to);
  const elements: Elements = output.data;
  const { data } = input;
  const step = stepTowards(op, input.dtype, to);
  const convert = converterTo(to);
  for (let at = 0; at < data.length; at++) elements[at] = convert(step(data[at]));
  return output;
}

/** What an element needs before it can be stored as the other type. */
function stepTowards(op: EvalContext, from: DType, to: DType): (x: Scalar) => Scalar {
  if (to === "string") return isFloat(from) ? (x) => formatNumber(Number(x)) : String;
  const parse = (x: Scalar) => (typeof x === "string" ? parseNumber(x, !isFloat(to)) : x);
  if (!isFloat8(to)) return parse;
  const narrow = towardsFloat8(op, to);
  return (x) => narrow(Number(parse(x)));
}

export const casts: Definition[] = [
  {
    type: "Cast",
    axisParameters: () => [],
    dtypes: (op) => [castTarget(op)],
    formula(op, x) {
      const to = castTarget(op);
      const isPlain = x.dtype === to || (x.dtype !== "string" && to !== "string" && !isFloat8(to));
      return known(isPlain ? F.cast(x, to) : undefined);
    },
    evaluate: (op) => [converted(op)],
  },
  {
    type: "CastLike",
    axes(op) {
      const like = range(op.fact(1).shape?.length ?? 0).map((axis) => ({ slot: 1, axis }));
      return [...axisByAxis(op), { inputs: like, outputs: [], passage: UNREAD }];
    },
    axisParameters: () => [],
    dtypes: (op) => [op.dtype(1)],
    compose(op, graph, x) {
      const modes = { saturate: op.int("saturate", 1), round_mode: op.string("round_mode", "up") };
      return [graph.op("Cast", [x], { to: DTYPES[op.dtype(1)].code, ...modes })];
    },
  },
];
