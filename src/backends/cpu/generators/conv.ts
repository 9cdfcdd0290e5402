import * as D from "../../../dims/index.ts";
import { channelsLastOrder, isConstant, type View } from "../../../plan/buffers.ts";
import type { ConvSpec, Epilogue, Sliding } from "../../../plan/kernel-calls.ts";
import { type ConvShape, marginsOf } from "../../../plan/margins.ts";
import { isFloat } from "../../../tensor/dtype.ts";
import { range } from "../../../tensor/shape.ts";
import { CACHE_LINE, type Target } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { emitFormula, NO_EPILOGUE } from "../loops/formula.ts";
import { type Finish, slideWindow } from "../loops/windows.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { channelsLast, padded } from "./channels-last.ts";
import { planarConv, suitsPlanes } from "./planar-conv.ts";
import { copy } from "./pointwise.ts";
import { type ProductViews, product } from "./product.ts";
import { winograd, winogradSide } from "./winograd.ts";
import type { OutputSide } from "./winograd-transforms.ts";

/** `zero` is the zero point of an input of bytes. */
type SlidingConv = Required<Omit<ConvSpec, "room">> & Sliding & { readonly zero?: View };

/** Splits an axis of output channels into [groups, ...others, channel of the group]. */
function splitChannels(view: View, groups: number, channelAxis: number, others: readonly number[]): View {
  const { shape, strides } = D.permuteLayout(view, others);
  const step = view.strides[channelAxis];
  const perGroup = D.floorDiv(view.shape[channelAxis], groups);
  return { ...view, shape: [groups, ...shape, perGroup], strides: [D.mul(step, perGroup), ...strides, step] };
}

/** A view of the output's shape, as the result of the product that `asProduct` gives. */
export const byGroups = (view: View, groups: number): View =>
  splitChannels(view, groups, 1, range(view.shape.length).toSpliced(1, 1));

/** Each group is a product, whose A is a view of the input in which neighbouring rows overlap. The input is padded. */
export function asProduct(spec: ConvSpec & { readonly epilogue: Epilogue }): ProductViews {
  const { input, weights, output, groups, epilogue, strides, dilations } = spec;
  const [batch, , ...extents] = output.shape;
  const perGroup = D.floorDiv(input.shape[1], groups);
  const [imageStep, channelStep, ...steps] = input.strides;
  const scaled = (factors: readonly number[]) => steps.map((step, axis) => D.mul(step, factors[axis]));
  return {
    a: {
      ...input,
      shape: [groups, batch, ...extents, ...weights.shape.slice(2), perGroup],
      strides: [D.mul(channelStep, perGroup), imageStep, ...scaled(strides), ...scaled(dilations), channelStep],
    },
    b: splitChannels(weights, groups, 0, [...range(weights.shape.length).slice(2), 1]),
    output: byGroups(output, groups),
    epilogue: { formula: epilogue.formula, inputs: epilogue.inputs.map((view) => byGroups(view, groups)) },
    batchRank: 1,
  };
}

/** Drops the taps that meet only padding, as on an image that is smaller than the window. The input is padded. */
function withoutIdleTaps(spec: SlidingConv, imageShape: readonly D.Dim[]): SlidingConv {
  let { input, weights } = spec;
  for (const [i, taps] of spec.window.entries()) {
    const axis = i + 2;
    const sizes = [imageShape[axis], spec.output.shape[axis], spec.padsBefore[i]];
    if (!D.isStatic(sizes)) continue;
    const [size, outputs, pad] = sizes;
    const dilation = spec.dilations[i];
    const first = Math.max(Math.ceil((pad - (outputs - 1) * spec.strides[i]) / dilation), 0);
    const end = Math.min(Math.ceil((pad + size) / dilation), taps);
    if (first >= end || outputs === 0) continue;
    weights = D.sliceLayout(weights, axis, first, end - first);
    input = D.sliceLayout(input, axis, first * dilation, D.sub(input.shape[axis], first * dilation));
  }
  return { ...spec, input, weights };
}

/** `weights` lie as [group, ...window, C]. */
function emitDepthwise(k: KernelBuilder, spec: SlidingConv & { group: number }): LaunchSize {
  const { input, weights, output, epilogue, group, zero } = spec;
  const finish: Finish = (streams, lanes, sum) => emitFormula(k, epilogue.formula, streams, lanes, sum);
  return slideWindow(
    k,
    input,
    [output, ...epilogue.inputs],
    spec,
    { kind: "weighted", weights, group, zero },
    () => finish,
  );
}

/** [N, groups * inputs, ...spatial] as [N, groups * outputs, inputs, ...spatial]: what each output channel reads. */
function inputsOfOutputs(s: Schedule, input: View, groups: number, inputs: number, outputs: number): View {
  const [batch, , ...extents] = input.shape;
  const [imageStep, channelStep, ...steps] = input.strides;
  const own: View = {
    ...input,
    shape: [batch, groups, inputs, ...extents],
    strides: [imageStep, D.mul(channelStep, inputs), channelStep, ...steps],
  };
  if (outputs === 1) return channelsLast(s, own);
  const result = s.allocate("float32", own.shape.with(1, groups * outputs), {
    order: channelsLastOrder(own.shape.length),
  });
  const shape = [...own.shape, outputs];
  copy(
    s,
    { ...own, shape, strides: [...own.strides, 0] },
    { ...result, shape, strides: [...result.strides.with(1, outputs), 1] },
  );
  return result;
}

/** Whether a vector holds whole groups, so that each group's outputs take the same lanes as its inputs. */
const liesInLanes = ({ lanes }: Target, inputs: number, outputs: number) => inputs === outputs && lanes % inputs === 0;

