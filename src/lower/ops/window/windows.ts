/** Convolutions and pools. Their outputs lie channels-last, and the elementwise ops after them follow suit. */
import * as D from "../../../dims/index.ts";
import { allocateConvInput, conv, pool, type Schedule, type View } from "../../../backends/cpu/index.ts";
import { concrete, type OpContext } from "../../../ops/context.ts";
import { poolWindowOf, type Window, windowOf } from "../../../ops/window/geometry.ts";
import { countedPadsAfter } from "../../../ops/window/pools.ts";
import * as F from "../../../tensor/formula.ts";
import { range } from "../../../tensor/shape.ts";
import { reshaped } from "../layout.ts";
import { isSingle, type Lowering, type Lowerings, perChannel, type Site } from "../../lowering.ts";

export const channelsLast = (rank: number) => [0, ...range(rank).slice(2), 1];

/** An image and its padding as the kernels take them: negative padding is cut off the image. */
export function cropped(image: View, { padsBefore }: Window): { input: View; padsBefore: readonly D.Dim[] } {
  const input = padsBefore.reduce((view: View, pad, index) => {
    const cut = D.max(D.neg(pad), 0);
    return cut === 0 ? view : D.sliceLayout(view, index + 2, cut, D.max(D.sub(view.shape[index + 2], cut), 0));
  }, image);
  return { input, padsBefore: padsBefore.map((pad) => D.max(pad, 0)) };
}

/** The bias of a convolution, which may be stored in any shape, laid along the channels of its output. */
export const biasOf = ({ op, schedule, input }: Site): View | undefined =>
  op.has(2) ? perChannel(reshaped(schedule, input(2), [D.product(op.shape(2))]), op.rank(0)) : undefined;

/** Memory for a Conv's input with room for its padding, if that saves a copy. */
export function paddedInputOf(schedule: Schedule, op: OpContext, outputShape: readonly D.Dim[]): View | undefined {
  const [dtype, weights] = [op.dtype(0), op.shape(1)];
  if (!isSingle(dtype) || !D.isStatic(weights)) return undefined;
  const { strides, dilations, padsBefore, padsAfter } = windowOf(op, weights.slice(2));
  if (![...padsBefore, ...padsAfter].every((pad) => D.knownAtMost(0, pad))) return undefined;
  const shapes = { input: { dtype, shape: op.shape(0) }, weights: { shape: weights }, output: { shape: outputShape } };
  return allocateConvInput(schedule, { ...shapes, strides, dilations, padsBefore, groups: op.int("group") });
}

const convolution: Lowering = (site) => {
  const { op, schedule, input } = site;
  if (!isSingle(op.dtype(0))) return undefined;
  const [outputs, perGroup, ...kernel] = concrete(op.shape(1));
  const window = windowOf(op, kernel);
  const { strides, dilations } = window;
  const [x, groups, rank] = [input(0), op.int("group"), op.rank(0)];
  if (outputs * perGroup === 0) return undefined;
  const image = cropped({ ...x, shape: x.shape.with(1, perGroup * groups) }, window);
  const weights = input(1);
  const bias = biasOf(site);
  return {
    order: channelsLast(rank),
    tail: (sum, operand) => (bias ? F.add(sum, operand(bias)) : sum),
    emit: (output, epilogue) => conv(schedule, { ...image, weights, output, strides, dilations, groups, epilogue }),
  };
};

const pooling =
  (kind: "max" | "average"): Lowering =>
  ({ op, schedule, input, output }) => {
    if (!isSingle(op.dtype(0)) || op.wants(1)) return undefined;
    const window = poolWindowOf(op);
    const { kernel, strides, dilations } = window;
    const result = output(channelsLast(op.rank(0)));
    const counted = { padsAfter: countedPadsAfter(op, window), countPadding: op.flag("count_include_pad") };
    pool(schedule, {
      ...cropped(input(0), window),
      ...counted,
      window: kernel,
      strides,
      dilations,
      kind,
      output: result,
    });
    return [result];
  };

export const CONVOLUTIONS: Lowerings = { Conv: convolution };
export const POOLS: Lowerings = { MaxPool: pooling("max"), AveragePool: pooling("average") };
