/** GridSample and AffineGrid. A grid's points run from -1 to 1, and list the last axis first. */

import * as D from "../../dims/index.ts";
import type { Elements } from "../../tensor/dtype.ts";
import { forEachIndex, offsetOf, range, sizeOf, stridesOf } from "../../tensor/shape.ts";
import { roundHalfEven } from "../../tensor/small-floats.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { labelled, leadingAxes } from "../axes.ts";
import { type EvalContext, known, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { imageShape } from "../window/geometry.ts";
import { clamp, cubic, interpolated, LINEAR } from "./filters.ts";
import { Stencil } from "./stencil.ts";

export function samplingOf(op: OpContext) {
  const mode = op.choice("mode", ["linear", "bilinear", "nearest", "cubic", "bicubic"]).replace(/^bi/, "");
  const padding = op.choice("padding_mode", ["zeros", "border", "reflection"]);
  const margin = op.flag("align_corners") ? 0 : 0.5;
  const reflect = (x: number, size: number) => {
    const span = size - 1 + 2 * margin;
    return span > 0 ? span - Math.abs((Math.abs(x + margin) % (2 * span)) - span) - margin : 0;
  };
  return {
    mode,
    padding,
    margin,
    place: (x: number, size: number) => ((x + 1) / 2) * (size - 1 + 2 * margin) - margin,
    confine: (x: number, size: number) =>
      padding === "zeros" ? x : clamp(padding === "border" ? x : reflect(x, size), 0, size - 1),
  };
}

function sampledShape(op: OpContext): D.Dim[] {
  samplingOf(op);
  const rank = op.fact(0).shape?.length ?? op.rank(1);
  const [[images, channels], grid] = [imageShape(op, rank - 2), op.shape(1, rank)];
  op.equal(grid[rank - 1], rank - 2, (has, needs) => `the grid's points have ${has} coordinates, but need ${needs}`);
  const batch = op.equal(images, grid[0], (a, b) => `the input's batch is ${a}, but the grid's is ${b}`);
  return [batch, channels, ...grid.slice(1, -1)];
}

function gridSample(op: EvalContext): Tensor {
  const { mode, place, confine } = samplingOf(op);
  const [image, grid] = [op.tensor(0), op.tensor(1).numbers()];
  const [batch, channels, ...sizes] = image.shape;
  const [plane, points] = [sizeOf(sizes), sizeOf(op.outputShape().slice(2))];
  const point = sizes.map(() => 0);
  const forEachPoint = (visit: (from: number, to: number) => void) => {
    for (let at = 0; at < batch * points; at++) {
      for (const [axis, size] of sizes.entries()) point[axis] = place(grid[(at + 1) * sizes.length - 1 - axis], size);
      const first = Math.floor(at / points) * channels;
      visit(first * plane, first * points + (at % points));
    }
  };
  if (mode === "nearest") {
    const result = op.allocate();
    const [x, y]: Elements[] = [image.data, result.data];
    const strides = stridesOf(sizes);
    // Ties are judged in the grid's own precision.
    const precision = op.dtype(1) === "float64" ? Number : Math.fround;
    forEachPoint((from, to) => {
      const index = point.map((at, axis) => roundHalfEven(confine(precision(at), sizes[axis])));
      if (!index.every((at, axis) => at >= 0 && at < sizes[axis])) return;
      for (let c = 0, at = from + offsetOf(index, strides); c < channels; c++) y[to + c * points] = x[at + c * plane];
    });
    return result;
  }
  const [x, y] = [image.numbers(), new Float64Array(batch * channels * points)];
  const stencil = new Stencil(sizes, mode === "cubic" ? cubic(-0.75) : LINEAR, confine);
  forEachPoint((from, to) => {
    stencil.moveTo(mode === "cubic" ? point : point.map((at, axis) => confine(at, sizes[axis])));
    for (let c = 0; c < channels; c++) y[to + c * points] = stencil.read(x, from + c * plane);
  });
  return interpolated(op, y);
}

function gridShape(op: OpContext): D.Dim[] {
  const [count, , ...sizes] = op.dims("size").map((size) => op.size(size));
  if (sizes.length !== 2 && sizes.length !== 3) op.fail("size must be [N, C, H, W] or [N, C, D, H, W]");
  const [batch] = op.shaped(0, [count, sizes.length, sizes.length + 1]);
  return [batch, ...sizes, sizes.length];
}

function affineGrid(op: EvalContext): Tensor {
  const [theta, shape, aligned] = [op.tensor(0).numbers(), op.outputShape(), op.flag("align_corners")];
  const rank = shape.length - 2;
  const place = (at: number, size: number) => (aligned ? (2 * at) / Math.max(size - 1, 1) : (2 * at + 1) / size) - 1;
  const y = new Float64Array(sizeOf(shape));
  forEachIndex(shape, (index, position) => {
    const row = (index[0] * rank + index[rank + 1]) * (rank + 1);
    y[position] = theta[row + rank];
    for (let axis = 1; axis <= rank; axis++) y[position] += theta[row + rank - axis] * place(index[axis], shape[axis]);
  });
  return op.result(y);
}

export const grids: Definition[] = [
  {
    type: "GridSample",
    axes(op) {
      const places = range(op.rank(0)).slice(2);
      return labelled(["bc", ["b", ...places]], [["b", "c", ...places]]);
    },
    sensitivity: ["smooth"],
    infer: (op) => [sampledShape(op)],
    evaluate: (op) => [gridSample(op)],
    flops: (op, [y]) => D.product([2 ** (op.rank(0) - 1), ...known(y.shape)]),
  },
  {
    type: "AffineGrid",
    axes: (op) => leadingAxes(op, 1),
    shapeInputs: ["size"],
    sensitivity: "smooth",
    infer: (op) => [gridShape(op)],
    evaluate: (op) => [affineGrid(op)],
  },
];
