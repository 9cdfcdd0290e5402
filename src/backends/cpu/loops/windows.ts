/** A window that slides over a channels-last image, for a vector of channels and several output pixels at a time. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { ByteGrid, Sliding } from "../../../plan/kernel-calls.ts";
import type { LoopAxis } from "../../../plan/loop-axes.ts";
import { type DType, isFloat } from "../../../tensor/dtype.ts";
import { range, sizeOf } from "../../../tensor/shape.ts";
import { widthOf } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { routine } from "../ir/routine.ts";
import { apply, type IrValue, lift, shuffle } from "../ir/value.ts";
import type { LaunchSize } from "../schedule.ts";
import { advance, blockOf, estimate, evenPart, itemsPerTask, unravel } from "./axes.ts";
import { forEachVector, type Lanes, type Stream, streamsAlong } from "./lanes.ts";
import { floats } from "./math.ts";
import { IndexTable, Pointer } from "./pointer.ts";

/** Where a window lies along one axis: its first tap's place, and the taps in [from, to) that are inside the input. */
export interface WindowSpan {
  readonly origin: IrValue;
  readonly from: IrValue;
  readonly to: IrValue;
}

/**
 * How the taps that fall inside the input are combined. A weighted output channel sums over a `group` of neighbouring
 * input channels, and `group` divides the lane count. Weights lie as [group, ...window, C], and may be padded after C.
 * An input of bytes is converted to floats as it is loaded, less its `zero` point, or as its `grid` says.
 */
export type WindowFold =
  | { readonly kind: "sum" | "max"; readonly grid?: ByteGrid }
  | { readonly kind: "weighted"; readonly weights: View; readonly group: number; readonly zero?: View };

/** Stores one vector of folded channels. `streams` are the output and the views that go with it. */
export type Finish = (streams: readonly Stream[], lanes: Lanes, total: IrValue) => void;

const MAX_PIXELS = 8;
const MAX_HELD_TAPS = 7;
/** Vector registers for a step's totals and weights. */
const REGISTERS = 14;
const MAX_BLOCK_CHANNELS = 256;

/** How many places, `step` apart from `origin`, lie before `limit`. */
const placesBefore = (limit: IrValue, origin: IrValue, step: number, most: number): IrValue =>
  limit
    .sub(origin)
    .max(0)
    .add(step - 1)
    .div(step)
    .min(most);

/** How many taps from `origin` lie before `limit`. */
export const tapsBefore = (limit: IrValue, origin: IrValue, { window, dilations }: Sliding, axis: number): IrValue =>
  placesBefore(limit, origin, dilations[axis], window[axis]);

/** Output pixel p takes input column p * `shift` + t for its tap t, so each column is loaded once for all of them. */
interface WindowStep {
  readonly kind: WindowFold["kind"];
  readonly pixels: number;
  readonly taps: number;
  readonly shift: number;
  readonly group: number;
  readonly input: DType;
  readonly hasZero: boolean;
  readonly hasScale: boolean;
}

const columnsOf = ({ pixels, taps, shift }: WindowStep) => (pixels - 1) * shift + taps;

/**
 * Folds the windows of a step into `totals`, as [pixel, channel]. The table `lines` has two entries for each line of the
 * window: its offsets in the input and in the weights. A line is cut into `pieces` of `taps`, and `masks` has two entries
 * for each: a bit for each column that is inside the input, and the offset of the first. Offsets and strides are in bytes.
 */
