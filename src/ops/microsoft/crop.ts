/** CropAndResize, which TensorFlow's detectors use: each box of an image is sampled on a grid of one size. */
import * as D from "../../dims/index.ts";
import { range } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { EvalContext, OpContext } from "../context.ts";
import { microsoft, signed } from "./domain.ts";

/** A coordinate between two pixels: `share` of the way from `low` to `high`. */
interface CropSample {
  readonly low: number;
  readonly high: number;
  readonly share: number;
}

const isNearest = (op: OpContext) => op.choice("mode", ["bilinear", "nearest"]) === "nearest";

/**
 * Samples from `start` to `end`, which are fractions of the axis. One outside the image is undefined. The steps round to
 * float32 as onnxruntime's do, which decides the nearest pixel, and whether a sample on the edge is inside.
 */
function samplesAlong(
  op: OpContext,
  start: number,
  end: number,
  size: number,
  count: number,
): (CropSample | undefined)[] {
  const { fround } = Math;
  const last = size - 1;
  const step = fround(fround(fround(end - start) * last) / (count - 1));
  function coordinateOf(index: number): number {
    if (count === 1) return 0.5 * fround(start + end) * last;
    if (index === count - 1) return end * last;
    return fround(start * last) + fround(index * step);
  }
  const toNearest = isNearest(op);
  return range(count).map((index) => {
    const exact = fround(coordinateOf(index));
    if (!(exact >= 0 && exact <= last)) return undefined;
    const at = toNearest ? Math.round(exact) : exact;
    return { low: Math.floor(at), high: Math.ceil(at), share: at - Math.floor(at) };
  });
}

const between = (low: number, high: number, { share }: CropSample) => (share === 0 ? low : low + (high - low) * share);

function cropAndResize(op: EvalContext): Tensor {
  const [pixels, boxes, owners] = [0, 1, 2].map((slot) => op.tensor(slot).numbers());
  const [images, channels, height, width] = op.tensor(0).shape;
  const [count, , cropHeight, cropWidth] = op.outputShape();
  const outside = op.float("extrapolation_value");
  const y = new Float64Array(count * channels * cropHeight * cropWidth);
  let written = 0;
  for (let box = 0; box < count; box++) {
    const image = owners[box];
    if (image < 0 || image >= images) op.fail(`batch_indices holds ${image}, but there are ${images} images`);
    const rows = samplesAlong(op, boxes[4 * box], boxes[4 * box + 2], height, cropHeight);
    const columns = samplesAlong(op, boxes[4 * box + 1], boxes[4 * box + 3], width, cropWidth);
    for (let channel = 0; channel < channels; channel++) {
      const inRow = (row: number, column: CropSample) => {
        const first = ((image * channels + channel) * height + row) * width;
        return between(pixels[first + column.low], pixels[first + column.high], column);
      };
      for (const row of rows) {
        for (const column of columns) {
          y[written++] = row && column ? between(inRow(row.low, column), inRow(row.high, column), row) : outside;
        }
      }
    }
  }
  return op.result(y);
}

export const crops = microsoft([
  {
    type: "CropAndResize",
    ...signed("X:T rois:T batch_indices:int32 crop_size:int32", "Y:T", {
      mode: ["string", "bilinear"],
      extrapolation_value: ["float", 0],
    }),
    infer(op) {
      isNearest(op);
      const [count] = op.shaped("rois", [op.shape("batch_indices", 1)[0], 4]);
      op.shaped("crop_size", [2]);
      return [[count, op.shape(0, 4)[1], ...op.dims("crop_size").map((size) => op.size(size))]];
    },
    evaluate: (op) => [cropAndResize(op)],
    flops: (_, [{ shape = [] }]) => D.product([9, ...shape]),
  },
]);
