/** RoiAlign and MaxRoiPool, which pool each region of interest into a fixed grid of bins. */
import type * as D from "../../dims/index.ts";
import { forEachIndex, sizeOf } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { EvalContext, OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { clamp } from "../resample/filters.ts";
import { Stencil } from "../resample/stencil.ts";

const { fround } = Math;

function pooledShape(op: OpContext, columns: number, bins: readonly number[]): D.Dim[] {
  const [count, width] = op.shape("rois", 2);
  op.equal(width, columns, (has) => `each row of rois must have ${columns} values, not ${has}`);
  if (bins.length !== 2 || bins.some((size) => size < 1)) {
    op.fail(`the output needs a height and a width of 1 or more, not [${bins.join(", ")}]`);
  }
  return [count, op.shape(0, 4)[1], ...bins];
}

export const outsideBatch = (image: string, batch: string) =>
  `a region is in image ${image}, but the batch has ${batch}`;
export const notFinite = () => "rois holds a value that is not finite";

/** Where the first plane of a region's image starts. */
function imageStart(op: EvalContext, image: number): number {
  const [batch, ...rest] = op.tensor(0).shape;
  if (!(image >= 0 && image < batch)) op.fail(outsideBatch(`${image}`, `${batch}`));
  return Math.trunc(image) * sizeOf(rest);
}

function regionsOf(op: EvalContext): Float64Array {
  const rois = new Float64Array(op.tensor("rois").numbers());
  return rois.every(Number.isFinite) ? rois : op.fail(notFinite());
}

export function alignmentOf(op: OpContext) {
  const ratio = op.int("sampling_ratio");
  if (ratio < 0) op.fail(`sampling_ratio must be 0 or more, not ${ratio}`);
  const transform = op.choice("coordinate_transformation_mode", ["output_half_pixel", "half_pixel"]);
  return { ratio, averages: op.choice("mode", ["avg", "max"]) === "avg", centred: transform === "half_pixel" };
}

/** The standard's "max" is that of the weighted corners of each sample, not of their sum. */
function greatestCorner({ offsets, weights, count }: Stencil, x: ArrayLike<number>, base: number): number {
  let most = -Infinity;
  for (let i = 0; i < count; i++) most = Math.max(most, offsets[i] < 0 ? 0 : weights[i] * x[base + offsets[i]]);
  return most;
}

function roiAlign(op: EvalContext): Tensor {
  const { ratio, averages, centred } = alignmentOf(op);
  const [x, rois, scale] = [op.tensor(0).numbers(), regionsOf(op), op.float("spatial_scale")];
  const [sizes, [, channels, ...bins]] = [op.tensor(0).shape.slice(2), op.outputShape()];
  const [plane, area, stencil] = [sizeOf(sizes), sizeOf(bins), new Stencil(sizes)];
  const y = new Float64Array(sizeOf(op.outputShape()));
  for (const [region, image] of op.ints("batch_indices").entries()) {
    const from = imageStart(op, image);
    const axes = bins.map((count, axis) => {
      const [start, end] = [1, 3].map((i) => fround(fround(rois[region * 4 + i - axis] * scale) - (centred ? 0.5 : 0)));
      const bin = fround(Math.max(fround(end - start), centred ? -Infinity : 1) / count);
      return { start, bin, samples: ratio || Math.max(Math.ceil(bin), 0) };
    });
    const grid = axes.map(({ samples }) => samples);
    forEachIndex(bins, (index, position) =>
      forEachIndex(grid, (sample, taken) => {
        // A sample within one pixel of the image takes the edge's value. One further out is 0.
        stencil.moveTo(
          axes.map(({ start, bin, samples }, axis) => {
            const at = start + bin * (index[axis] + (sample[axis] + 0.5) / samples);
            return at < -1 || at > sizes[axis] ? -2 : clamp(at, 0, sizes[axis] - 1);
          }),
        );
        for (let c = 0, to = region * channels * area + position; c < channels; c++, to += area) {
          if (averages) y[to] += stencil.read(x, from + c * plane) / (grid[0] * grid[1]);
          else y[to] = Math.max(taken > 0 ? y[to] : -Infinity, greatestCorner(stencil, x, from + c * plane));
        }
      }),
    );
  }
  return op.result(y);
}

/** Regions are rounded to whole pixels, both ends included. An empty bin gives 0. */
function maxRoiPool(op: EvalContext): Tensor {
  const [x, rois, scale] = [op.tensor(0).numbers(), regionsOf(op), op.float("spatial_scale")];
  const [[, , height, width], shape] = [op.tensor(0).shape, op.outputShape()];
  const pixel = (at: number) => Math.sign(rois[at]) * Math.round(Math.abs(fround(rois[at] * scale)));
  const extent = (at: number, bin: number, bins: number, size: number) => {
    const step = fround(Math.max(pixel(at + 2) - pixel(at) + 1, 1) / bins);
    return [Math.floor(fround(bin * step)), Math.ceil(fround((bin + 1) * step))].map((end) =>
      clamp(end + pixel(at), 0, size),
    );
  };
  const y = new Float64Array(sizeOf(shape));
  forEachIndex(shape, ([region, channel, row, column], position) => {
    const from = imageStart(op, rois[region * 5]) + channel * height * width;
    const [top, bottom] = extent(region * 5 + 2, row, shape[2], height);
    const [left, right] = extent(region * 5 + 1, column, shape[3], width);
    let most = top < bottom && left < right ? -Infinity : 0;
    for (let i = top; i < bottom; i++)
      for (let j = left; j < right; j++) most = Math.max(most, x[from + i * width + j]);
    y[position] = most;
  });
  return op.result(y);
}

export const regionPools: Definition[] = [
  {
    type: "RoiAlign",
    sensitivity: ["smooth"],
    infer(op) {
      alignmentOf(op);
      const shape = pooledShape(op, 4, [op.int("output_height"), op.int("output_width")]);
      return [shape.with(0, op.shaped("batch_indices", [shape[0]])[0])];
    },
    evaluate: (op) => [roiAlign(op)],
  },
  {
    type: "MaxRoiPool",
    sensitivity: ["smooth"],
    infer: (op) => [pooledShape(op, 5, op.ints("pooled_shape"))],
    evaluate: (op) => [maxRoiPool(op)],
  },
];
