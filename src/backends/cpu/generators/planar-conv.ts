/**
 * A convolution with so few outputs that a product would leave most lanes empty, as in a vocoder's last stages or a
 * segmentation head. Here lanes follow the last spatial axis. A task takes a stretch of one output row. It copies the
 * input lines that the stretch reads to scratch memory, with their padding, so that each tap is a plain vector load.
 */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { ConvSpec, Epilogue } from "../../../plan/kernel-calls.ts";
import type { ConvShape } from "../../../plan/margins.ts";
import { range, sizeOf } from "../../../tensor/shape.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import type { Target } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { routine } from "../ir/routine.ts";
import { constant, type IrValue, lift } from "../ir/value.ts";
import { blockOf, estimate, unravel } from "../loops/axes.ts";
import { emitFormula } from "../loops/formula.ts";
import { asVector, forEachVector, read } from "../loops/lanes.ts";
import { floats } from "../loops/math.ts";
import { Pointer } from "../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { copy, widened } from "./pointwise.ts";

/** The floats that a task's lines should fit in, so that they stay in L1, and the most that they may take. */
const [PREFERRED_FLOATS, MAX_FLOATS] = [6144, 2 ** 17];
const MAX_STRETCH = 1024;

/** How a task's input lies in scratch memory: a line for each channel, row of the window, and phase. */
interface Lines {
  /** With a stride, the inputs that are equal modulo it form a line of their own. These are the remainders that taps read. */
  readonly phases: readonly number[];
  readonly count: number;
  /** The outputs of a task, and the floats from one line to the next. */
  readonly stretch: number;
  readonly pitch: number;
  /** The floats that a line holds beyond one for each output. */
  readonly reach: number;
  /** The vectors of outputs that are summed at once. */
  readonly vectors: number;
}

function linesOf({ lanes, accumulators }: Target, { weights, output, strides, dilations }: ConvShape): Lines {
  const [outputs, channels, ...window] = weights.shape as number[];
  const last = window.length - 1;
  const phases = [...new Set(range(window[last]).map((tap) => (tap * dilations[last]) % strides[last]))];
  const count = channels * sizeOf(window.slice(0, last)) * phases.length;
  const reach = Math.floor(((window[last] - 1) * dilations[last]) / strides[last]);
  const width = output.shape[last + 2];
  const rowVectors = typeof width === "number" ? Math.max(Math.ceil(width / lanes), 1) : MAX_STRETCH / lanes;
  const vectors = Math.min(outputs > 4 ? 2 : 4, Math.floor(accumulators / outputs), rowVectors);
  const step = vectors * lanes;
  const fitting = Math.min(PREFERRED_FLOATS / count - reach, MAX_STRETCH);
  const stretch = step * Math.min(Math.max(Math.floor(fitting / step), 1), Math.ceil(rowVectors / vectors));
  // A line is written by whole vectors, the last of which may pass its end.
  return { phases, count, stretch, pitch: stretch + lanes * (Math.ceil(reach / lanes) + 1), reach, vectors };
}

/** Compares rough counts of cycles for each pixel. An input whose strides are not known is taken to be channels-last. */
export function suitsPlanes(target: Target, conv: ConvShape): boolean {
  const { lanes } = target;
  const [outputs, channels, ...window] = conv.weights.shape as number[];
  if (conv.groups !== 1 || window.length === 0 || outputs * channels === 0 || 2 * outputs > lanes) return false;
  const { count, pitch, vectors } = linesOf(target, conv);
  const depth = channels * sizeOf(window);
  const width = estimate(conv.output.shape[window.length + 1]);
  const vectorsPerPixel = (vectors * Math.ceil(width / (vectors * lanes))) / width;
  const epilogue = 16;
  const work = vectorsPerPixel * ((depth * Math.max(outputs, 2)) / 2 + 2 * count + epilogue * outputs);
  const copying = (20 * count) / width + (conv.input.strides?.at(-1) === 1 ? 0 : channels / 2 + outputs);
  return count * pitch <= MAX_FLOATS && work + copying < 0.8 * (depth + epilogue);
}

