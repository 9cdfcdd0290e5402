/** Reductions of floats, and the functions that are built from them. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { ByteRangeSpec, Epilogue, NormaliseSpec, ReduceSpec, SoftmaxSpec } from "../../../plan/kernel-calls.ts";
import * as F from "../../../tensor/formula.ts";
import { range } from "../../../tensor/shape.ts";
import { estimate } from "../loops/axes.ts";
import { forEachLine } from "../loops/lines.ts";
import { MAX, MIN, type Monoid, PRODUCT, SUM } from "../loops/monoids.ts";
import type { Schedule } from "../schedule.ts";
import { float } from "../wgsl/types.ts";

const MONOIDS: Record<ReduceSpec["operation"], Monoid> = { sum: SUM, mean: SUM, max: MAX, min: MIN, prod: PRODUCT };

/** One workgroup for a long line would leave the rest of the GPU idle. So where lines are few, each is first cut up. */
const PARTS = 64;
const MIN_LENGTH_TO_CUT = 2 ** 14;

export function reduce(s: Schedule, { operation, input, axes, output }: ReduceSpec): void {
  const { formula, inputs } = "buffer" in input ? { formula: F.input(0, input.dtype), inputs: [input] } : input;
  const guide = inputs.find(({ strides }) => axes.some((axis) => strides[axis] !== 0)) ?? inputs[0];
  const length = D.product(axes.map((axis) => guide.shape[axis]));
  const spread = (view: View) => D.broadcastLayout(view, guide.shape);
  const isCut = estimate(length) >= MIN_LENGTH_TO_CUT && estimate(D.product(output.shape)) < 4 * PARTS;
  const partial = isCut ? s.allocate("float32", [PARTS, ...output.shape]) : undefined;
  const to = partial ? { ...partial, shape: output.shape, strides: partial.strides.slice(1) } : output;
  const lines = { views: [guide, spread(to), ...inputs], axes, parts: partial && PARTS };
  forEachLine(s, { name: "reduce", flops: D.product(guide.shape), ...lines }, (k, line) => {
    const [, result, ...operands] = line.views;
    const start = partial ? `part * ${k.size(partial.strides[0])}` : "0i";
    const value = operation === "mean" ? `divide(total, f32(max(${line.length}, 1)))` : "total";
    return /* wgsl */ `${line.fold("total", MONOIDS[operation], (index) =>
      k.compute(
        formula,
        operands.map((view) => k.load(view, index)),
      ),
    )}
  ${line.once((index) => k.store(result, `${start} + ${k.position(result, index)}`, value))}`;
  });
  if (!partial) return;
  const whole = D.broadcastLayout(output, [1, ...output.shape]);
  reduce(s, { operation: operation === "mean" ? "sum" : operation, input: partial, axes: [0], output: whole });
}

/** softmax(x) = e^(x - max x) / Σ e^(x - max x) */
export function softmax(s: Schedule, { input, axis, log, output }: SoftmaxSpec, epilogue?: Epilogue): void {
  const lines = { views: [input, output, ...(epilogue?.inputs ?? [])], axes: [axis] };
  forEachLine(s, { name: "softmax", flops: D.mul(5, ...input.shape), ...lines }, (k, line) => {
    const [from, to, ...inputs] = line.views;
    const shifted = (index: readonly string[]) => `settled(${k.load(from, index)} - greatest)`;
    const result = (index: readonly string[]) =>
      log ? `${shifted(index)} - correction` : `exponential(${shifted(index)}) * correction`;
    return /* wgsl */ `${line.fold("greatest", MAX, (index) => k.load(from, index))}
  ${line.fold("total", SUM, (index) => `exponential(${shifted(index)})`)}
  let correction = ${log ? "logarithm(total)" : "divide(1, total)"};
  ${line.sweep((index) => k.store(to, index, k.apply(epilogue && { ...epilogue, inputs }, index, result(index))))}`;
  });
}

/** d / √(mean(d²) + ε), where d is x or x - mean(x) */
export function normalise(s: Schedule, { input, axes, epsilon, subtractMean, output, epilogue }: NormaliseSpec): void {
  const lines = { views: [input, output, ...(epilogue?.inputs ?? [])], axes };
  forEachLine(s, { name: "normalise", flops: D.mul(subtractMean ? 6 : 3, ...input.shape), ...lines }, (k, line) => {
    const [from, to, ...inputs] = line.views;
    const meanOf = (total: string) => `divide(${total}, f32(${line.length}))`;
    const deviation = (index: readonly string[]) => `settled(${k.load(from, index)}${subtractMean ? " - mean" : ""})`;
    const result = (index: readonly string[]) =>
      k.apply(epilogue && { ...epilogue, inputs }, index, `${deviation(index)} * scale`);
    return /* wgsl */ `${subtractMean ? `${line.fold("total", SUM, (index) => k.load(from, index))}\n  let mean = ${meanOf("total")};` : ""}
  ${line.fold("squares", SUM, (index) => `${deviation(index)} * ${deviation(index)}`)}
  let scale = divide(1, root(${meanOf("squares")} + ${float(epsilon)}));
  ${line.sweep((index) => k.store(to, index, result(index)))}`;
  });
}

/** The least and the greatest of some floats and 0. */
const ENDS: Monoid = {
  type: "vec2f",
  identity: "vec2f(0)",
  combine: (a, b) => `vec2f(minimum(${a}.x, ${b}.x), maximum(${a}.y, ${b}.y))`,
};

export function byteRange(s: Schedule, { input, scale, zero }: ByteRangeSpec): void {
  const ends = s.allocate("float32", [2, PARTS]);
  const [lows, highs] = [0, 1].map((row) => D.sliceLayout(ends, 0, row, 1));
  const whole = { views: [input], axes: range(input.shape.length), parts: PARTS };
  forEachLine(s, { name: "range", flops: D.mul(2, ...input.shape), ...whole }, (k, line) => {
    return /* wgsl */ `${line.fold("ends", ENDS, (index) => `vec2f(${k.load(line.views[0], index)})`)}
  ${line.once(() => `${k.store(lows, "part", "ends.x")} ${k.store(highs, "part", "ends.y")}`)}`;
  });
  forEachLine(s, { name: "range", views: [lows], axes: [1] }, (k, line) => {
    const parameters = /* wgsl */ `let step = select(divide(ends.y - ends.x, 255), 1, equal(ends.x, ends.y));
    ${k.store(scale, "0i", "step")}
    ${k.store(zero, "0i", "u32(to_int32(minimum(round(divide(-ends.x, step)), 255)))")}`;
    return /* wgsl */ `${line.fold("ends", ENDS, () => `vec2f(${k.load(lows, "along")}, ${k.load(highs, "along")})`)}
  ${line.once(() => parameters)}`;
  });
}
