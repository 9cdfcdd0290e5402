/** Ops that put windows back into an image: Col2Im and MaxUnpool. */

import * as D from "../../dims/index.ts";
import type { Elements } from "../../tensor/dtype.ts";
import { forEachIndex, offsetOf, sizeOf, stridesOf } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { leadingAxes } from "../axes.ts";
import { concrete, type EvalContext, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { imageShape, tapFinder, transposedWindowOf, windowOf } from "./geometry.ts";

function foldedShape(op: OpContext): D.Dim[] {
  const [batch, rows, columns] = op.shape(0, 3);
  const [sizes, block] = [op.dims("image_shape").map((size) => op.size(size)), op.dims("block_shape")];
  if (sizes.length !== block.length) op.fail(`image_shape has ${sizes.length} axes, but block_shape ${block.length}`);
  if (!D.isStatic(block)) return [batch, D.fresh("data"), ...sizes];
  const { output } = windowOf(op, block, sizes);
  op.equal(columns, D.product(output), (has, fit) => `the input has ${has} blocks, but the image has room for ${fit}`);
  op.equal(D.mod(rows, sizeOf(block)), 0, () => `${D.format(rows)} rows are not whole blocks of ${sizeOf(block)}`);
  return [batch, D.floorDiv(rows, sizeOf(block)), ...sizes];
}

function col2im(op: EvalContext): Tensor {
  const [batch, channels, ...sizes] = op.outputShape();
  const window = windowOf(op, op.ints("block_shape"), sizes);
  if (op.dtype(0) === "string") op.unsupported("strings cannot be summed");
  const [x, plane, windows] = [op.tensor(0).data, sizeOf(sizes), op.tensor(0).shape[2]];
  const y = typeof x[0] === "bigint" ? op.allocate().data : new Float64Array(batch * channels * plane);
  // Both arrays hold numbers or both hold bigints, and either kind adds.
  const [terms, sums] = [x, y] as Float64Array[];
  const [find, taps] = [tapFinder(window, concrete(window.output), sizes), new Int32Array(sizeOf(window.kernel))];
  for (let position = 0; position < windows; position++) {
    find(position, taps);
    for (let p = 0, from = position; p < batch * channels; p++) {
      for (let t = 0; t < taps.length; t++, from += windows) if (taps[t] >= 0) sums[p * plane + taps[t]] += terms[from];
    }
  }
  return op.result(y);
}

/** The smallest image that pools to the input. */
function smallestImage(op: OpContext): D.Dim[] {
  const kernel = op.ints("kernel_shape");
  return [...imageShape(op, kernel.length).slice(0, 2), ...transposedWindowOf(op, kernel).output];
}

function unpooledShape(op: OpContext): D.Dim[] {
  const smallest = smallestImage(op);
  op.shaped(1, op.shape(0, smallest.length));
  if (!op.has("output_shape")) return smallest;
  const shape = op.dims("output_shape").map((size) => op.size(size));
  const complaint = () => `output_shape ${D.formatShape(shape)} cannot hold ${D.formatShape(smallest)}`;
  if (shape.length !== smallest.length) op.fail(complaint());
  for (const [axis, dim] of smallest.entries()) op.atMost(dim, shape[axis], complaint);
  return shape;
}

/** Whether each index, counted in an image of this shape, lies in the window that its value came from. */
function liesInWindows(op: EvalContext, image: readonly number[]): boolean {
  const counts = op.tensor(0).shape.slice(2);
  const window = transposedWindowOf(op, op.ints("kernel_shape"));
  const find = tapFinder(window, counts, image.slice(2));
  const taps = new Int32Array(sizeOf(window.kernel));
  const plane = sizeOf(image.slice(2));
  const windows = sizeOf(counts);
  return op
    .tensor(1)
    .numbers()
    .every((index, at) => {
      find(at % windows, taps);
      const place = index - Math.floor(at / windows) * plane;
      return place >= 0 && taps.includes(place);
    });
}

/**
 * The image in which the indices count. A MaxPool counts them in its input, whose shape output_shape restores, and
 * onnxruntime reads them so. ONNX's own example counts them in the smallest image, which shows in where they lie.
 */
function indexedImage(op: EvalContext): readonly number[] {
  const whole = op.outputShape();
  const smallest = concrete(smallestImage(op));
  return !D.sameDims(whole, smallest) && !liesInWindows(op, whole) && liesInWindows(op, smallest) ? smallest : whole;
}

function maxUnpool(op: EvalContext): Tensor {
  const x = op.tensor(0).numbers();
  const indices = op.tensor(1).numbers();
  const shape = indexedImage(op);
  const image = new Float64Array(sizeOf(shape));
  for (const [from, to] of indices.entries()) {
    if (to < 0 || to >= image.length) op.fail(`index ${to} is outside the unpooled ${D.formatShape(shape)}`);
    image[to] = x[from];
  }
  const result = op.allocate();
  const y: Elements = result.data;
  const strides = stridesOf(result.shape);
  forEachIndex(shape, (index, position) => {
    y[offsetOf(index, strides)] = image[position];
  });
  return result;
}

export const windowScatters: Definition[] = [
  {
    type: "Col2Im",
    axes: (op) => leadingAxes(op, 1),
    shapeInputs: ["image_shape", "block_shape"],
    infer: (op) => [foldedShape(op)],
    evaluate: (op) => [col2im(op)],
  },
  {
    type: "MaxUnpool",
    infer: (op) => [unpooledShape(op)],
    evaluate: (op) => [maxUnpool(op)],
    disputed: (op) => (op.has("output_shape") ? "values" : undefined),
  },
];
