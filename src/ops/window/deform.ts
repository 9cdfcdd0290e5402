/** DeformConv: a convolution whose taps are moved by offsets and scaled by a mask. */

import * as D from "../../dims/index.ts";
import { forEachIndex, sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { batchAxes } from "../axes.ts";
import { concrete, type EvalContext, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { multiplyDoubles } from "../product/multiply.ts";
import { Stencil } from "../resample/stencil.ts";
import { biased, convFlops, convShape, convWindowOf, groupsOf } from "./conv.ts";

function deformedShape(op: OpContext): D.Dim[] {
  const shape = convShape(op);
  const [batch, , ...sizes] = shape;
  const groups = groupsOf(op, "offset_group", op.shape(0, shape.length)[1]);
  const taps = D.product([groups, ...op.shape("W", shape.length).slice(2)]);
  op.shaped("offset", [batch, D.mul(taps, sizes.length), ...sizes]);
  if (op.has("mask")) op.shaped("mask", [batch, taps, ...sizes]);
  return shape;
}

/** The value at each moved tap, as [batch, channels, taps, windows]. */
function sampleTaps(op: EvalContext): Float64Array {
  const { kernel, strides, dilations, padsBefore, output } = convWindowOf(op);
  const [image, offsets] = [op.tensor(0), op.tensor("offset").numbers()];
  const mask = op.has("mask") ? op.tensor("mask").numbers() : undefined;
  const [batch, channels, ...sizes] = image.shape;
  const [x, before, counts, groups] = [image.numbers(), concrete(padsBefore), concrete(output), op.int("offset_group")];
  const [plane, taps, windows, shared] = [sizeOf(sizes), sizeOf(kernel), sizeOf(counts), channels / groups];
  const columns = new Float64Array(batch * channels * taps * windows);
  const [stencil, point] = [new Stencil(sizes), new Float64Array(sizes.length)];
  forEachIndex([batch * groups, ...kernel], ([block, ...tap], row) =>
    forEachIndex(counts, (index, window) => {
      for (let axis = 0; axis < sizes.length; axis++) {
        const moved = offsets[(row * sizes.length + axis) * windows + window];
        point[axis] = index[axis] * strides[axis] + tap[axis] * dilations[axis] - before[axis] + moved;
      }
      stencil.moveTo(point);
      const factor = mask ? mask[row * windows + window] : 1;
      for (let c = block * shared; c < (block + 1) * shared; c++) {
        columns[(c * taps + (row % taps)) * windows + window] = factor * stencil.read(x, c * plane);
      }
    }),
  );
  return columns;
}

function deformConv(op: EvalContext): Tensor {
  const [weight, groups, [batch, filters, ...counts]] = [op.tensor("W"), op.int("group"), op.outputShape()];
  const depth = sizeOf(weight.shape.slice(1));
  const columns = new Tensor("float64", [batch, groups, depth, sizeOf(counts)], sampleTaps(op));
  const sums = multiplyDoubles(weight.reshape([groups, filters / groups, depth]), columns, [batch, groups]);
  return op.result(biased(op).map((bias, i) => bias + sums[i]));
}

export const deformations: Definition[] = [
  {
    type: "DeformConv",
    axes: (op) => batchAxes(op, { X: 0, offset: 0, mask: 0 }),
    infer: (op) => [deformedShape(op)],
    evaluate: (op) => [deformConv(op)],
    flops: convFlops,
  },
];
