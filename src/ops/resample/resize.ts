/** Resize and Upsample, as one pass along each axis that changes. */

import * as D from "../../dims/index.ts";
import type { Fact } from "../../graph/fact.ts";
import type { OutletId } from "../../graph/ids.ts";
import { allocate, type Elements } from "../../tensor/dtype.ts";
import { range, sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { type AxisMap, type AxisParameter, axisByAxis, EACH, WHOLE } from "../axes.ts";
import { concrete, type EvalContext, ifDetermined, known, type OpContext } from "../context.ts";
import type { Backward, Definition, Flow, Gradients } from "../definition.ts";
import { castTo, positionsBelow } from "../elementwise/operands.ts";
import { doubles } from "../product/multiply.ts";
import { mayRelyOn, ratiosOf } from "../ratios.ts";
import { interpolated } from "./filters.ts";
import { type AxisTable, type Resize, ROUNDINGS, resizeTables, TRANSFORMS } from "./tables.ts";

/** Before opset 13, an input was left out by making it empty. */
export const isGiven = (op: OpContext, name: string) =>
  op.attribute(name, "floats") !== undefined || (op.has(name) && !op.fact(name).shape?.includes(0));

function resizedAxes(op: OpContext): number[] {
  const listed = op.ints("axes", []);
  return listed.length > 0 ? op.axes(listed, op.rank(0)) : range(op.rank(0));
}

/** Spreads a list that has an entry for each resized axis over all the axes. */
export function perAxis<T>(op: OpContext, name: string, values: readonly T[], others: readonly T[]): T[] {
  const axes = resizedAxes(op);
  if (values.length !== axes.length) op.fail(`${name} covers ${values.length} axes, but ${axes.length} are resized`);
  return others.map((other, axis) => values[axes.indexOf(axis)] ?? other);
}

/** A scale that is a whole number of these parts multiplies a size without rounding. */
const SCALE_PARTS = 256;

/**
 * Other products are rounded to float32 first, so that 10 × 0.7 is 7 although the stored 0.7 is a little less. No dim
 * can say that of a symbolic size.
 */
export function scaledSize(size: D.Dim, scale: number): D.Dim | undefined {
  if (Number.isSafeInteger(scale * SCALE_PARTS)) return D.floorDiv(D.mul(size, scale * SCALE_PARTS), SCALE_PARTS);
  return typeof size === "number" ? Math.floor(Math.fround(size * scale)) : undefined;
}

function byScales(op: OpContext): Pick<Resize, "output" | "scales"> {
  const input = op.shape(0);
  const given = op.has("width_scale") ? [1, 1, op.float("height_scale"), op.float("width_scale")] : op.floats("scales");
  const scales = perAxis(op, "scales", given, new Array<number>(input.length).fill(1));
  if (!scales.every((scale) => scale > 0 && scale < D.MAX_SIZE)) {
    op.fail(`each of the scales [${given.join(", ")}] must be above 0 and below ${D.MAX_SIZE}`);
  }
  return { scales, output: input.map((size, axis) => scaledSize(size, scales[axis]) ?? D.fresh("unknown")) };
}

function bySizes(op: OpContext): Pick<Resize, "output" | "scales"> {
  const [input, axes] = [op.shape(0), resizedAxes(op)];
  const sizes = op.dims("sizes").map((size) => op.size(size));
  const target = perAxis(op, "sizes", sizes, input);
  for (const axis of axes) {
    op.atMost(D.min(target[axis], 1), input[axis], () => `axis ${axis} is empty, so it cannot be enlarged`);
  }
  const policy = op.choice("keep_aspect_ratio_policy", ["stretch", "not_larger", "not_smaller"]);
  if (policy === "stretch") return { output: target };
  const ratios = axes.map((axis) => concrete([target[axis], input[axis]])).filter(([, from]) => from > 0);
  const fitsBetter = policy === "not_larger" ? -1 : 1;
  const [to, from] = ratios.sort(([a, b], [c, d]) => fitsBetter * (c * b - a * d))[0] ?? [1, 1];
  return {
    scales: input.map((_, axis) => (axes.includes(axis) ? to / from : 1)),
    output: input.map((size, axis) =>
      axes.includes(axis) ? D.floorDiv(D.add(D.mul(size, 2 * to), from), 2 * from) : size,
    ),
  };
}

export function targetOf(op: OpContext): Pick<Resize, "output" | "scales"> {
  const [hasScales, hasSizes] = [isGiven(op, "scales") || op.has("width_scale"), isGiven(op, "sizes")];
  if (hasScales !== hasSizes) return hasSizes ? bySizes(op) : byScales(op);
  // Where a length is unknown, that input may yet be empty.
  if (hasSizes) concrete([...op.shape("scales"), ...op.shape("sizes")]);
  return op.fail("exactly one of scales and sizes must be given");
}

/** The start and the end of the crop along each axis, from the entries of `roi`. */
export function regionFrom<T>(op: OpContext, roi: readonly T[] | undefined): (readonly [T | number, T | number])[] {
  const whole = op.shape(0).map((): readonly [T | number, T | number] => [0, 1]);
  if (!roi) return whole;
  if (roi.length % 2 !== 0) op.fail(`roi must hold a start and an end for each axis, not ${roi.length} values`);
  const spans = range(roi.length / 2).map((i) => [roi[i], roi[i + roi.length / 2]] as const);
  return perAxis(op, "roi", spans, whole);
}

export function settingsOf(op: OpContext): Omit<Resize, "output" | "scales" | "region"> {
  const mode = op.choice("mode", ["nearest", "linear", "cubic", "bilinear"]);
  const isOld = !op.has("nearest_mode");
  return {
    mode: mode === "bilinear" ? "linear" : mode,
    transform: isOld ? "asymmetric" : op.choice("coordinate_transformation_mode", TRANSFORMS),
    rounding: isOld || mode !== "nearest" ? undefined : op.choice("nearest_mode", ROUNDINGS),
    cubicA: op.float("cubic_coeff_a", -0.75),
    antialias: op.flag("antialias"),
    excludeOutside: op.flag("exclude_outside"),
    extrapolation: op.float("extrapolation_value", 0),
    fractionalLength: op.version >= 19,
  };
}

/** All that a Resize or an Upsample does, for `resizeTables`. */
export function resizeOf(op: OpContext): Resize {
  const settings = settingsOf(op);
  return {
    ...settings,
    ...targetOf(op),
    region:
      settings.transform === "tf_crop_and_resize"
        ? regionFrom(op, isGiven(op, "roi") ? op.floats("roi") : undefined)
        : undefined,
  };
}

function infer(op: OpContext): D.Dim[][] {
  if (settingsOf(op).transform === "tf_crop_and_resize" && !isGiven(op, "roi")) {
    op.lapse("tf_crop_and_resize needs the input roi, and without it takes the whole input");
  }
  const axes = resizedAxes(op);
  const kind = op
    .facts()
    .slice(1)
    .every((fact) => fact.constant ?? fact.values)
    ? "unknown"
    : "data";
  const open = () => {
    const scales = op.has("scales") && !op.has("sizes") ? ratiosOf(op.fact("scales")) : undefined;
    return op.shape(0).map((size, axis) => {
      if (!axes.includes(axis)) return size;
      const scale = scales?.[axes.indexOf(axis)];
      if (!scale || scale.rounded || typeof scale.top !== "number" || scale.top <= 0) return D.fresh(kind);
      if (!mayRelyOn(op, scale)) return D.fresh("data");
      return scaledSize(size, scale.top / concrete([scale.bottom])[0]) ?? D.fresh("unknown");
    });
  };
  return [[...(ifDetermined(() => targetOf(op).output) ?? open())]];
}

/** Visits each run of `inner` output elements that one row of the table makes, with where its block starts. */
function forEachRun(
  x: Tensor,
  table: AxisTable,
  visit: (row: number, from: number, to: number, inner: number) => void,
) {
  const { axis, length } = table;
  const inner = sizeOf(x.shape.slice(axis + 1));
  for (let block = 0, blocks = sizeOf(x.shape.slice(0, axis)), to = 0; block < blocks; block++) {
    for (let row = 0; row < length; row++, to += inner) visit(row, block * x.shape[axis] * inner, to, inner);
  }
}

function pickAlong(x: Tensor, table: AxisTable): Tensor {
  const shape = x.shape.with(table.axis, table.length);
  const storage = allocate(x.dtype, sizeOf(shape));
  const [source, y]: Elements[] = [x.data, storage];
  forEachRun(x, table, (row, from, to, inner) => {
    for (let i = 0, at = from + table.indices[row] * inner; i < inner; i++) y[to + i] = source[at + i];
  });
  return new Tensor(x.dtype, shape, storage);
}

function blendAlong(x: Tensor, table: AxisTable): Tensor {
  const { taps, indices, weights } = table;
  const shape = x.shape.with(table.axis, table.length);
  const [source, y] = [x.storage as Float64Array, new Float64Array(sizeOf(shape))];
  forEachRun(x, table, (row, from, to, inner) => {
    for (let tap = row * taps; tap < (row + 1) * taps; tap++) {
      const weight = weights[tap];
      if (weight === 0) continue;
      for (let i = 0, at = from + indices[tap] * inner; i < inner; i++) y[to + i] += weight * source[at + i];
    }
  });
  return new Tensor("float64", shape, y);
}

function evaluate(op: EvalContext): Tensor[] {
  const [x, resize] = [op.tensor(0), resizeOf(op)];
  if (sizeOf(op.outputShape()) === 0) return [op.allocate()];
  const tables = resizeTables(resize, x.shape, op.outputShape());
  if (tables.length === 0) return [x];
  const y =
    resize.mode === "nearest"
      ? tables.reduce(pickAlong, x)
      : interpolated(op, doubles(tables.reduce(blendAlong, new Tensor("float64", x.shape, doubles(x)))));
  const fill = Tensor.scalar(resize.extrapolation, x.dtype).get();
  const elements: Elements = y.storage;
  for (const table of tables.filter(({ outside }) => outside.includes(1))) {
    forEachRun(y, table, (row, _, to, inner) => {
      if (table.outside[row]) for (let i = 0; i < inner; i++) elements[to + i] = fill;
    });
  }
  return [y];
}

/** About one pass along each of two axes. */
function flops(op: OpContext, [y]: readonly Fact[]): D.Dim {
  const taps = { nearest: 0, linear: 2, cubic: 4 }[settingsOf(op).mode];
  return D.product([4 * taps, ...known(y.shape)]);
}

/** Along each axis the op is a matrix, which resizing the identity shows. The gradient multiplies by its transpose. */
function gradient(op: OpContext, g: Backward, { dy }: Flow): Gradients | undefined {
  if (op.string("keep_aspect_ratio_policy") !== "stretch") return undefined;
  const { output, scales, region, ...resize } = resizeOf(op);
  const floats = (...values: number[]) => Tensor.from(values, [values.length], "float32");
  const back = (d: OutletId, size: D.Dim, axis: number, shape: readonly D.Dim[]) => {
    const [start, end] = region?.[axis] ?? [0, 1];
    if (D.equals(size, output[axis]) && (scales?.[axis] ?? 1) === 1 && start === 0 && end === 1) return d;
    const positions = positionsBelow(g, size);
    const eye = castTo(g, g.op("Equal", [g.op("Unsqueeze", [positions, [1]]), positions]), op.dtype(0));
    const target = scales ? [floats(1, scales[axis])] : [undefined, g.sizes([size, output[axis]])];
    const matrix = g.op("Resize", [eye, region && floats(0, start, 1, end), ...target], {
      mode: resize.mode,
      coordinate_transformation_mode: resize.transform,
      nearest_mode: resize.rounding,
      cubic_coeff_a: resize.cubicA,
      antialias: resize.antialias,
      exclude_outside: resize.excludeOutside,
    });
    const last = shape.length - 1;
    const swapped = (x: OutletId) =>
      g.op("Transpose", [x], {
        perm: range(last + 1)
          .with(axis, last)
          .with(last, axis),
      });
    return swapped(g.op("MatMul", [swapped(d), g.op("Transpose", [matrix])]));
  };
  return [() => op.shape(0).reduce(back, dy)];
}

/**
 * onnxruntime aligns corners by the whole output length in every opset. And where no size changes it copies the input,
 * although the scales may call for other samples.
 */
function disputed(op: OpContext): "values" | undefined {
  const { scales = [], output, transform, fractionalLength } = resizeOf(op);
  const input = op.shape(0);
  const isWhole = (scale: number, axis: number) =>
    Number.isInteger(scale) || (typeof input[axis] === "number" && input[axis] * scale === output[axis]);
  if (scales.every(isWhole)) return undefined;
  const readsLength = transform === "align_corners" || transform === "tf_crop_and_resize";
  return (fractionalLength && readsLength) || D.sameDims(input, output) ? "values" : undefined;
}

/** ONNX multiplies a size by its scale in float64, and so takes 10 × 0.7 for 6. */
function misleadsInference(op: OpContext, output: readonly D.Dim[]): boolean {
  if (!isGiven(op, "scales") || isGiven(op, "sizes")) return false;
  const scales = known(byScales(op).scales);
  return op.shape(0).some((size, axis) => typeof size === "number" && Math.floor(size * scales[axis]) !== output[axis]);
}

function resampledAxes(op: OpContext): AxisMap {
  const { output, scales, region } = resizeOf(op);
  return axisByAxis(op, (axis) => {
    const [start, end] = region?.[axis] ?? [0, 1];
    if (start !== 0 || end !== 1) return WHOLE;
    const size = op.shape(0)[axis];
    const ratio = scales?.[axis] ?? (D.equals(size, output[axis]) ? 1 : size !== 0 && D.exactDiv(output[axis], size));
    const scale = typeof ratio === "number" ? ratio : undefined;
    return scale === 1 ? EACH : { kind: "resample", scale };
  });
}

function targetParameters(op: OpContext): AxisParameter[] | undefined {
  if (resizeOf(op).region || op.has("axes") || op.has("width_scale")) return undefined;
  const name = isGiven(op, "sizes") ? "sizes" : "scales";
  return [{ kind: "entries", name, lists: [op.floats(name)] }];
}

const resizing: Omit<Definition, "type"> = {
  axes: resampledAxes,
  shapeInputs: ["scales", "sizes"],
  misleadsInference,
  sensitivity: ["smooth"],
  infer,
  evaluate,
  flops,
  gradient,
  disputed,
};

export const resizes: Definition[] = [
  { type: "Resize", ...resizing, axisParameters: targetParameters },
  { type: "Upsample", withdrawn: { opset: 10, successor: "Resize" }, ...resizing },
];
