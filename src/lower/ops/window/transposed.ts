/** ConvTranspose, where tap `t` of input `i` adds to output i * stride + t * dilation - padBefore. */
import * as D from "../../../dims/index.ts";
import { concrete } from "../../../ops/context.ts";
import { convTransposeWindowOf } from "../../../ops/window/conv.ts";
import type { Window } from "../../../ops/window/geometry.ts";
import { channelsLastOrder, type View } from "../../../plan/buffers.ts";
import type { Epilogue } from "../../../plan/kernel-calls.ts";
import type { ConvShape } from "../../../plan/margins.ts";
import * as F from "../../../tensor/formula.ts";
import { forEachIndex, range, sizeOf } from "../../../tensor/shape.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import { decline, type Lowering, type Lowerings, rearranged, requireType, type Site } from "../../lowering.ts";
import { reshaped } from "../../views.ts";
import { biasOf } from "./windows.ts";

interface Transposed extends Window {
  readonly padsBefore: readonly number[];
  readonly image: View;
  /** [C, O / groups, ...kernel] */
  readonly weights: View;
  readonly groups: number;
}

/** The most phases, since each is a kernel of its own. */
const MAX_PHASES = 64;

const finish = ({ plan }: Site, sums: View, output: View, { formula, inputs }: Epilogue) =>
  plan.add({ kind: "pointwise", formula, inputs: [...inputs, sums], output });

/** For windows that tile the output: one product computes every window, and the epilogue stores each in its place. */
function byTiles(site: Site, { image, weights, kernel }: Transposed, output: View, epilogue: Epilogue): void {
  const { plan } = site;
  const order = channelsLastOrder(image.shape.length);
  const [batch, channels, ...extents] = image.shape;
  const filters = weights.shape[1];
  const columns = D.mul(filters, sizeOf(kernel));
  const sums = plan.allocate("float32", [batch, ...extents, columns]);
  const b = reshaped(plan, D.permuteLayout(weights, order), [channels, columns]);
  const outer = sums.shape.slice(0, -2);
  plan.add({
    kind: "matmul",
    a: D.permuteLayout(image, order),
    b: D.broadcastLayout(b, [...outer, ...b.shape]),
    output: sums,
  });
  const windows = D.splitLayout(sums, [[batch], ...extents.map((extent) => [extent]), [...kernel, filters]]);
  const rank = kernel.length;
  const placed = D.permuteLayout(windows, [0, 2 * rank + 1, ...range(rank).flatMap((i) => [1 + i, 1 + rank + i])]);
  const split = (view: View) => D.splitLayout(view, [[batch], [filters], ...extents.map((n, i) => [n, kernel[i]])]);
  finish(site, placed, split(output), rearranged(epilogue, split));
}