/** Fills a line of `length` floats. Those from `low` up to `high` come from the input, where `from` is that of `low`. */
const copyLine = routine(["from", "to", "low", "high", "length"], (k, { low, high, length, ...at }, stride: number) => {
  const { lanes } = k.target;
  const line = new Pointer("float32", at.to);
  const source = { first: new Pointer("float32", at.from), stride: lift(stride) };
  const clear = (from: IrValue, to: IrValue) => k.for(from, to, lanes, (i) => line.plus(i).store(k, floats(0)));
  clear(lift(0), low);
  const count = k.let(high.sub(low));
  const whole = stride === 1 ? count : k.let(count.and(-lanes));
  k.for(0, whole, lanes, (start) => line.plus(low.add(start)).store(k, asVector(read(k, source, { start }))));
  if (stride !== 1)
    k.for(whole, count, 1, (i) => line.plus(low.add(i)).store(k, source.first.plus(i.mul(stride)).load("f32")));
  clear(high, length);
});

/** sums[output, x] = Σ weights[tap, output] * lines[offsets[tap] + x], for whole steps of x that cover `count`. */
const sumTaps = routine(
  ["lines", "offsets", "weights", "taps", "count", "sums", "pitch"],
  (k, at, { outputs, vectors }: { outputs: number; vectors: number }) => {
    const { lanes } = k.target;
    const [lines, weights, sums] = [at.lines, at.weights, at.sums].map((address) => new Pointer("float32", address));
    k.for(0, at.count, vectors * lanes, (x) => {
      const totals = range(outputs).map(() => range(vectors).map(() => k.variable(floats(0))));
      const first = lines.plus(x).pin(k);
      k.for(0, at.taps, 1, (tap) => {
        const from = first.plus(new Pointer("int32", at.offsets).plus(tap).load("i32").convert("index")).pin(k);
        const inputs = range(vectors).map((v) => k.let(from.plus(v * lanes).load("vf32")));
        const factors = weights.plus(tap.mul(outputs)).pin(k);
        for (const [output, row] of totals.entries()) {
          const factor = k.let(factors.plus(output).load("f32").splat());
          for (const [v, total] of row.entries()) k.set(total, factor.fma(inputs[v], total));
        }
      });
      for (const [output, row] of totals.entries()) {
        const to = sums.plus(at.pitch.mul(output).add(x)).pin(k);
        for (const [v, total] of row.entries()) to.plus(v * lanes).store(k, total);
      }
    });
  },
);

/** The input's last axis is contiguous. The weights lie as [channel, ...window, output], and `offsets` has each tap's. */
type PlanarConv = Omit<ConvSpec, "room"> & { readonly epilogue: Epilogue; readonly offsets: View };

/** Copies the lines for the outputs from `start` on of one row, whose index has its image first. */
function copyLines(
  k: KernelBuilder,
  spec: PlanarConv,
  [image, ...row]: readonly IrValue[],
  start: IrValue,
  length: IrValue,
): void {
  const { input, strides, dilations, padsBefore } = spec;
  const { phases, pitch } = linesOf(k.target, spec);
  const [, channels, ...window] = spec.weights.shape as number[];
  const stride = strides[row.length];
  const width = k.size(input.shape[row.length + 2]);
  const spans = phases.map((phase) => {
    const first = k.let(start.mul(stride).add(phase).sub(k.size(padsBefore[row.length])));
    const before = (x: IrValue) =>
      k.let(
        x
          .sub(first)
          .max(0)
          .add(stride - 1)
          .div(stride)
          .min(length),
      );
    const low = before(lift(0));
    return { low, high: before(width), offset: k.let(first.add(low.mul(stride))) };
  });
  const line = k.variable(k.scratch);
  function visit(at: Pointer, axis: number, isInside: IrValue): void {
    if (axis === row.length) {
      for (const { low, high, offset } of spans) {
        copyLine(k, { from: at.plus(offset).address, to: line, low, high: isInside.select(high, low), length }, stride);
        k.set(line, line.add(4 * pitch));
      }
      return;
    }
    k.for(0, window[axis], 1, (tap) => {
      const y = k.let(row[axis].mul(strides[axis]).add(tap.mul(dilations[axis])).sub(k.size(padsBefore[axis])));
      const exists = lift(0)
        .le(y)
        .and(y.lt(k.size(input.shape[axis + 2])));
      visit(at.plus(y.mul(k.size(input.strides[axis + 2]))).pin(k), axis + 1, k.let(isInside.and(exists)));
    });
  }
  const first = Pointer.to(k, "read", input).plus(image.mul(k.size(input.strides[0])));
  k.for(0, channels, 1, (channel) =>
    visit(first.plus(channel.mul(k.size(input.strides[1]))).pin(k), 0, constant(1, "bool")),
  );
}

