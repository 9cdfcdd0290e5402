/** Convolutions and pools. Their outputs lie channels-last, and the elementwise ops after them follow suit. */
import * as D from "../../dims/index.ts";
import { allocateConvInput, conv, pool, type Schedule, type View } from "../../kernels/index.ts";
import { concrete, type OpContext } from "../../ops/context.ts";
import { windowOf } from "../../ops/window/geometry.ts";
import * as F from "../../tensor/formula.ts";
import { range } from "../../tensor/shape.ts";
import { isSingle, type Lowering, type Lowerings, perChannel } from "./lowering.ts";

export const channelsLast = (rank: number) => [0, ...range(rank).slice(2), 1];

/** Memory for a Conv's input with room for its padding, if that saves a copy. */
export function paddedInputOf(schedule: Schedule, op: OpContext, outputShape: readonly D.Dim[]): View | undefined {
  const [dtype, weights] = [op.dtype(0), op.shape(1)];
  if (!isSingle(dtype) || !D.isStatic(weights)) return undefined;
  const { strides, dilations, padsBefore } = windowOf(op, weights.slice(2));
  const shapes = { input: { dtype, shape: op.shape(0) }, weights: { shape: weights }, output: { shape: outputShape } };
  return allocateConvInput(schedule, { ...shapes, strides, dilations, padsBefore, groups: op.int("group") });
}

const convolution: Lowering = ({ op, schedule, input }) => {
  if (!isSingle(op.dtype(0))) return undefined;
  const [outputs, perGroup, ...kernel] = concrete(op.shape(1));
  const { strides, dilations, padsBefore } = windowOf(op, kernel);
  const [x, groups, rank] = [input(0), op.int("group"), op.rank(0)];
  if (outputs * perGroup === 0) return undefined;
  const image = { ...x, shape: x.shape.with(1, perGroup * groups) };
  const [weights, bias] = [input(1), op.has(2) ? perChannel(input(2), rank) : undefined];
  return {
    order: channelsLast(rank),
    tail: (sum, operand) => (bias ? F.add(sum, operand(bias)) : sum),
    emit: (output, epilogue) =>
      conv(schedule, { input: image, weights, output, strides, dilations, padsBefore, groups, epilogue }),
  };
};

const pooling =
  (kind: "max" | "average"): Lowering =>
  ({ op, schedule, input, output }) => {
    if (!isSingle(op.dtype(0)) || op.wants(1)) return undefined;
    const { kernel: window, strides, dilations, padsBefore, padsAfter } = windowOf(op);
    const result = output(channelsLast(op.rank(0)));
    const sliding = { window, strides, dilations, padsBefore, padsAfter, countPadding: op.flag("count_include_pad") };
    pool(schedule, { ...sliding, kind, input: input(0), output: result });
    return [result];
  };

export const CONVOLUTIONS: Lowerings = { Conv: convolution };
export const POOLS: Lowerings = { MaxPool: pooling("max"), AveragePool: pooling("average") };
