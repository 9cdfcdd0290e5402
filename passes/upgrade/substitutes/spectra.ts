/** Fourier transforms as products with a constant basis. */
import { concrete } from "../../../src/ops/context.ts";
import { castTo, workingFloat } from "../../../src/ops/elementwise/operands.ts";
import type { DType } from "../../../src/tensor/dtype.ts";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { Weight } from "../../../src/tensor/weight.ts";
import { type Old, refuse } from "../rewrite.ts";

/** The basis grows with the square of the length. At this length it can take 256 MB. */
const MAX_LENGTH = 4096;

interface Transform {
  readonly length: number;
  /** How many values are given. They are cut to the length, or padded with zeros. */
  readonly width: number;
  /** Of each value: 1 for a real one, 2 for a complex one. */
  readonly parts: number;
  readonly isInverse: boolean;
  readonly isOneSided: boolean;
}

/** [width, parts, bins, parts of a result]: what each part of each value adds to each part of each result. */
function basisOf({ length, width, parts, isInverse, isOneSided }: Transform, dtype: DType): Weight {
  if (Math.max(length, width) > MAX_LENGTH) refuse(`it transforms over ${MAX_LENGTH} values at once`);
  const isMirrored = isInverse && isOneSided;
  const half = (length >> 1) + 1;
  const [bins, resultParts] = [isOneSided && !isInverse ? half : length, isMirrored ? 1 : 2];
  const shape = [width, parts, bins, resultParts];
  return Weight.ofRecipe(dtype, shape, () => {
    const basis = Tensor.zeros(shape, dtype);
    const entries = basis.numbers();
    for (const j of range(Math.min(width, isMirrored ? half : length))) {
      // A value of a one-sided spectrum also stands for its conjugate.
      const gain = isInverse ? (isMirrored && j > 0 && 2 * j < length ? 2 : 1) / length : 1;
      for (let k = 0; k < bins; k++) {
        const angle = ((isInverse ? 2 : -2) * Math.PI * ((j * k) % length)) / length;
        const rotation = [Math.cos(angle), Math.sin(angle), -Math.sin(angle), Math.cos(angle)];
        for (let from = 0; from < parts; from++) {
          for (let to = 0; to < resultParts; to++) {
            entries[((j * parts + from) * bins + k) * resultParts + to] = gain * rotation[2 * from + to];
          }
        }
      }
    }
    return basis;
  });
}

export function dft({ op, graph: g, inputs: [input] }: Old) {
  const rank = op.rank(0);
  const axis = op.axis(op.int("axis", -2), rank);
  const [width, parts] = concrete([op.shape(0)[axis], op.shape(0)[rank - 1]]);
  const [isInverse, isOneSided] = [op.flag("inverse"), op.flag("onesided")];
  const length = op.int("dft_length", isInverse && isOneSided ? 2 * (width - 1) : width);
  const dtype = workingFloat(op.dtype(0));
  const basis = basisOf({ length, width, parts, isInverse, isOneSided }, dtype);
  const [, , bins, resultParts] = basis.shape;
  const perm = range(rank)
    .with(axis, rank - 2)
    .with(rank - 2, axis);
  const swapped = (x: typeof input) => (axis === rank - 2 ? x : g.op("Transpose", [x], { perm }));
  const outer = range(rank - 2).fill(0);
  const rows = g.op("Reshape", [swapped(castTo(g, input, dtype)), [...outer, width * parts]]);
  const product = g.op("MatMul", [rows, basis.reshape([width * parts, bins * resultParts])]);
  return [castTo(g, swapped(g.op("Reshape", [product, [...outer, bins, resultParts]])), op.dtype(0))];
}

/** A convolution, with a filter for each part of each bin. */
export function stft({ op, graph: g, inputs: [input, , window] }: Old) {
  const [samples, given = 1] = op.shape(0).slice(1);
  const [parts, implied] = concrete([given, op.has("frame_length") ? 0 : window ? op.shape("window")[0] : samples]);
  const length = op.int("frame_length", implied);
  const dtype = workingFloat(op.dtype(0));
  const basis = basisOf({ length, width: length, parts, isInverse: false, isOneSided: op.flag("onesided") }, dtype);
  const bins = basis.shape[2];
  const shape = [2 * bins, parts, length];
  const plain = Weight.ofRecipe(dtype, shape, () => basis.tensor().transpose([2, 3, 1, 0]).reshape(shape));
  const filters = window ? g.op("Mul", [plain, castTo(g, window, dtype)]) : plain;
  const signal = castTo(g, input, dtype);
  const swap = { perm: [0, 2, 1] };
  const channels = op.rank(0) === 2 ? g.op("Unsqueeze", [signal, [1]]) : g.op("Transpose", [signal], swap);
  const frames = g.op("Conv", [channels, filters], { strides: [op.int("frame_step")] });
  return [castTo(g, g.op("Reshape", [g.op("Transpose", [frames], swap), [0, 0, bins, 2]]), op.dtype(0))];
}