function emitPlanarConv(k: KernelBuilder, spec: PlanarConv): LaunchSize {
  const { weights, offsets, output, epilogue } = spec;
  const { count: lineCount, stretch, pitch, reach, vectors } = linesOf(k.target, spec);
  const outputs = weights.shape[0] as number;
  const last = output.shape.length - 1;
  const rowAxes = range(last).toSpliced(1, 1);
  const width = output.shape[last];
  const grid = [...rowAxes.map((axis) => output.shape[axis]), D.ceilDiv(width, stretch)];
  const index = unravel(k, k.task, grid);
  const [start, count] = blockOf(k, width, stretch, index[rowAxes.length]);
  const step = vectors * k.target.lanes;
  copyLines(
    k,
    spec,
    index.slice(0, -1),
    start,
    k.let(
      count
        .add(step - 1)
        .div(step)
        .mul(step)
        .add(reach),
    ),
  );

  const sums = new Pointer("float32", k.scratch).plus(lineCount * pitch);
  const [table, factors] = [offsets, weights].map((view) => Pointer.to(k, "read", view).address);
  const taps = offsets.shape[0] as number;
  sumTaps(
    k,
    { lines: k.scratch, offsets: table, weights: factors, taps, count, sums: sums.address, pitch: stretch },
    { outputs, vectors },
  );

  const views = [output, ...epilogue.inputs];
  const rows = views.map((view, i) => {
    const first = Pointer.to(k, i === 0 ? "write" : "read", view).plus(start.mul(k.size(view.strides[last])));
    return rowAxes.reduce((at, axis, n) => at.plus(index[n].mul(k.size(view.strides[axis]))), first).pin(k);
  });
  k.for(0, outputs, 1, (channel) => {
    const streams = views.map(({ strides }, i) => ({
      first: rows[i].plus(channel.mul(k.size(strides[1]))).pin(k),
      stride: k.size(strides[last]),
    }));
    const own = sums.plus(channel.mul(stretch)).pin(k);
    forEachVector(k, width, count, (lanes) =>
      emitFormula(k, epilogue.formula, streams, lanes, own.plus(lanes.start).load("vf32")),
    );
  });
  const scratchBytes = 4 * (lineCount * pitch + outputs * stretch);
  return { tasks: D.product(grid), scratchBytes, flops: D.mul(2 * taps, D.product(output.shape)) };
}

/** Where each tap's input lies among the lines, for the first output. */
function tapOffsets(target: Target, spec: ConvShape): Tensor {
  const { phases, count, pitch } = linesOf(target, spec);
  const [taps, stride, dilation] = [spec.weights.shape, spec.strides, spec.dilations].map(
    (list) => list.at(-1) as number,
  );
  const inRow = range(taps).map(
    (tap) => phases.indexOf((tap * dilation) % stride) * pitch + Math.floor((tap * dilation) / stride),
  );
  const offsets = range(count / phases.length).flatMap((row) =>
    inRow.map((offset) => row * phases.length * pitch + offset),
  );
  return Tensor.from(offsets, undefined, "int32");
}

function inRows(s: Schedule, image: View): View {
  if (image.strides.at(-1) === 1) return widened(s, image);
  const result = s.allocate(image.dtype, image.shape);
  copy(s, image, result);
  return result;
}

export function planarConv(s: Schedule, spec: Omit<PlanarConv, "offsets">): void {
  const { shape } = spec.weights;
  const weights = s.packed(spec.weights, "planar", (constant) => {
    const packed = s.allocate("float32", shape, { order: [...range(shape.length).slice(1), 0], constant });
    copy(s, spec.weights, packed);
    return packed;
  });
  const offsets = s.constant(tapOffsets(s.target, spec));
  s.launch("planar-conv", emitPlanarConv, { ...spec, input: inRows(s, spec.input), weights, offsets });
}