const foldStep = routine(
  [
    "input",
    "columnStride",
    "weights",
    "tapStride",
    "memberStride",
    "lines",
    "lineCount",
    "masks",
    "pieces",
    "channels",
    "totals",
    "zero",
    "scaleBits",
  ],
  (k, given, step: WindowStep) => {
    const { kind, pixels, taps, shift, group } = step;
    const vectorAt = (address: IrValue) => new Pointer("float32", address).load("vf32");
    const zero = step.hasZero ? k.let(given.zero.convert("f32").splat()) : undefined;
    const scale = step.hasScale ? k.let(given.scaleBits.convert("i32").splat().bitcast("vf32")) : undefined;
    const inputAt = (address: IrValue) => {
      if (step.input === "float32") return vectorAt(address);
      const x = new Pointer(step.input, address).load("vi32").convert("vf32");
      const centred = zero ? x.sub(zero) : x;
      return scale ? centred.mul(scale) : centred;
    };
    const lines = new IndexTable(given.lines);
    const masks = new IndexTable(given.masks);
    k.for(0, given.channels, k.target.lanes, (channel) => {
      const totals = range(pixels).map(() => k.variable(floats(kind === "max" ? -Infinity : 0)));
      k.for(0, given.pieces, 1, (piece) => {
        const mask = k.let(masks.get(piece.mul(2)));
        const input = k.let(given.input.add(channel.mul(widthOf(step.input))).add(masks.get(piece.mul(2).add(1))));
        const filter = k.let(given.weights.add(channel.mul(4)).add(piece.mul(taps).mul(given.tapStride)));
        /** Shuffles a vector so that every lane holds this member of its own group of input channels. */
        function foldLine(line: IrValue, member: number): void {
          const picks = range(k.target.lanes).map((lane) => lane - (lane % group) + member);
          const at = k.variable(filter.add(given.memberStride.mul(member)).add(lines.get(line.add(1))));
          const weights = range(kind === "weighted" ? taps : 0).map(() => {
            const weight = k.let(vectorAt(at));
            k.set(at, at.add(given.tapStride));
            return weight;
          });
          const folded = (total: IrValue, x: IrValue, tap: number) =>
            kind === "weighted" ? x.fma(weights[tap], total) : kind === "max" ? total.max(x) : total.add(x);
          k.set(at, input.add(lines.get(line)));
          for (const column of range(columnsOf(step))) {
            k.if(mask.and(1 << column).ne(0), () => {
              const loaded = k.let(inputAt(at));
              const x = group === 1 ? loaded : k.let(shuffle(loaded, loaded, picks));
              for (const [pixel, total] of totals.entries()) {
                const tap = column - pixel * shift;
                if (tap >= 0 && tap < taps) k.set(total, folded(total, x, tap));
              }
              k.set(at, at.add(given.columnStride));
            });
          }
        }
        for (const member of range(group)) k.for(0, given.lineCount.mul(2), 2, (line) => foldLine(line, member));
      });
      const first = new Pointer("float32", given.totals.add(channel.mul(4))).pin(k);
      for (const [pixel, total] of totals.entries()) first.plus(pixel * MAX_BLOCK_CHANNELS).store(k, total);
    });
  },
);

/**
 * Chooses how many pixels and taps one step handles. It takes several taps only where neighbouring pixels read the same
 * columns.
 */
function stepFor(
  fold: WindowFold,
  input: DType,
  window: number,
  stride: number,
  dilation: number,
  extent: D.Dim,
): WindowStep {
  const divisor = range(MAX_HELD_TAPS + 1).findLast((taps) => window % taps === 0) ?? 1;
  const taps = dilation === 1 && stride <= Math.min(divisor, 2) ? divisor : 1;
  const most = Math.min(MAX_PIXELS, REGISTERS - taps);
  const pixels = typeof extent === "number" ? evenPart(estimate(extent), most) : most;
  const group = fold.kind === "weighted" ? fold.group : 1;
  const hasScale = fold.kind !== "weighted" && fold.grid !== undefined;
  const hasZero = hasScale || (fold.kind === "weighted" && fold.zero !== undefined);
  return { kind: fold.kind, pixels, taps, shift: taps > 1 ? stride : 1, group, input, hasZero, hasScale };
}

/**
 * `input` has contiguous channels. `results` are the output and views of its shape. `atPixel` runs once for each output
 * position, and what it returns for each vector of channels there.
 */
