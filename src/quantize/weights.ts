/** The arithmetic that the forms share: finding a layer's weight, and rounding a weight to bytes channel by channel. */
import type { Filter } from "../../passes/fold/filters.ts";
import { applicationOf } from "../analysis/index.ts";
import { isOp } from "../graph/op.ts";
import { OpContext } from "../ops/context.ts";
import { sizeOf } from "../tensor/shape.ts";
import { Tensor } from "../tensor/tensor.ts";
import { Weight } from "../tensor/weight.ts";
import type { Site } from "./form.ts";

/** A node's attributes and inputs, as its definition reads them. Undefined where tgc cannot run the node. */
export function readNode({ graph, node }: Site): OpContext | undefined {
  const applied = node.unsupported === undefined ? applicationOf(node, (outlet) => graph.fact(outlet)) : undefined;
  return applied && new OpContext(applied);
}

/** The constant in slot 1 of a Conv, a ConvTranspose, a Gemm, or a MatMul by a matrix. It may be of any type. */
export function filterOf(site: Site): Filter | undefined {
  const { graph, node } = site;
  const op = isOp(node.op, "Conv", "ConvTranspose", "Gemm", "MatMul") ? readNode(site) : undefined;
  const weight = op && graph.fact(node.input(1)).constant;
  if (!op || !weight || weight.size === 0) return undefined;
  if (isOp(node.op, "MatMul")) return weight.shape.length === 2 ? { weight, groups: 1, rows: "input" } : undefined;
  if (isOp(node.op, "Gemm")) return { weight, groups: 1, rows: op.flag("transB") ? "output" : "input" };
  return { weight, groups: op.int("group"), rows: isOp(node.op, "Conv") ? "output" : "input" };
}

/** The axis of the weight along which its output channels lie. The groups of a ConvTranspose share its entries. */
export const outputAxisOf = ({ rows }: Filter): number => (rows === "output" ? 0 : 1);

/** How many entries an axis has, and how many neighbouring elements belong to one. No axis is one entry for all. */
function runsOf({ shape, size }: Weight, axis: number | undefined): { channels: number; run: number } {
  if (axis === undefined) return { channels: 1, run: size };
  return { channels: shape[axis], run: sizeOf(shape.slice(axis + 1)) };
}

/** The greatest magnitude in each entry of an axis, or with no axis in the whole weight. It is NaN if an element is. */
export function largestPerChannel(weight: Weight, axis: number | undefined): Float64Array {
  const { channels, run } = runsOf(weight, axis);
  const values = weight.tensor().numbers();
  const largest = new Float64Array(channels);
  for (let i = 0; i < values.length; ) {
    for (let channel = 0; channel < channels; channel++) {
      let most = largest[channel];
      for (const end = i + run; i < end; i++) most = Math.max(most, Math.abs(values[i]));
      largest[channel] = most;
    }
  }
  return largest;
}

/**
 * For each output channel of a matrix or a Conv's filter, the greatest magnitude of a weight or of the sum of a pair.
 * On x86 without VNNI, onnxruntime adds the products of each pair of neighbours along the sum in 16 bits, which
 * saturate. With scales from these magnitudes, a pair of bytes adds to within ±128, and 255 × 128 fits.
 */
export function largestPairPerChannel(filter: Filter): Float64Array {
  const { weight } = filter;
  const axis = outputAxisOf(filter);
  const [outputs, inputs] = [weight.shape[axis], weight.shape[1 - axis]];
  const taps = weight.size / outputs / inputs;
  const [outputStride, inputStride] = axis === 0 ? [inputs * taps, taps] : [taps, outputs * taps];
  const values = weight.tensor().numbers();
  const largest = largestPerChannel(weight, axis);
  // A convolution's sum runs over the input channels of one tap, and then over those of the next.
  const offsetOf = (term: number) => (term % inputs) * inputStride + Math.floor(term / inputs);
  for (let term = 0; term + 1 < inputs * taps; term += 2) {
    const [first, second] = [offsetOf(term), offsetOf(term + 1)];
    for (let output = 0, start = 0; output < outputs; output++, start += outputStride) {
      largest[output] = Math.max(largest[output], Math.abs(values[start + first] + values[start + second]));
    }
  }
  return largest;
}

/** The product of two such scales is still a normal float32, which runtimes need when they join scales. */
export const LEAST_SCALE = 2 ** -60;

/** The scales that map each channel's greatest magnitude to `limit`. None is 0, even for a channel of zeros. */
export const scalesFor = (largest: ArrayLike<number>, limit = 127): Float32Array =>
  Float32Array.from(largest, (most) => Math.max(most / limit, LEAST_SCALE));

/** round(weight / scale) within ±`limit`, as int8, with a scale for each entry of the axis. It is computed when read. */
export function roundPerChannel(
  weight: Weight,
  axis: number | undefined,
  scales: ArrayLike<number>,
  limit = 127,
): Weight {
  return Weight.ofRecipe("int8", weight.shape, () => {
    const { channels, run } = runsOf(weight, axis);
    const values = weight.tensor().numbers();
    const bytes = new Int8Array(weight.size);
    for (let i = 0; i < values.length; ) {
      for (let channel = 0; channel < channels; channel++) {
        const inverse = 1 / scales[channel];
        for (const end = i + run; i < end; i++) {
          bytes[i] = Math.max(-limit, Math.min(limit, Math.round(values[i] * inverse)));
        }
      }
    }
    return new Tensor("int8", weight.shape, bytes);
  });
}