/** The outputs that are equal modulo the strides all meet the same taps, so each such phase is a convolution. */
function byPhases(site: Site, layer: Transposed, output: View, epilogue: Epilogue): void {
  const { plan, constant } = site;
  const { kernel, strides, dilations, padsBefore, groups } = layer;
  const [channels, filters] = layer.weights.shape;
  const perGroup = D.floorDiv(channels, groups);
  const rank = kernel.length;
  const grouped = D.splitLayout(layer.weights, [[groups, perGroup], [filters], ...kernel.map((size) => [size])]);
  const swapped = D.permuteLayout(grouped, [0, 2, 1, ...range(rank).map((i) => 3 + i)]);
  const weights = reshaped(plan, swapped, [D.mul(filters, groups), perGroup, ...kernel]);
  let { image } = layer;
  if (image.strides[1] !== 1 && D.axisOrder(output).at(-1) === 1) {
    image = plan.allocate(image.dtype, image.shape, { order: channelsLastOrder(rank + 2) });
    plan.copy(layer.image, image);
  }
  forEachIndex(strides, (phase) => {
    const axes = range(rank).map((i) => {
      /** How far a tap's input lies beyond the output's place in its phase. */
      const shift = (tap: number) => (phase[i] + padsBefore[i] - tap * dilations[i]) / strides[i];
      const taps = range(kernel[i])
        .filter((tap) => Number.isInteger(shift(tap)))
        .reverse();
      const [first, second = first - strides[i]] = taps;
      return {
        first,
        count: taps.length,
        step: second - first,
        shift: shift(first),
        gap: shift(second) - shift(first),
      };
    });
    const inPhase = (whole: View) =>
      phase.reduce((view, start, i) => {
        const count = D.ceilDiv(D.sub(output.shape[2 + i], start), strides[i]);
        return D.sliceLayout(view, 2 + i, start, count, strides[i]);
      }, whole);
    const part = inPhase(output);
    const work = rearranged(epilogue, inPhase);
    if (part.shape.includes(0)) return;
    if (axes.some(({ count }) => count === 0)) {
      finish(site, D.broadcastLayout(constant(Tensor.scalar(0, "float32")), part.shape), part, work);
      return;
    }
    const skip = (view: View, { shift }: { shift: number }, i: number) =>
      shift > 0 ? D.sliceLayout(view, 2 + i, shift, D.max(D.sub(view.shape[2 + i], shift), 0)) : view;
    plan.add({
      kind: "conv",
      input: axes.reduce(skip, image),
      weights: axes.reduce(
        (view, { first, count, step }, i) => D.sliceLayout(view, 2 + i, first, count, step),
        weights,
      ),
      output: part,
      strides: strides.map(() => 1),
      dilations: axes.map(({ count, gap }) => (count > 1 ? gap : 1)),
      padsBefore: axes.map(({ shift }) => Math.max(-shift, 0)),
      groups,
      epilogue: work,
    });
  });
}

/** About the convolution that each phase is. */
function typicalPhase({ image, weights, kernel, strides, groups }: Transposed, shape: readonly D.Dim[]): ConvShape {
  const ones = strides.map(() => 1);
  const taps = kernel.map((size, i) => Math.ceil(size / strides[i]));
  return {
    input: image,
    weights: { shape: [D.mul(weights.shape[1], groups), D.floorDiv(weights.shape[0], groups), ...taps] },
    output: { shape: shape.map((extent, axis) => (axis < 2 ? extent : D.ceilDiv(extent, strides[axis - 2]))) },
    strides: ones,
    dilations: ones,
    padsBefore: ones,
    groups,
  };
}

const convTranspose: Lowering = (site) => {
  const { op, input } = site;
  requireType(op.dtype(0));
  const [channels, filters] = concrete(op.shape(1));
  const window = convTransposeWindowOf(op);
  const x = input(0);
  const groups = op.int("group");
  const rank = op.rank(0);
  const image = { ...x, shape: x.shape.with(1, channels) };
  const layer = { ...window, padsBefore: concrete(window.padsBefore), image, weights: input(1), groups };
  const tiles = (size: number, i: number) =>
    size === layer.strides[i] &&
    layer.dilations[i] === 1 &&
    layer.padsBefore[i] === 0 &&
    D.equals(layer.output[i], D.mul(x.shape[2 + i], size));
  const isTiled = groups === 1 && sizeOf(layer.kernel) > 1 && layer.kernel.every(tiles);
  if (channels * filters === 0) decline("its weights are empty");
  if (!isTiled && sizeOf(layer.strides) > MAX_PHASES) decline(`its strides multiply to more than ${MAX_PHASES}`);
  const bias = biasOf(site);
  return {
    uses: [isTiled ? "matmul" : "conv"],
    order: site.plan.capabilities.imageOrder(rank, isTiled ? undefined : typicalPhase(layer, site.outputShape())),
    tail: (sum, operand) => (bias ? F.add(sum, operand(bias)) : sum),
    emit: (output, epilogue) => (isTiled ? byTiles : byPhases)(site, layer, output, epilogue),
  };
};

export const TRANSPOSED: Lowerings = { ConvTranspose: convTranspose };
