/**
 * Convolutions of bytes with few channels in a group, such as depthwise ones. They would leave most of an integer
 * tile's element empty. Their sums are short, so float32 holds them exactly, and the float kernels compute them.
 */
import * as D from "../../../dims/index.ts";
import { isKnownAtLoad, type View } from "../../../plan/buffers.ts";
import type { Epilogue, IntegerConvSpec } from "../../../plan/kernel-calls.ts";
import type { ConvShape } from "../../../plan/margins.ts";
import * as F from "../../../tensor/formula.ts";
import type { Schedule } from "../schedule.ts";
import { INTEGER_TILES, type IntegerTileName } from "../tiles/index.ts";
import type { ZeroPoint } from "../tiles/tile.ts";
import { conv, slidesInLanes } from "./conv.ts";
import { pointwise } from "./pointwise.ts";

/** The most products of two bytes, each less its zero point, whose sum float32 is sure to hold. */
const MAX_TERMS = Math.floor(2 ** 24 / 255 ** 2);

export function suitsFloats({ weights, groups }: ConvShape, tile: IntegerTileName): boolean {
  const [, channels, ...window] = weights.shape;
  const isThin = D.knownAtMost(channels, 3) && (groups > 1 || INTEGER_TILES[tile].termsPerElement < 4);
  return isThin && D.knownAtMost(D.product([channels, ...window]), MAX_TERMS);
}

/** bytes - zero, as float32. It is computed at load where that is possible. */
function centred(s: Schedule, bytes: View, zero: ZeroPoint): View {
  const inputs = typeof zero === "number" ? [bytes] : [bytes, D.broadcastLayout(zero, bytes.shape)];
  const [x, y] = inputs.map(({ dtype }, i) => F.cast(F.input(i, dtype), "float32"));
  const output = s.allocate("float32", bytes.shape, {
    order: D.axisOrder(bytes),
    constant: inputs.every(isKnownAtLoad),
  });
  pointwise(s, { formula: F.sub(x, typeof zero === "number" ? zero : y), inputs, output });
  return output;
}

/** An epilogue of int32 sums, as one of the same sums in float32. */
function ofFloats({ formula, inputs }: Epilogue): Epilogue {
  const sum = F.input(inputs.length, "float32");
  const isSum = (part: F.Formula) => part.op === "input" && part.index === inputs.length;
  const replacementOf = (part: F.Formula) => {
    if (part.op === "cast" && part.dtype === "float32" && isSum(part.args[0])) return sum;
    return isSum(part) ? F.cast(sum, "int32") : undefined;
  };
  return { formula: F.withParts(formula, replacementOf), inputs };
}

export function convInFloats(s: Schedule, spec: IntegerConvSpec): void {
  const { input, inputZero, weightZero, output, strides, dilations, padsBefore, groups } = spec;
  const perFilter = (zero: View): View => ({
    ...zero,
    shape: spec.weights.shape,
    strides: spec.weights.shape.map((_, axis) => (axis === 0 ? D.broadcastLayout(zero, output.shape).strides[1] : 0)),
  });
  const weights = centred(s, spec.weights, typeof weightZero === "number" ? weightZero : perFilter(weightZero));
  const inFloats = { weights, output, strides, dilations, padsBefore, groups, epilogue: ofFloats(spec.epilogue) };
  if (slidesInLanes(s.target, spec)) conv(s, { ...inFloats, input }, inputZero);
  else conv(s, { ...inFloats, input: centred(s, input, inputZero ?? 0) });
}
