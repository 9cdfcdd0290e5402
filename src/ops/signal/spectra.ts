/** DFT and STFT. The last axis of a signal holds its real part, and may hold its imaginary part too. */

import * as D from "../../dims/index.ts";
import { sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { type AxisMap, EACH, labelled, type Passage, WHOLE, wholeAlong } from "../axes.ts";
import { concrete, type EvalContext, ifDetermined, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { asRows, fromRows } from "../reduce/rows.ts";
import { conjugate, fourierTransform } from "./fft.ts";

/** An input that is one size, of at least `least`. */
export function sizeIn(op: OpContext, name: string, least = 0): D.Dim {
  const dims = ifDetermined(() => op.dims(name)) ?? [D.fresh("value")];
  if (dims.length !== 1) op.fail(`${name} must be one value, not ${dims.length}`);
  const size = op.size(dims[0]);
  op.atMost(least, size, (_, given) => `${name} is ${given}, but must be at least ${least}`);
  return size;
}

/** The other frequencies of a real signal are the conjugates of these. */
export const oneSidedBins = (length: D.Dim): D.Dim => D.add(D.floorDiv(length, 2), 1);

interface Spectrum {
  readonly length: D.Dim;
  /** Of each sample: 1 for a real signal, 2 for a complex one. */
  readonly parts: D.Dim;
  readonly isInverse: boolean;
  readonly isOneSided: boolean;
}

/** The count of values in the result, and of the parts of each. */
function resultSizes(op: OpContext, { length, parts, isInverse, isOneSided }: Spectrum): D.Dim[] {
  const complaint = () => `the last axis holds ${D.format(parts)} parts of a number; it can hold 1 or 2`;
  op.atMost(1, parts, complaint);
  op.atMost(parts, 2, complaint);
  op.atMost(1, length, (_, given) => `a transform cannot have the length ${given}`);
  if (!isOneSided) return [length, 2];
  return isInverse ? [length, 1] : [oneSidedBins(length), 2];
}

/** Transforms a signal along an axis, which is first weighed by the window, and cut or padded to the length. */
function transformed(op: EvalContext, signal: Tensor, axis: number, spectrum: Spectrum, window?: Tensor): Tensor {
  const { isInverse, isOneSided } = spectrum;
  const [[n, bins, resultParts], shape] = [concrete([spectrum.length, ...resultSizes(op, spectrum)]), op.outputShape()];
  if (sizeOf(shape) === 0) return op.allocate();
  const [axes, parts, width] = [[axis, signal.rank - 1], signal.shape[signal.rank - 1], signal.shape[axis]];
  const isMirrored = isInverse && isOneSided;
  const used = Math.min(width, isMirrored ? (n >> 1) + 1 : n);
  const [samples, weights] = [asRows(signal, axes).numbers(), window?.numbers()];
  const result = Tensor.zeros([sizeOf(shape)], signal.dtype);
  const [written, row, transform] = [result.numbers(), new Float64Array(2 * n), fourierTransform(n)];
  for (let from = 0, to = 0; to < written.length; from += width * parts) {
    row.fill(0);
    for (let j = 0; j < used; j++) {
      for (let part = 0; part < parts; part++)
        row[2 * j + part] = samples[from + j * parts + part] * (weights?.[j] ?? 1);
    }
    for (let j = 1; isMirrored && 2 * j < n; j++) {
      row[2 * (n - j)] = row[2 * j];
      row[2 * (n - j) + 1] = -row[2 * j + 1];
    }
    // inverse(x) = conjugate(transform(conjugate(x))) / n
    if (isInverse) conjugate(row);
    transform(row);
    if (isInverse) conjugate(row);
    for (let k = 0; k < bins; k++) {
      for (let part = 0; part < resultParts; part++) written[to++] = row[2 * k + part] / (isInverse ? n : 1);
    }
  }
  return fromRows(result, shape, axes);
}

function signalAxis(op: OpContext): number {
  const axis = op.axis(op.int("axis", -2), op.rank(0));
  return axis < op.rank(0) - 1
    ? axis
    : op.fail("the last axis holds the parts of a number, so it cannot be transformed");
}

function dftSpectrum(op: OpContext, axis: number): Spectrum {
  const [given, isInverse, isOneSided] = [op.shape(0)[axis], op.flag("inverse"), op.flag("onesided")];
  const implied = isInverse && isOneSided ? D.mul(2, D.sub(given, 1)) : given;
  const length = op.has("dft_length") ? sizeIn(op, "dft_length") : implied;
  return { length, parts: op.shape(0)[op.rank(0) - 1], isInverse, isOneSided };
}

function dftShape(op: OpContext): D.Dim[] {
  const axis = ifDetermined(() => signalAxis(op));
  const [shape, isReal] = [op.shape(0), op.flag("inverse") && op.flag("onesided")];
  if (axis === undefined) return [...shape.slice(1).map(() => D.fresh("data")), isReal ? 1 : 2];
  const [bins, parts] = resultSizes(op, dftSpectrum(op, axis));
  return shape.with(axis, bins).with(-1, parts);
}

/** [batch, samples, parts]. PyTorch leaves out the last axis of a real signal, and onnxruntime accepts that. */
const signalShape = (op: OpContext) => (op.rank(0) === 2 ? [...op.shape(0), 1] : op.shape(0, 3));

function frameSpectrum(op: OpContext): Spectrum {
  const [, samples, parts] = signalShape(op);
  const window = op.has("window") ? op.shape("window", 1)[0] : undefined;
  const asked = op.has("frame_length") ? sizeIn(op, "frame_length") : (window ?? samples);
  const length = op.equal(window ?? asked, asked, (a, b) => `the window has ${a} values, but frame_length is ${b}`);
  return { length, parts, isInverse: false, isOneSided: op.flag("onesided") };
}

function stftShape(op: OpContext): D.Dim[] {
  const [[batch, samples], spectrum] = [signalShape(op), frameSpectrum(op)];
  op.atMost(spectrum.length, samples, (frame, all) => `a frame has ${frame} samples, but the signal has ${all}`);
  const frames = D.add(D.floorDiv(D.sub(samples, spectrum.length), sizeIn(op, "frame_step", 1)), 1);
  return [batch, frames, ...resultSizes(op, spectrum)];
}

/** A view in which the frames overlap. */
function framesOf(op: EvalContext, length: D.Dim): Tensor {
  const { dtype, shape, storage, strides, offset } = op.tensor(0).reshape(concrete(signalShape(op)));
  const [batch, frames] = op.outputShape();
  const steps = strides.toSpliced(1, 0, strides[1] * op.int("frame_step"));
  return new Tensor(dtype, concrete([batch, frames, length, shape[2]]), storage, steps, offset);
}

/** About 5·n·log₂ n for each transform. */
function flopsOf({ length }: Spectrum, count: D.Dim): D.Dim {
  return D.mul(5, count, length, Math.ceil(Math.log2(concrete([length])[0])));
}

function stftAxes(op: OpContext): AxisMap {
  const frames = ifDetermined((): Passage => {
    const [taps] = concrete([frameSpectrum(op).length]);
    return {
      kind: "window",
      taps,
      stride: op.int("frame_step"),
      dilation: 1,
      before: 0,
      after: 0,
      isTransposed: false,
    };
  });
  return labelled(["bt"], ["bt"], { passage: (label) => (label === "b" ? EACH : (frames ?? WHOLE)) });
}

export const spectra: Definition[] = [
  {
    type: "DFT",
    axes: (op) => wholeAlong(op, [signalAxis(op), op.rank(0) - 1]),
    shapeInputs: ["dft_length", "axis"],
    sensitivity: "smooth",
    infer: (op) => [dftShape(op)],
    evaluate: (op) => [transformed(op, op.tensor(0), signalAxis(op), dftSpectrum(op, signalAxis(op)))],
    flops: (op) =>
      flopsOf(dftSpectrum(op, signalAxis(op)), D.product(op.shape(0).slice(0, -1).with(signalAxis(op), 1))),
  },
  {
    type: "STFT",
    axes: stftAxes,
    // ONNX takes the default of onesided for 0.
    misleadsInference: (op) => op.attribute("onesided", "int") === undefined,
    shapeInputs: ["frame_step", "frame_length"],
    sensitivity: "smooth",
    infer: (op) => [stftShape(op)],
    evaluate(op) {
      const [spectrum, window] = [frameSpectrum(op), op.has("window") ? op.tensor("window") : undefined];
      return [transformed(op, framesOf(op, spectrum.length), 2, spectrum, window)];
    },
    flops: (op) => flopsOf(frameSpectrum(op), D.product(stftShape(op).slice(0, 2))),
  },
];
