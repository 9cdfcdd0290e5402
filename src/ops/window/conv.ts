/** Conv and ConvTranspose. */

import * as D from "../../dims/index.ts";
import type { Fact } from "../../graph/fact.ts";
import { range, type Shape, sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { type AxisMap, WHOLE } from "../axes.ts";
import { concrete, type EvalContext, known, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { doubles, multiplyPanel, PANEL } from "../product/multiply.ts";
import {
  hasSurplusEntries,
  imageShape,
  tapFinder,
  transposedWindowOf,
  type Window,
  windowAxes,
  windowOf,
} from "./geometry.ts";
import { convGradient, convTransposeGradient } from "./gradients.ts";
import { misjudgesTransposed } from "./onnx-sizes.ts";

/** The shapes of the input and the weight, of which either may settle the rank. */
function operandShapes(op: OpContext): (readonly D.Dim[])[] {
  const rank = op.fact(0).shape?.length ?? op.rank("W");
  return [imageShape(op, rank - 2), op.shape("W", rank)];
}

function kernelDims(op: OpContext): readonly D.Dim[] {
  const kernel = operandShapes(op)[1].slice(2);
  const stated = op.ints("kernel_shape", []);
  if (stated.length === 0) return kernel;
  const complaint = () => `kernel_shape is [${stated.join(", ")}], but the weight's kernel is ${D.formatShape(kernel)}`;
  if (stated.length !== kernel.length) op.fail(complaint());
  return stated.map((size, axis) => op.equal(size, kernel[axis], complaint));
}

/** The windows of Conv and its like, whose kernel is that of the weight. */
export const convWindowOf = (op: OpContext): Window => windowOf(op, concrete(kernelDims(op)));

export function convTransposeWindowOf(op: OpContext): Window {
  const kernel = concrete(kernelDims(op));
  const target = op.ints("output_shape", []);
  // Some exporters write the batch and the channels too.
  if (![0, kernel.length, kernel.length + 2].includes(target.length)) {
    op.fail(`output_shape must have ${kernel.length} entries, not ${target.length}`);
  }
  return transposedWindowOf(op, kernel, target.length > 0 ? target.slice(-kernel.length) : undefined);
}

/** Reads a count of groups, which must share these channels evenly. */
export function groupsOf(op: OpContext, name: string, channels: D.Dim): number {
  const groups = op.int(name);
  if (groups < 1) op.fail(`${name} must be 1 or more, not ${groups}`);
  op.equal(D.mod(channels, groups), 0, () => `${name} ${groups} does not divide ${D.format(channels)} channels`);
  return groups;
}

/** Some converters store the bias in the shape in which it broadcasts, such as [1, filters, 1, 1]. */
function biasLength(op: OpContext): D.Dim {
  const { shape } = op.fact("B");
  if (!shape || shape.length === 1) return op.shape("B", 1)[0];
  op.lapse(`the bias must have 1 axis, not ${shape.length}`);
  return D.product(shape);
}

function outputShape(op: OpContext, channels: D.Dim, filters: D.Dim, window: (op: OpContext) => Window): D.Dim[] {
  const [[batch, given]] = operandShapes(op);
  op.equal(given, channels, (has, wants) => `the input has ${has} channels, but the weight expects ${wants}`);
  const bias = op.has("B") ? biasLength(op) : filters;
  const complaint = (made: string, has: string) => `the bias has ${has} entries, but there are ${made} filters`;
  // onnxruntime's Conv ignores the entries beyond its filters.
  const isTooLong = op.applied.op.type === "Conv" && D.knownAtMost(D.add(filters, 1), bias);
  if (isTooLong) op.lapse(complaint(D.format(filters), D.format(bias)));
  const count = isTooLong ? filters : op.equal(filters, bias, complaint);
  const kernel = kernelDims(op);
  return [batch, count, ...(D.isStatic(kernel) ? window(op).output : kernel.map(() => D.fresh("unknown")))];
}

export function convShape(op: OpContext): D.Dim[] {
  const [, [filters, channels]] = operandShapes(op);
  return outputShape(op, D.mul(channels, groupsOf(op, "group", filters)), filters, convWindowOf);
}

function convTransposeShape(op: OpContext): D.Dim[] {
  const [, [channels, filters]] = operandShapes(op);
  return outputShape(op, channels, D.mul(filters, groupsOf(op, "group", channels)), convTransposeWindowOf);
}

export const convAxes = (op: OpContext): AxisMap => windowAxes(convWindowOf(op), WHOLE);

export const convFlops = (op: OpContext, [y]: readonly Fact[]): D.Dim =>
  D.product([2, ...known(y.shape), ...op.shape("W").slice(1)]);

/** A row-major output that holds the bias, to which the products are added. */
export function biased(op: EvalContext): Float64Array {
  const shape = op.outputShape();
  if (!op.has("B")) return new Float64Array(sizeOf(shape));
  const bias = doubles(op.tensor("B")).slice(0, shape[1]);
  const perChannel = new Tensor("float64", shape.slice(1).fill(1, 1), bias);
  return doubles(perChannel.broadcastTo(shape));
}

/** Visits the windows a panel at a time, with the taps of each. */
function forEachPanel(
  window: Window,
  counts: Shape,
  sizes: Shape,
  visit: (first: number, taps: readonly Int32Array[]) => void,
): void {
  const find = tapFinder(window, counts, sizes);
  const buffers = range(PANEL).map(() => new Int32Array(sizeOf(window.kernel)));
  for (let first = 0, total = sizeOf(counts); first < total; first += PANEL) {
    const taps = buffers.slice(0, total - first);
    for (const [lane, buffer] of taps.entries()) find(first + lane, buffer);
    visit(first, taps);
  }
}

/** Each group's weight is a matrix, which multiplies a column of taps for each window. */
export function convolve(op: EvalContext, image: Tensor, weight: Tensor): Float64Array {
  const [x, w, y] = [doubles(image), doubles(weight), biased(op)];
  const [sizes, counts] = [image.shape.slice(2), op.outputShape().slice(2)];
  const [plane, windows, groups] = [sizeOf(sizes), sizeOf(counts), op.int("group")];
  const [filters, channels, depth] = [weight.shape[0] / groups, weight.shape[1], sizeOf(weight.shape.slice(1))];
  const [panel, tile] = [new Float64Array(depth * PANEL), new Float64Array(filters * PANEL)];
  forEachPanel(convWindowOf(op), counts, sizes, (first, lanes) => {
    for (let block = 0; block < image.shape[0] * groups; block++) {
      for (let lane = 0; lane < lanes.length; lane++) {
        const taps = lanes[lane];
        for (let c = 0, from = block * channels * plane, to = lane; c < channels; c++, from += plane) {
          for (let t = 0; t < taps.length; t++, to += PANEL) panel[to] = taps[t] < 0 ? 0 : x[from + taps[t]];
        }
      }
      multiplyPanel(w, (block % groups) * filters * depth, filters, depth, panel, tile);
      for (let f = 0, to = block * filters * windows + first; f < filters; f++, to += windows) {
        for (let lane = 0; lane < lanes.length; lane++) y[to + lane] += tile[f * PANEL + lane];
      }
    }
  });
  return y;
}

/** The adjoint of `convolve`: the transposed weight makes a column of taps, which are added into the output. */
function convolveTransposed(op: EvalContext): Float64Array {
  const [image, weight, groups] = [op.tensor(0), op.tensor(1), op.int("group")];
  const [counts, sizes] = [image.shape.slice(2), op.outputShape().slice(2)];
  const [plane, windows] = [sizeOf(sizes), sizeOf(counts)];
  const [channels, filters, rows] = [weight.shape[0] / groups, weight.shape[1], sizeOf(weight.shape.slice(1))];
  const [x, y] = [doubles(image), biased(op)];
  const w = doubles(weight.reshape([groups, channels, rows]).transpose([0, 2, 1]));
  const [panel, tile] = [new Float64Array(channels * PANEL), new Float64Array(rows * PANEL)];
  forEachPanel(convTransposeWindowOf(op), counts, sizes, (first, lanes) => {
    for (let block = 0; block < image.shape[0] * groups; block++) {
      for (let c = 0, from = block * channels * windows + first; c < channels; c++, from += windows) {
        for (let lane = 0; lane < lanes.length; lane++) panel[c * PANEL + lane] = x[from + lane];
      }
      multiplyPanel(w, (block % groups) * rows * channels, rows, channels, panel, tile);
      for (let lane = 0; lane < lanes.length; lane++) {
        const taps = lanes[lane];
        for (let f = 0, to = block * filters * plane, from = lane; f < filters; f++, to += plane) {
          for (let t = 0; t < taps.length; t++, from += PANEL) if (taps[t] >= 0) y[to + taps[t]] += tile[from];
        }
      }
    }
  });
  return y;
}

export const convolutions: Definition[] = [
  {
    type: "Conv",
    misleadsInference: (op, output) => hasSurplusEntries(op, output.length - 2),
    sensitivity: "smooth",
    weightedSum: (op) => ({ terms: D.product(op.shape(1).slice(1)), weights: 1 }),
    axes: convAxes,
    infer: (op) => [convShape(op)],
    evaluate: (op) => [op.result(convolve(op, op.tensor(0), op.tensor(1)))],
    flops: convFlops,
    gradient: (op, g, flow) => convGradient(op, g, flow, convWindowOf(op)),
  },
  {
    type: "ConvTranspose",
    misleadsInference: (op, output) => hasSurplusEntries(op, output.length - 2) || misjudgesTransposed(op, output),
    sensitivity: "smooth",
    weightedSum: (op) => ({ terms: D.floorDiv(op.shape(1)[0], op.int("group")), weights: 1 }),
    axes: (op) => windowAxes(convTransposeWindowOf(op), WHOLE, true),
    infer: (op) => [convTransposeShape(op)],
    evaluate: (op) => [op.result(convolveTransposed(op))],
    flops: (op) => convFlops(op, [op.fact(0)]),
    gradient: (op, g, flow) => convTransposeGradient(op, g, flow, convTransposeWindowOf(op)),
  },
];
