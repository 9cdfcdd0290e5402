/** The bytes of the weights, and the int32 biases. */
import { response } from "../../../passes/fold/filters.ts";
import { isOp } from "../../graph/op.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { Weight } from "../../tensor/weight.ts";
import { largestPairPerChannel, largestPerChannel, roundPerChannel, scalesFor } from "../weights.ts";
import { type Grid, STEPS } from "./grids.ts";
import type { ProductLayer, StoredWeight } from "./layers.ts";
import type { Statistics } from "./statistics.ts";

/** Half of an int32 is for the sum of the products. The other half holds the bias, with room for its correction. */
export const MAX_TERMS = Math.floor(2 ** 30 / (STEPS * 127));
const MAX_BIAS = 2 ** 29;

export interface ByteWeight {
  readonly bytes: Weight;
  readonly scales: Float32Array;
}

/** A layer that an integer kernel computes, with what is known of its input. */
export interface IntegerLayer {
  readonly layer: ProductLayer;
  readonly grid: Grid;
  readonly input: Statistics;
}

/** onnxruntime has no integer kernel for a ConvTranspose, and its depthwise kernels add in 32 bits. */
function addsPairs({ node, product: { filter } }: ProductLayer): boolean {
  const isDepthwise = filter.groups > 1 && filter.groups === filter.weight.shape[0] && filter.weight.shape[1] === 1;
  return !isDepthwise && !isOp(node.op, "ConvTranspose");
}

/** The scales are wide enough that no reader's sums saturate, and that each reader's bias fits an int32. */
export function roundWeight({ weight, axis }: StoredWeight, readers: readonly IntegerLayer[]): ByteWeight {
  const paired = readers.find(({ layer }) => addsPairs(layer));
  const largest = paired ? largestPairPerChannel(paired.layer.product.filter) : largestPerChannel(weight, axis);
  const scales = scalesFor(largest);
  for (const { layer, grid } of readers) {
    const bias = layer.product.bias?.weight.tensor().numbers() ?? [];
    for (let channel = 0; channel < bias.length; channel++) {
      scales[channel] = Math.max(scales[channel], Math.abs(bias[channel]) / MAX_BIAS / grid.scale);
    }
  }
  return { bytes: roundPerChannel(weight, axis, scales), scales };
}

/** With fewer values in each channel, its mean says little of other inputs. */
const MIN_COUNT = 8;

/** Whether nearly every sum meets each weight with a value of the input, and not with padding. */
function meetsWholeFilter({ layer, input }: IntegerLayer): boolean {
  const kernel = layer.product.filter.weight.shape.slice(2);
  const fits = kernel.every((size, axis) => 2 * (size - 1) <= input.shape[axis + 2]);
  return fits && !isOp(layer.node.op, "ConvTranspose");
}

/** The mean of what rounding the weights takes from each output channel. */
function meanErrors(integer: IntegerLayer, { bytes, scales }: ByteWeight): number[] | undefined {
  const { filter } = integer.layer.product;
  const { sums, count } = integer.input;
  if (count < MIN_COUNT || !meetsWholeFilter(integer)) return undefined;
  const means = Array.from(sums, (sum) => sum / count);
  const rounded = response({ ...filter, weight: bytes }, means);
  return response(filter, means).map((exact, channel) => exact - rounded[channel] * scales[channel]);
}

/** The bias in units of the input's scale times the weights', corrected for the rounding of the weights. */
export function roundBias(integer: IntegerLayer, bias: Weight, weight: ByteWeight): Weight {
  let rounded: Tensor | undefined;
  return Weight.ofRecipe("int32", bias.shape, () => {
    if (rounded) return rounded;
    const errors = meanErrors(integer, weight);
    const units = Int32Array.from(bias.tensor().numbers(), (value: number, channel) =>
      Math.round((value + (errors?.[channel] ?? 0)) / Math.fround(integer.grid.scale * weight.scales[channel])),
    );
    rounded = Tensor.from(units, bias.shape);
    return rounded;
  });
}