/**
 * Lanes run across the groups. A group's inputs are shuffled within the vector if it holds them, and are otherwise one
 * more axis of the window, with a single position.
 */
function depthwise(s: Schedule, spec: SlidingConv, inputs: number, outputs: number): void {
  const { groups, window, strides, dilations, padsBefore, output, epilogue } = spec;
  const { shape } = spec.weights;
  const weights = s.packed(spec.weights, "depthwise", (constant) => {
    // An odd number of cache lines from one tap to the next spreads a channel's weights over the cache's sets.
    const perLine = CACHE_LINE / 4;
    const pitch = perLine * (Math.ceil((groups * outputs) / perLine) | 1);
    const rows = s.allocate("float32", shape.with(0, pitch), { order: [...range(shape.length).slice(1), 0], constant });
    const packed = { ...rows, shape };
    copy(s, spec.weights, packed);
    return packed;
  });
  if (liesInLanes(s.target, inputs, outputs)) {
    s.launch("depthwise", emitDepthwise, { ...spec, input: channelsLast(s, spec.input), weights, group: inputs });
    return;
  }
  const deepened = (view: View): View => ({
    ...view,
    shape: view.shape.toSpliced(2, 0, 1),
    strides: view.strides.toSpliced(2, 0, 0),
  });
  s.launch("depthwise", emitDepthwise, {
    input: inputsOfOutputs(s, spec.input, groups, inputs, outputs),
    weights,
    output: deepened(output),
    epilogue: { formula: epilogue.formula, inputs: epilogue.inputs.map(deepened) },
    groups,
    group: 1,
    window: [inputs, ...window],
    strides: [1, ...strides],
    dilations: [1, ...dilations],
    padsBefore: [0, ...padsBefore],
  });
}

function sizesOf({ weights, groups }: ConvShape) {
  if (!D.isStatic(weights.shape)) throw new TypeError("a convolution's weights must have a static shape");
  const [outputs, inputsPerGroup, ...window] = weights.shape;
  return { outputs, inputsPerGroup, outputsPerGroup: outputs / groups, window };
}

/**
 * The most weights per tap for the shuffling kernel. It reads the input once for each channel of a group, so with more
 * weights a matrix product is faster.
 */
const MAX_SHUFFLED_WEIGHTS = 4096;

/** Chooses the algorithm. A number means Winograd's method, with output patches of that side. */
function methodOf(
  target: Target,
  spec: ConvShape,
  hasConstantWeights: boolean,
): OutputSide | "depthwise" | "planar" | "product" {
  const { output, strides, dilations, groups } = spec;
  const { outputs, inputsPerGroup, outputsPerGroup, window } = sizesOf(spec);
  if (suitsPlanes(target, spec)) return "planar";
  const isDense3x3 = groups === 1 && `${window}` === "3,3" && [...strides, ...dilations].every((step) => step === 1);
  const side = isDense3x3 && hasConstantWeights && winogradSide(target, outputs, inputsPerGroup, output.shape);
  // A product wastes lanes if a group has fewer outputs than a vector holds. The depthwise kernel pays a copy for each
  // extra input channel of a group.
  const isNarrow =
    inputsPerGroup === 1 ? outputsPerGroup < target.lanes : Math.max(inputsPerGroup, outputsPerGroup) < 4;
  const isWorthIt = outputsPerGroup < target.lanes || outputs * inputsPerGroup < MAX_SHUFFLED_WEIGHTS;
  const suitsLanes = isNarrow || (liesInLanes(target, inputsPerGroup, outputsPerGroup) && isWorthIt);
  return side || (groups > 1 && outputs * inputsPerGroup > 0 && suitsLanes ? "depthwise" : "product");
}

/**
 * Whether a convolution with constant weights reads its padding from memory, and so has to copy an input that has no
 * margins. Bytes are read where they lie only if they are unsigned, and fill whole elements of a tile.
 */
export function readsPaddedInput(target: Target, spec: ConvShape): boolean {
  const { dtype } = spec.input;
  if (isFloat(dtype)) return methodOf(target, spec, true) === "product";
  return dtype === "uint8" && sizesOf(spec).inputsPerGroup % 4 === 0;
}

/** Whether a convolution's kernel reads each vector of channels once, and so can convert bytes as it reads them. */
export function slidesInLanes(target: Target, spec: ConvShape): boolean {
  const { inputsPerGroup, outputsPerGroup } = sizesOf(spec);
  return methodOf(target, spec, false) === "depthwise" && liesInLanes(target, inputsPerGroup, outputsPerGroup);
}

/** The input holds floats. Where `slidesInLanes` is true, it may hold bytes, with the zero point `zero`. */
export function conv(s: Schedule, spec: ConvSpec, zero?: View): void {
  const { input, weights, output, strides, dilations, padsBefore, groups, room, epilogue = NO_EPILOGUE } = spec;
  const { inputsPerGroup, outputsPerGroup, window } = sizesOf(spec);
  const sliding = { input, weights, output, strides, dilations, padsBefore, groups, epilogue, window, zero };
  const method = methodOf(s.target, spec, isConstant(weights));
  if (method === "product") {
    const inMargins = { ...sliding, input: padded(s, input, marginsOf(spec), { room }) };
    product(s, "conv", asProduct(withoutIdleTaps(inMargins, input.shape)));
  } else if (method === "depthwise") depthwise(s, sliding, inputsPerGroup, outputsPerGroup);
  else if (method === "planar") planarConv(s, sliding);
  else winograd(s, { input, weights, output, padsBefore, epilogue, side: method });
}
