/** Weights for the samples of a frame, and for the frequencies of its spectrum. */
import { range } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { EvalContext, OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { outputTypeIn } from "../elementwise/cast.ts";
import { oneSidedBins, sizeIn } from "./spectra.ts";

const dtypes = (op: OpContext) => [outputTypeIn(op, "output_datatype")];

/** w[j] = Σ terms[k]·cos(2π·jk / period) */
const cosineWindow = (type: string, terms: readonly number[]): Definition => ({
  type,
  shapeInputs: ["size"],
  dtypes,
  infer: (op) => [[sizeIn(op, "size")]],
  evaluate(op) {
    const [size] = op.outputShape();
    const step = (2 * Math.PI) / (op.flag("periodic") ? size : size - 1);
    return [op.result(range(size).map((j) => terms.reduce((sum, term, k) => sum + term * Math.cos(step * j * k), 0)))];
  },
});

const toMel = (hertz: number) => 2595 * Math.log10(1 + hertz / 700);
const toHertz = (mel: number) => 700 * (10 ** (mel / 2595) - 1);

/** Triangles with their corners at whole bins, evenly spaced in mels. As in the standard, they stop a step short. */
function melWeights(op: EvalContext): Tensor {
  const [[bins, bands], rate] = [op.outputShape(), op.int("sample_rate")];
  const [low, high] = [op.float("lower_edge_hertz"), op.float("upper_edge_hertz")];
  const step = (toMel(high) - toMel(low)) / (bands + 2);
  const binOf = (hertz: number) => Math.floor(((op.int("dft_length") + 1) * hertz) / rate);
  const corners = range(bands + 2).map((i) => binOf(i === 0 ? low : toHertz(toMel(low) + i * step)));
  if (!(low >= 0 && low <= high && corners[bands] < bins && corners[bands + 1] <= bins)) {
    op.fail(`the bands from ${low} to ${high} Hz do not lie in the spectrum of ${rate} samples a second`);
  }
  const weights = new Float64Array(bins * bands);
  for (let band = 0; band < bands; band++) {
    const [left, peak, right] = corners.slice(band, band + 3);
    for (let bin = left; bin < peak; bin++) weights[bin * bands + band] = (bin - left) / (peak - left);
    for (let bin = peak; bin < right; bin++) weights[bin * bands + band] = (right - bin) / (right - peak);
    weights[peak * bands + band] = 1;
  }
  return op.result(weights);
}

export const signalWeights: Definition[] = [
  cosineWindow("HannWindow", [0.5, -0.5]),
  cosineWindow("HammingWindow", [25 / 46, -21 / 46]),
  cosineWindow("BlackmanWindow", [0.42, -0.5, 0.08]),
  {
    type: "MelWeightMatrix",
    shapeInputs: ["num_mel_bins", "dft_length"],
    dtypes,
    infer: (op) => [[oneSidedBins(sizeIn(op, "dft_length")), sizeIn(op, "num_mel_bins")]],
    evaluate: (op) => [melWeights(op)],
  },
];
