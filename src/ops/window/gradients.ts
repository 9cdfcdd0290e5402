/** The gradients of convolutions and pools. They share two steps: reading every tap, and adding taps back. */
import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { range, sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { concrete, type OpContext } from "../context.ts";
import type { Backward, Flow, Gradients } from "../definition.ts";
import { castTo, positionsBelow } from "../elementwise/operands.ts";
import { poolWindowOf, type Window } from "./geometry.ts";

const spatialAxes = ({ kernel }: Window) => kernel.map((_, i) => i + 2);

/** How far the last window reaches beyond an image of these sizes. It is negative where entries go unread. */
const overhangs = ({ kernel, strides, dilations, padsBefore, output }: Window, sizes: D.Dims) =>
  output.map((count, i) => {
    const end = D.add(D.mul(D.sub(count, 1), strides[i]), (kernel[i] - 1) * dilations[i] + 1);
    return D.sub(end, D.add(padsBefore[i], sizes[i]));
  });

/** The image, padded and cropped to just what the windows cover. */
function covered(g: Backward, image: OutletId, window: Window, fill?: number): OutletId {
  const pads = [0, 0, ...window.padsBefore, 0, 0, ...overhangs(window, g.shape(image).slice(2))];
  return pads.every((pad) => pad === 0) ? image : g.op("Pad", [image, g.sizes(pads), fill]);
}

/** Every tap of every window, as [batch, channels, ...kernel, ...windows]. */
function unfolded(g: Backward, image: OutletId, window: Window, fill?: number): OutletId {
  const { kernel, strides, dilations, output } = window;
  const interleaved = kernel.reduceRight(
    (x, size, i) => {
      if (size === 1 && strides[i] === 1) return g.op("Unsqueeze", [x, [i + 2]]);
      const taps = Tensor.from(
        range(size).map((tap) => tap * dilations[i]),
        [size, 1],
        "int64",
      );
      const starts = g.op("Mul", [positionsBelow(g, output[i]), strides[i]]);
      return g.op("Gather", [x, g.op("Add", [starts, taps])], { axis: i + 2 });
    },
    covered(g, image, window, fill),
  );
  const perm = [0, 1, ...kernel.map((_, i) => 2 * i + 2), ...kernel.map((_, i) => 2 * i + 3)];
  return g.op("Transpose", [interleaved], { perm });
}

/** Adds each window's value, weighted, to its taps in an image of these sizes. */
function spread(
  g: Backward,
  values: OutletId,
  weight: OutletId,
  group: number,
  window: Window,
  sizes: D.Dims,
): OutletId {
  const { strides, dilations, padsBefore } = window;
  const transposed = (output_padding: number[], pads?: number[]) =>
    g.op("ConvTranspose", [values, weight], { group, strides, dilations, pads, output_padding });
  const after: D.Dims = overhangs(window, sizes);
  if (padsBefore.some((pad) => !D.knownAtMost(0, pad))) {
    // The first entries go unread, and get zeros.
    const pads = [0, 0, ...padsBefore, 0, 0, ...after].map(D.neg);
    return g.op("Pad", [transposed(strides.map(() => 0)), g.sizes(pads)]);
  }
  if (D.isStatic(padsBefore) && D.isStatic(after)) {
    const unread = after.map((pad) => Math.max(-pad, 0));
    return transposed(unread, [...padsBefore, ...after.map((pad) => Math.max(pad, 0))]);
  }
  // How many entries go unread depends on the size, but it is less than a stride.
  const ends = sizes.map((size, i) => D.add(size, padsBefore[i]));
  const whole = transposed(strides.map((stride, i) => stride - 1 - Math.min(D.bounds(window.padsAfter[i])[0], 0)));
  return g.op("Slice", [whole, g.sizes(padsBefore), g.sizes(ends), spatialAxes(window)]);
}

/**
 * With one channel and one filter to a group, each line of windows is a product of its values and its taps. The lines
 * are summed afterwards, as merging their axes would need a copy of the taps.
 */
function correlatedByChannel(g: Backward, values: OutletId, image: OutletId, window: Window): OutletId {
  const rank = window.kernel.length;
  const outer = range(rank - 1);
  const lines = [0, ...outer.map((i) => 2 + i)];
  // [batch, ...lines, channel, ...outer taps] is the batch of both operands.
  const taps = g.op("Transpose", [unfolded(g, image, window)], {
    perm: [0, ...outer.map((i) => 2 + rank + i), 1, ...outer.map((i) => 2 + i), 1 + 2 * rank, 1 + rank],
  });
  const byLine = g.op("Transpose", [values], { perm: [...lines, 1, 1 + rank] });
  const rows = g.op("Unsqueeze", [byLine, range(rank).map((i) => rank + 1 + i)]);
  return g.op("ReduceSum", [g.op("MatMul", [rows, taps]), range(rank)], { keepdims: 0 });
}

/**
 * As `correlatedByChannel`, for one group. It suits a network's first layer, whose taps would be slow to copy, as they
 * lie in runs of a few colours. The sums of the lines take less memory than that copy if there are few filters.
 */
function correlatedByLine(g: Backward, values: OutletId, image: OutletId, window: Window): OutletId {
  const rank = window.kernel.length;
  const outer = range(rank - 1);
  // [batch, ...lines, channel, ...outer taps] is the batch of both operands.
  const taps = g.op("Transpose", [unfolded(g, image, window)], {
    perm: [0, ...outer.map((i) => 2 + rank + i), ...range(rank + 1).map((i) => 1 + i), 1 + 2 * rank],
  });
  const byLine = g.op("Transpose", [values], { perm: [0, ...spatialAxes(window), 1] });
  const columns = g.op("Unsqueeze", [byLine, range(rank).map((i) => rank + i)]);
  const sums = g.op("ReduceSum", [g.op("MatMul", [taps, columns]), range(rank)], { keepdims: 0 });
  return g.op("Transpose", [sums], { perm: [rank + 1, ...range(rank + 1)] });
}

/** An image with no more channels than these holds colours, and not features. */
const MAX_COLOURS = 4;

/** For each group, the product of the windows' values and their taps, over all samples and windows. */
function correlated(g: Backward, values: OutletId, image: OutletId, group: number, window: Window): OutletId {
  const [batch, filters] = g.shape(values);
  const channels = g.shape(image)[1];
  const isDepthwise = filters === group && channels === group;
  if (isDepthwise) return correlatedByChannel(g, values, image, window);
  const readsColours = group === 1 && D.knownAtMost(channels, MAX_COLOURS) && sizeOf(window.kernel) > 1;
  const hasLongLines = D.knownAtMost(D.mul(2, filters), window.output[window.output.length - 1]);
  if (readsColours && hasLongLines) return correlatedByLine(g, values, image, window);
  const windows = D.product(window.output);
  const byGroup = (x: OutletId, rows: D.Dim) => {
    const perGroup = D.floorDiv(rows, group);
    const moved = g.op("Transpose", [g.reshape(x, [batch, group, perGroup, windows])], { perm: [1, 2, 0, 3] });
    return g.reshape(moved, [group, perGroup, D.mul(batch, windows)]);
  };
  const taps = byGroup(unfolded(g, image, window), D.mul(channels, sizeOf(window.kernel)));
  return g.op("MatMul", [byGroup(values, filters), g.op("Transpose", [taps], { perm: [0, 2, 1] })]);
}

/** Each line is summed first, so that the image is read once, in order, whichever of its axes is contiguous. */
function perChannel(g: Backward, dy: OutletId, window: Window): OutletId {
  const axes = spatialAxes(window);
  return g.op("ReduceSum", [g.op("ReduceSum", [dy, axes.slice(-1)]), [0, ...axes]], { keepdims: 0 });
}

/** The bias may be stored in any shape, and have entries that no filter reads. */
function biasGradient(op: OpContext, g: Backward, dy: OutletId, window: Window): OutletId {
  const sums = perChannel(g, dy, window);
  const shape = op.shape("B");
  const unread = D.sub(D.product(shape), g.shape(sums)[0]);
  const entries = D.knownAtMost(1, unread) ? g.op("Pad", [sums, g.sizes([0, unread])]) : sums;
  return shape.length === 1 ? entries : g.reshape(entries, shape);
}

export function convGradient(op: OpContext, g: Backward, { inputs: [x, w], dy }: Flow, window: Window): Gradients {
  const group = op.int("group");
  return [
    () => spread(g, dy, w, group, window, op.shape(0).slice(2)),
    () => correlated(g, dy, x, group, window),
    () => biasGradient(op, g, dy, window),
  ];
}

/** ConvTranspose is the adjoint of a Conv that has a window for each position of its input. */
export function convTransposeGradient(op: OpContext, g: Backward, flow: Flow, transposed: Window): Gradients {
  const {
    inputs: [x, w],
    dy,
  } = flow;
  const window = { ...transposed, output: op.shape(0).slice(2) };
  const group = op.int("group");
  return [
    () => g.op("Conv", [covered(g, dy, window), w], { group, strides: window.strides, dilations: window.dilations }),
    () => correlated(g, x, dy, group, window),
    () => biasGradient(op, g, dy, window),
  ];
}

const ones = (op: OpContext, g: Backward, shape: D.Dims) =>
  g.op("Expand", [Tensor.scalar(1, op.dtype(0)), g.sizes(shape)]);

/** Adds each window's value to all its taps. */
function spreadEvenly(op: OpContext, g: Backward, values: OutletId): OutletId {
  const window = poolWindowOf(op);
  const [channels] = concrete([op.shape(0)[1]]);
  return spread(g, values, ones(op, g, [channels, 1, ...window.kernel]), channels, window, op.shape(0).slice(2));
}

/** The pool of a plane of ones is the number of taps inside the image, over the divisor. */
export function averagePoolGradient(op: OpContext, g: Backward, { dy }: Flow): Gradients {
  const window = poolWindowOf(op);
  const { kernel, strides, dilations } = window;
  const plane = ones(op, g, [1, 1, ...op.shape(0).slice(2)]);
  const inside = g.op("Conv", [covered(g, plane, window), ones(op, g, [1, 1, ...kernel])], { strides, dilations });
  const shares = g.op("Div", [g.again([plane]), g.op("Max", [inside, 1])]);
  return [() => spreadEvenly(op, g, g.op("Mul", [dy, g.reshape(shares, [1, 1, ...window.output])]))];
}

/** ∂y/∂x = sign(x) · (|x| / y)^(p - 1) */
export function lpPoolGradient(op: OpContext, g: Backward, { inputs: [x], outputs: [y], dy }: Flow): Gradients {
  const power = (base: OutletId) =>
    g.op("Pow", [g.op("Where", [g.op("Equal", [base, 0]), 1, base]), Tensor.scalar(op.float("p") - 1, op.dtype(0))]);
  const slope = g.op("Mul", [g.op("Sign", [x]), power(g.op("Abs", [x]))]);
  return [() => g.op("Mul", [slope, spreadEvenly(op, g, g.op("Div", [dy, power(y)]))])];
}

/** Ties share the gradient equally. Each tap is a channel, which a kernel with a single 1 puts back in its place. */
export function maxPoolGradient(op: OpContext, g: Backward, { inputs: [x], outputs: [y], dy }: Flow): Gradients {
  const window = poolWindowOf(op);
  const [batch, depth, ...sizes] = op.shape(0);
  const [channels] = concrete([depth]);
  const count = sizeOf(window.kernel);
  const taps = g.reshape(unfolded(g, x, window, -Infinity), [batch, channels, count, ...window.output]);
  const wins = castTo(g, g.op("Equal", [taps, g.op("Unsqueeze", [y, [2]])]), op.dtype(0));
  const share = g.op("Div", [g.op("Unsqueeze", [dy, [2]]), g.op("ReduceSum", [wins, [2]])]);
  const values = g.reshape(g.op("Mul", [wins, share]), [batch, channels * count, ...window.output]);
  const picks = range(count * count).map((at) => Number(at % (count + 1) === 0));
  const eye = Tensor.from(picks, [count, 1, ...window.kernel], op.dtype(0));
  const weight = g.op("Tile", [eye, [channels, 1, ...sizes.map(() => 1)]]);
  return [() => spread(g, values, weight, channels, window, sizes)];
}
