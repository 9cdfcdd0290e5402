import * as D from "../../dims/index.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { range, sizeOf } from "../../tensor/shape.ts";
import type { Epilogue, View } from "../contract.ts";
import type { Builder } from "../ir/builder.ts";
import { emitFormula, NO_EPILOGUE } from "../loops/formula.ts";
import { floats } from "../loops/math.ts";
import { Pointer } from "../loops/pointer.ts";
import { type Sliding, slideWindow } from "../loops/windows.ts";
import type { Schedule, Work } from "../schedule.ts";
import { channelsLast } from "./channels-last.ts";
import { copy } from "./pointwise.ts";
import { product } from "./product.ts";

export interface ConvSpec extends Omit<Sliding, "window"> {
  /** [N, C, ...spatial] */
  readonly input: View;
  /** [O, C / groups, ...window], all static. */
  readonly weights: View;
  readonly output: View;
  readonly groups: number;
  readonly epilogue?: Epilogue;
}

type Plan = Required<ConvSpec> & Sliding;

/** Each group is a product, whose A is a view of the padded input in which neighbouring rows overlap. */
function implicitProduct(s: Schedule, plan: Plan): void {
  const { weights, output, groups, epilogue, window, strides, dilations } = plan;
  const [batch, , ...extents] = output.shape;
  const [outputsPerGroup, inputsPerGroup] = [D.floorDiv(weights.shape[0], groups), weights.shape[1]];
  const reach = extents.map((extent, i) =>
    D.add(D.mul(D.sub(extent, 1), strides[i]), (window[i] - 1) * dilations[i], 1),
  );
  const input = channelsLast(s, plan.input, plan.padsBefore, reach);

  const [imageStep, channelStep, ...steps] = input.strides;
  const scaled = (factors: readonly number[]) => steps.map((step, axis) => D.mul(step, factors[axis]));
  const a: View = {
    ...input,
    shape: [groups, batch, ...extents, ...window, inputsPerGroup],
    strides: [D.mul(channelStep, inputsPerGroup), imageStep, ...scaled(strides), ...scaled(dilations), channelStep],
  };
  /** Splits the output channels into [groups, ..., channel of the group], around the other axes. */
  const byGroup = (view: View, channelAxis: number, others: readonly number[]): View => {
    const { shape, strides: kept } = D.permuteLayout(view, others);
    const step = view.strides[channelAxis];
    return {
      ...view,
      shape: [groups, ...shape, outputsPerGroup],
      strides: [D.mul(step, outputsPerGroup), ...kept, step],
    };
  };
  const spatial = range(output.shape.length).slice(2);
  const asResult = (view: View) => byGroup(view, 1, [0, ...spatial]);
  product(s, "conv", {
    a,
    b: byGroup(weights, 0, [...spatial, 1]),
    output: asResult(output),
    epilogue: { formula: epilogue.formula, inputs: epilogue.inputs.map(asResult) },
    batchRank: 1,
  });
}

/** `weights` lie as [...window, C]. */
function emitDepthwise(k: Builder, plan: Plan): Work {
  const { input, weights, output, epilogue, groups, window } = plan;
  const filters = Pointer.to(k, "read", weights);
  const tasks = slideWindow(k, input, [output, ...epilogue.inputs], plan, () => ({ lanes, streams, forEachTap }) => {
    const filter = filters.plus(lanes.start).pin(k);
    const sum = k.variable(floats(0));
    forEachTap((element, tap) => k.set(sum, element.fma(filter.plus(tap.mul(groups)).load("vf32"), sum)));
    emitFormula(k, epilogue.formula, streams, lanes, sum);
  });
  return { tasks, flops: D.mul(2 * sizeOf(window), D.product(output.shape)) };
}

function depthwise(s: Schedule, plan: Plan): void {
  const { shape } = plan.weights;
  const weights = s.packed(plan.weights, "depthwise", (constant) => {
    const packed = s.allocate("float32", shape, { order: [...range(shape.length).slice(1), 0], constant });
    copy(s, plan.weights, packed);
    return packed;
  });
  s.launch("depthwise", emitDepthwise, { ...plan, input: channelsLast(s, plan.input), weights });
}

export function conv(s: Schedule, spec: ConvSpec): void {
  const { input, weights, output, strides, dilations, padsBefore, groups, epilogue = NO_EPILOGUE } = spec;
  if (!D.isStatic(weights.shape)) throw new TypeError("a convolution's weights must have a static shape");
  const [outputs, inputsPerGroup, ...window] = weights.shape;
  const isDepthwise = groups > 1 && outputs === groups && inputsPerGroup === 1;
  const schedule = isDepthwise && isFloat(input.dtype) ? depthwise : implicitProduct;
  schedule(s, { input, weights, output, strides, dilations, padsBefore, groups, epilogue, window });
}
