/**
 * Convolutions and pools. Their outputs take the backend's preferred image layout, and so do the elementwise ops after
 * them.
 */
import * as D from "../../../dims/index.ts";
import { concrete, type OpContext } from "../../../ops/context.ts";
import { poolWindowOf, type Window, windowOf } from "../../../ops/window/geometry.ts";
import { countedPadsAfter } from "../../../ops/window/pools.ts";
import type { View } from "../../../plan/buffers.ts";
import { hasMargins, insideOf, marginsOf, paddedShape } from "../../../plan/margins.ts";
import { isByte } from "../../../tensor/dtype.ts";
import * as F from "../../../tensor/formula.ts";
import {
  decline,
  isSingle,
  type Lowering,
  type Lowerings,
  perChannel,
  requireType,
  type Site,
} from "../../lowering.ts";
import type { PlanBuilder } from "../../plan-builder.ts";
import { reshaped } from "../../views.ts";

/** An image and its padding as the kernels take them: negative padding is cut off the image. */
export function cropped(image: View, { padsBefore }: Window): { input: View; padsBefore: readonly D.Dim[] } {
  const input = padsBefore.reduce((view: View, pad, index) => {
    const cut = D.max(D.neg(pad), 0);
    return cut === 0 ? view : D.sliceLayout(view, index + 2, cut, D.max(D.sub(view.shape[index + 2], cut), 0));
  }, image);
  return { input, padsBefore: padsBefore.map((pad) => D.max(pad, 0)) };
}

/** The bias of a convolution, which may be stored in any shape, laid along the channels of its output. */
export const biasOf = ({ op, plan, input }: Site): View | undefined =>
  op.has(2) ? perChannel(reshaped(plan, input(2), [D.product(op.shape(2))]), op.rank(0)) : undefined;

/** Memory for a Conv's input with room for its padding, if that saves a copy. */
export function paddedInputOf(
  plan: PlanBuilder,
  op: OpContext,
  outputShape: readonly D.Dim[],
): { image: View; room: View } | undefined {
  const dtype = op.dtype(0);
  const weights = op.shape(1);
  if (!(isSingle(dtype) || isByte(dtype)) || !D.isStatic(weights)) return undefined;
  const { strides, dilations, padsBefore, padsAfter } = windowOf(op, weights.slice(2));
  if (![...padsBefore, ...padsAfter].every((pad) => D.knownAtMost(0, pad))) return undefined;
  const shapes = { input: { dtype, shape: op.shape(0) }, weights: { shape: weights }, output: { shape: outputShape } };
  const conv = { ...shapes, strides, dilations, padsBefore, groups: op.int("group") };
  const margins = marginsOf(conv);
  const { shape } = shapes.input;
  if (!plan.capabilities.wantsMargins(conv) || !hasMargins(shape, margins)) return undefined;
  const room = plan.allocate(dtype, paddedShape(shape, margins), { order: plan.capabilities.imageOrder(shape.length) });
  return { image: insideOf(room, shape, margins), room };
}

const convolution: Lowering = (site) => {
  const { op, plan, input } = site;
  requireType(op.dtype(0));
  const [outputs, perGroup, ...kernel] = concrete(op.shape(1));
  const window = windowOf(op, kernel);
  const { strides, dilations } = window;
  const x = input(0);
  const groups = op.int("group");
  const rank = op.rank(0);
  if (outputs * perGroup === 0) decline("its weights are empty");
  const image = cropped({ ...x, shape: x.shape.with(1, perGroup * groups) }, window);
  const weights = input(1);
  const bias = biasOf(site);
  const layer = { ...image, weights, strides, dilations, groups };
  return {
    uses: ["conv"],
    order: plan.capabilities.imageOrder(rank, { ...layer, output: { shape: site.outputShape() } }),
    tail: (sum, operand) => (bias ? F.add(sum, operand(bias)) : sum),
    emit: (output, epilogue) => plan.add({ kind: "conv", ...layer, room: site.roomAround(x), output, epilogue }),
  };
};

/** What the calls of both kinds of pool have in common. */
function poolOf({ op, input }: Site) {
  const window = poolWindowOf(op);
  const { kernel, strides, dilations } = window;
  const counted = { padsAfter: countedPadsAfter(op, window), countPadding: op.flag("count_include_pad") };
  return { kind: "pool", ...cropped(input(0), window), ...counted, window: kernel, strides, dilations } as const;
}

const maxPool: Lowering = (site) => {
  const { op, plan, output } = site;
  requireType(op.dtype(0), (dtype) => isSingle(dtype) || isByte(dtype));
  if (op.wants(1)) decline("its kernel does not give the indices");
  const pool = poolOf(site);
  const result = output(plan.capabilities.imageOrder(op.rank(0)));
  plan.add({ ...pool, operation: "max", output: result });
  return [result];
};

const averagePool: Lowering = (site) => {
  const { op, plan } = site;
  requireType(op.dtype(0));
  const pool = poolOf(site);
  return {
    uses: ["pool"],
    order: plan.capabilities.imageOrder(op.rank(0)),
    emit: (output, epilogue) => plan.add({ ...pool, operation: "average", output, epilogue }),
  };
};

export const WINDOW_SUMS: Lowerings = { Conv: convolution, AveragePool: averagePool };
export const MAX_POOLS: Lowerings = { MaxPool: maxPool };