export function slideWindow(
  k: KernelBuilder,
  input: View,
  results: readonly View[],
  sliding: Sliding,
  fold: WindowFold,
  atPixel: (spans: () => WindowSpan[]) => Finish,
): LaunchSize {
  const { window, strides, dilations, padsBefore } = sliding;
  const [batch, channels, ...extents] = results[0].shape;
  const last = extents.length - 1;
  const axisOf = (axis: number): LoopAxis => ({
    extent: results[0].shape[axis],
    strides: results.map((view) => view.strides[axis]),
  });
  const stored = isFloat(input.dtype) ? "float32" : input.dtype;
  const inputStep = (axis: number) => k.size(input.strides[axis + 2]).mul(widthOf(stored));
  const inputSize = (axis: number) => k.size(input.shape[axis + 2]);
  const originOf = (position: IrValue, axis: number) =>
    k.let(position.mul(strides[axis]).sub(k.size(padsBefore[axis])));
  function spanOf(position: IrValue, axis: number): WindowSpan {
    const origin = originOf(position, axis);
    const from = padsBefore[axis] === 0 ? lift(0) : k.let(tapsBefore(lift(0), origin, sliding, axis));
    return { origin, from, to: k.let(tapsBefore(inputSize(axis), origin, sliding, axis)) };
  }

  const step = stepFor(fold, stored, window[last], strides[last], dilations[last], extents[last]);
  const pieces = window[last] / step.taps;
  const spacing = strides[last] / step.shift;
  const { lanes } = k.target;
  const depth = lanes * evenPart(Math.ceil(estimate(channels) / lanes), MAX_BLOCK_CHANNELS / lanes);
  const width = step.pixels * itemsPerTask(step.pixels * depth);
  const grid = [batch, ...extents.with(last, D.ceilDiv(extents[last], width)), D.ceilDiv(channels, depth)];
  const totalsBytes = 4 * step.pixels * MAX_BLOCK_CHANNELS;
  const totals = new Pointer("float32", k.scratch);
  const [masks, lines] = [0, 2 * pieces].map(
    (first) => new IndexTable(k.scratch.add(totalsBytes + IndexTable.bytes(first))),
  );

  const [image, ...index] = unravel(k, k.task, grid);
  const [start, count] = blockOf(k, extents[last], width, index[last]);
  const [firstChannel, channelCount] = blockOf(k, channels, depth, index[last + 1]);
  const source = Pointer.to(k, "read", input)
    .plus(image.mul(k.size(input.strides[0])).add(firstChannel))
    .pin(k);
  const packed = fold.kind === "weighted" ? fold.weights : undefined;
  const weights = packed ? Pointer.to(k, "read", packed).plus(firstChannel).address : 0;
  const { zero: fixedZero = 0, scale = 0 } = (fold.kind !== "weighted" && fold.grid) || {};
  const [scaleBits] = new Int32Array(Float32Array.of(scale).buffer);
  const zero =
    fold.kind === "weighted" && fold.zero
      ? k.let(Pointer.to(k, "read", fold.zero).load("i32").convert("index"))
      : fixedZero;
  const tapStride = k.size(packed?.strides.at(-1) ?? 0).mul(4);
  const origins = results.map((view, i) => Pointer.to(k, i === 0 ? "write" : "read", view));
  const corners = advance(k, advance(k, origins, axisOf(0), image), axisOf(1), firstChannel);
  const resultRows = range(last).reduce((at, axis) => advance(k, at, axisOf(axis + 2), index[axis]), corners);

  const outerSpans = index.slice(0, last).map(spanOf);
  const lineCount = k.variable(lift(0));
  function listLines(axis: number, offset: IrValue, line: IrValue): void {
    if (axis < last) {
      const { origin, from, to } = outerSpans[axis];
      const moved = (t: IrValue) => offset.add(origin.add(t.mul(dilations[axis])).mul(inputStep(axis)));
      k.for(from, to, 1, (t) => listLines(axis + 1, moved(t), line.mul(window[axis]).add(t)));
      return;
    }
    lines.set(k, lineCount.mul(2), offset);
    lines.set(k, lineCount.mul(2).add(1), line.mul(window[last]).mul(tapStride));
    k.set(lineCount, lineCount.add(1));
  }
  listLines(0, lift(0), lift(0));

  const end = k.let(start.add(count));
  k.for(start, end, step.pixels, (first) => {
    const origin = originOf(first, last);
    k.for(0, pieces, 1, (piece) => {
      const left = origin.add(piece.mul(step.taps * dilations[last]));
      const [from, to] = [lift(0), inputSize(last)].map((limit) =>
        k.let(placesBefore(limit, left, spacing, columnsOf(step))),
      );
      masks.set(k, piece.mul(2), apply("shl", lift(1), to).sub(apply("shl", lift(1), from)));
      masks.set(k, piece.mul(2).add(1), left.add(from.mul(spacing)).mul(inputStep(last)));
    });
    const tables = { lines: lines.address, lineCount, masks: masks.address, pieces };
    const columns = { input: source.address, columnStride: inputStep(last).mul(spacing) };
    const filter = { weights, tapStride, memberStride: tapStride.mul(sizeOf(window)) };
    foldStep(
      k,
      { ...tables, ...columns, ...filter, channels: channelCount, totals: totals.address, zero, scaleBits },
      step,
    );

    k.for(first, end.min(first.add(step.pixels)), 1, (x) => {
      const streams = streamsAlong(k, advance(k, resultRows, axisOf(last + 2), x), axisOf(1));
      const own = totals.plus(x.sub(first).mul(MAX_BLOCK_CHANNELS)).pin(k);
      const finish = atPixel(() => [...outerSpans, spanOf(x, last)]);
      forEachVector(k, channels, channelCount, (part) => finish(streams, part, own.plus(part.start).load("vf32")));
    });
  });
  return {
    tasks: D.product(grid),
    scratchBytes: totalsBytes + IndexTable.bytes(2 * pieces + 2 * sizeOf(window.slice(0, last))),
    flops: D.mul(fold.kind === "weighted" ? 2 * fold.group : 1, sizeOf(window), D.product(results[0].shape)),
  };
}
