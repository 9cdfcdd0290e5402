/**
 * A quantised ConvTranspose as an integer convolution. The outputs that are equal modulo the strides form a phase, and
 * meet the same taps. The convolution has a set of filters for each phase, and its results are then interleaved.
 */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import { concrete } from "../../src/ops/context.ts";
import { convTransposeWindowOf } from "../../src/ops/window/conv.ts";
import type { Window } from "../../src/ops/window/geometry.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { storageClass } from "../../src/tensor/dtype.ts";
import { forEachIndex, offsetOf, range, sizeOf, stridesOf } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { quantisedLayer, scaledImage, sumsFit } from "./integer-layers.ts";

/** Phases with fewer taps than others are filled with zeros. If that multiplies the work by more, floats are quicker. */
const MAX_GROWTH = 2;

/** One spatial axis of the convolution: its taps and padding, and how much to cut off the ends of its interleaved result. */
interface PhaseAxis {
  readonly stride: number;
  readonly taps: number;
  readonly padBefore: number;
  readonly padAfter: number;
  readonly cutBefore: number;
  readonly cutAfter: number;
}

function phaseAxis({ kernel, strides, padsBefore, output }: Window, size: D.Dim, axis: number): PhaseAxis {
  const stride = strides[axis];
  const taps = Math.ceil(kernel[axis] / stride);
  const [dropped, surplus] = concrete([padsBefore[axis], D.sub(output[axis], D.mul(size, stride))]);
  const skipped = Math.min(Math.floor(dropped / stride), taps - 1);
  const cutBefore = dropped - skipped * stride;
  const padAfter = Math.max(Math.ceil((cutBefore + surplus) / stride) + skipped, 0);
  const cutAfter = (padAfter - skipped) * stride - cutBefore - surplus;
  return { stride, taps, padBefore: taps - 1 - skipped, padAfter, cutBefore, cutAfter };
}

/** [C, O, ...kernel] as [phases * O, C, ...taps]. A tap beyond the kernel holds its filter's zero point. */
function phaseFilters(weights: Weight, zeros: Weight | undefined, axes: readonly PhaseAxis[]): Weight {
  const [channels, filters, ...kernel] = weights.shape;
  const strides = axes.map(({ stride }) => stride);
  const window = axes.map(({ taps }) => taps);
  const shape = [sizeOf(strides) * filters, channels, ...window];
  return Weight.ofRecipe(weights.dtype, shape, () => {
    const given = weights.tensor().numbers();
    const zeroOf = zeros?.tensor().numbers() ?? [0];
    const made = new (storageClass(weights.dtype))(sizeOf(shape));
    const area = sizeOf(kernel);
    let next = 0;
    forEachIndex(strides, (phase) => {
      const places: number[] = [];
      forEachIndex(window, (tap) => {
        const index = axes.map(({ stride, taps }, i) => (taps - 1 - tap[i]) * stride + phase[i]);
        places.push(index.every((at, i) => at < kernel[i]) ? offsetOf(index, stridesOf(kernel)) : -1);
      });
      for (let filter = 0; filter < filters; filter++)
        for (let channel = 0; channel < channels; channel++)
          for (const place of places)
            made[next++] =
              place < 0 ? zeroOf[filter % zeroOf.length] : given[(channel * filters + filter) * area + place];
    });
    return new Tensor(weights.dtype, shape, made);
  });
}

/** [N, phases * O, ...spatial] as [N, O, ...(spatial * strides)], less the cuts. With one axis, this moves no data. */
function interleaved(patch: Rewriter, y: OutletId, filters: number, axes: readonly PhaseAxis[]): OutletId {
  const rank = axes.length;
  const strides = axes.map(({ stride }) => stride);
  const spatial = range(rank).map((i) => i + 2);
  const pixels = patch.transpose(y, [0, ...spatial, 1]);
  const split = patch.op("Reshape", [pixels, [0, ...strides.map(() => 0), ...strides, filters]]);
  const paired = patch.transpose(split, [0, ...range(rank).flatMap((i) => [1 + i, 1 + rank + i]), 1 + 2 * rank]);
  const sizes = patch.op("Mul", [patch.op("Shape", [pixels], { end: -1 }), [1, ...strides]]);
  const merged = patch.op("Reshape", [paired, patch.op("Concat", [sizes, [filters]], { axis: 0 })], { allowzero: 1 });
  const image = patch.transpose(merged, [0, rank + 1, ...range(rank).map((i) => i + 1)]);
  const ends = patch.op("Sub", [patch.op("Shape", [image], { start: 2 }), axes.map(({ cutAfter }) => cutAfter)]);
  return patch.op("Slice", [image, axes.map(({ cutBefore }) => cutBefore), ends, spatial]);
}

export const integerConvTranspose = rule({
  name: "integer-conv-transpose",
  equation: "conv-transpose(dequantise(x), dequantise(w)) = interleave(conv-integer(x, w by phases) · both scales)",
  exact: false,
  on: ["ConvTranspose"],
  rewrite(node, patch) {
    const op = patch.read(node);
    const [channels, filters, ...kernel] = concrete(op.shape(1));
    const window = convTransposeWindowOf(op);
    if (op.int("group") !== 1 || channels * filters === 0 || window.dilations.some((step) => step !== 1)) return;
    if (concrete(window.padsBefore).some((pad) => pad < 0) || (op.has(2) && op.rank(2) !== 1)) return;
    const axes = kernel.map((_, axis) => phaseAxis(window, op.shape(0)[axis + 2], axis));
    const phases = sizeOf(window.strides);
    const taps = sizeOf(axes.map((axis) => axis.taps));
    const layer =
      phases * taps <= MAX_GROWTH * sizeOf(kernel) && sumsFit(channels * taps) && quantisedLayer(node, patch, 1);
    if (!layer) return;
    const [x, w] = layer.bytes;
    const [inputZero, weightZero] = layer.zeros;
    const storedZero = patch.producer(node, 1)?.inputs[2];
    const [weights, zeros] = [w, storedZero].map((constant) => patch.constantAt(constant));
    if (!weights || (storedZero && !zeros)) return;

    const forEachPhase = (values: OutletId) =>
      patch.shape(values).length === 0 ? values : patch.op("Tile", [values, [phases]]);
    const operands = [
      x,
      patch.constant(phaseFilters(weights, zeros, axes)),
      inputZero,
      weightZero && forEachPhase(weightZero),
    ];
    const pads = [...axes.map(({ padBefore }) => padBefore), ...axes.map(({ padAfter }) => padAfter)];
    const sums = patch.op("ConvInteger", operands, { pads });
    const bias = node.inputs[2] && forEachPhase(node.input(2));
    const y = scaledImage(patch, sums, kernel.length + 2, forEachPhase(layer.scale), bias);
    return patch.replace(node, interleaved(patch, y, filters, axes));
  },
});
