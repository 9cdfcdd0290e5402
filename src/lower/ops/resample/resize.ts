/** Resize: a gather for the nearest sample, and otherwise a blend along each axis in turn. */
import * as D from "../../../dims/index.ts";
import { present } from "../../../errors.ts";
import { concrete } from "../../../ops/context.ts";
import { ratiosOf } from "../../../ops/ratios.ts";
import { isGiven, perAxis, regionFrom, scaledSize, settingsOf, targetOf } from "../../../ops/resample/resize.ts";
import { axisTable } from "../../../ops/resample/tables.ts";
import { inputNamed } from "../../../ops/signature.ts";
import type { View } from "../../../plan/buffers.ts";
import type { SamplesSpec } from "../../../plan/kernel-calls.ts";
import * as F from "../../../tensor/formula.ts";
import { range, sizeOf } from "../../../tensor/shape.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import {
  decline,
  FormulaOperands,
  type LateLowering,
  type Lowering,
  type Lowerings,
  requireType,
  type Site,
} from "../../lowering.ts";
import { alongAxes, firstOf, reshaped, spread } from "../../views.ts";
import { withOperands } from "../operands.ts";

/** The most taps per output, as they are unrolled. Only antialiasing with a strong reduction needs more. */
const MAX_TAPS = 32;

/** A number, or a scalar that the run computes. */
type Setting = number | View;

const isComputed = ({ op }: Site, name: string) =>
  op.attribute(name, "floats") === undefined && isGiven(op, name) && !op.fact(name).constant;

/** The elements of an input of floats. Even a computed one often has some that are constant, such as the batch's scale. */
function settingsIn(site: Site, name: string): readonly Setting[] {
  const { op, plan, input } = site;
  if (!isComputed(site, name)) return op.floats(name);
  requireType(op.dtype(name));
  const count = sizeOf(concrete(op.shape(name)));
  const ratios = ratiosOf(op.fact(name));
  const vector = reshaped(plan, input(inputNamed(op.applied.signature, name)), [count]);
  return range(count).map((i) => {
    const { top, bottom, rounded, preconditions } = ratios?.[i] ?? {};
    const isConstant = typeof top === "number" && typeof bottom === "number" && !rounded && preconditions?.length === 0;
    return isConstant ? top / bottom : firstOf(D.sliceLayout(vector, 0, i, 1));
  });
}

/** For each axis. Undefined where each is the output's size over the input's. */
function scalesOf(site: Site): readonly Setting[] | undefined {
  const { op } = site;
  if (!isComputed(site, "scales")) return targetOf(op).scales;
  return perAxis(op, "scales", settingsIn(site, "scales"), new Array<Setting>(op.rank(0)).fill(1));
}

type Table = Pick<SamplesSpec, "indices" | "weights" | "outside">;

/** The interpreter's table where all is known, and otherwise a table that a kernel fills. */
function tableFor(site: Site, axis: number, scale?: Setting, crop?: readonly [Setting, Setting]): Table {
  const { op, plan, constant, outputShape } = site;
  const settings = settingsOf(op);
  const { mode, transform, rounding, excludeOutside } = settings;
  const size = op.shape(0)[axis];
  const length = outputShape()[axis];
  const fractionalLength = settings.fractionalLength && scale !== undefined;
  const [start, end] = crop ?? [0, 1];
  const isFixed = typeof scale !== "object" && typeof start === "number" && typeof end === "number";
  if (isFixed && typeof size === "number" && typeof length === "number") {
    const along = { axis, size, length, scale: scale ?? length / size };
    const scales = scale === undefined ? undefined : op.shape(0).map(() => scale);
    const region = crop && op.shape(0).map(() => [start, end] as const);
    const { taps, indices, weights, outside } = axisTable(
      { ...settings, region, scales, output: outputShape() },
      along,
    );
    if (taps > MAX_TAPS) decline(`each of its results would blend over ${MAX_TAPS} samples`);
    const shape = mode === "nearest" ? [length] : [length, taps];
    return {
      indices: constant(Tensor.from(indices, shape, "int32")),
      weights: constant(Tensor.from(weights, shape, "float32")),
      outside: outside.includes(1) ? constant(Tensor.from(outside, [length], "bool")) : undefined,
    };
  }
  const mayShrink = typeof scale !== "number" || scale < 1;
  if (settings.antialias && mayShrink && mode !== "nearest") decline("its kernels antialias only at fixed sizes");
  const shape = { nearest: [length], linear: [length, 2], cubic: [length, 4] }[mode];
  const table = {
    indices: plan.allocate("int32", shape),
    weights: mode === "nearest" ? undefined : plan.allocate("float32", shape),
    outside: crop && plan.allocate("bool", [length]),
  };
  const cubic = mode === "cubic" ? settings.cubicA : undefined;
  plan.add({
    kind: "samples",
    size,
    length,
    scale,
    crop,
    transform,
    fractionalLength,
    rounding,
    cubic,
    excludeOutside,
    ...table,
  });
  return table;
}

/**
 * A pass along an outer axis blends whole rows, and is the cheapest for each result. So those that shrink the image go
 * first, from the outside in, and the others from the inside out.
 */
function inCheapestOrder(axes: readonly number[], from: readonly D.Dim[], to: readonly D.Dim[]): number[] {
  const shrinks = (axis: number) => typeof to[axis] === "number" && !D.knownAtMost(from[axis], to[axis]);
  return [...axes.filter(shrinks), ...axes.filter((axis) => !shrinks(axis)).reverse()];
}

/** Copies an image, with the extrapolation value for each result that lies outside the crop along some axis. */
function extrapolate({ op, plan }: Site, image: View, outsides: readonly View[], output: View): void {
  const { of, views } = new FormulaOperands(output.shape);
  const isOutside = outsides.map(of).reduce((a, b) => F.or(a, b));
  const fill = Tensor.scalar(settingsOf(op).extrapolation, image.dtype).get();
  const formula = F.select(isOutside, F.constant(fill, image.dtype), of(image));
  plan.requireFormula(formula);
  plan.add({ kind: "pointwise", formula, inputs: views, output });
}

const resize: Lowering = (site) => {
  const { op, plan, input, output, outputShape } = site;
  const { mode, transform } = settingsOf(op);
  const x = input(0);
  const shape = outputShape();
  if (mode !== "nearest") requireType(x.dtype);
  const scales = scalesOf(site);
  const crops =
    transform === "tf_crop_and_resize"
      ? regionFrom(op, isGiven(op, "roi") ? settingsIn(site, "roi") : undefined)
      : undefined;
  const order = D.axisOrder(x);
  const isScaled = (axis: number) => (scales ? scales[axis] !== 1 : !D.equals(x.shape[axis], shape[axis]));
  const isCropped = (axis: number) => crops !== undefined && (crops[axis][0] !== 0 || crops[axis][1] !== 1);
  const axes = inCheapestOrder(
    order.filter((axis) => isScaled(axis) || isCropped(axis)),
    x.shape,
    shape,
  );
  if (axes.length === 0) return [x];
  if (shape.includes(0)) return [output(order)];

  const tables = axes.map((axis) => tableFor(site, axis, scales?.[axis], crops?.[axis]));
  const outsides = tables.flatMap(({ outside }, i) => (outside ? [spread(outside, axes[i], shape)] : []));
  const result = output(order);
  const resampled = outsides.length > 0 ? plan.allocate(x.dtype, shape, { order }) : result;
  if (mode === "nearest") {
    const picks = new Map(axes.map((axis, i) => [axis, tables[i].indices]));
    plan.add({ kind: "gather", input: alongAxes(x, picks), output: resampled });
  } else {
    axes.reduce((from, axis, i) => {
      const { indices, weights } = tables[i];
      const to =
        i === axes.length - 1 ? resampled : plan.allocate(x.dtype, from.shape.with(axis, shape[axis]), { order });
      plan.add({ kind: "blend", input: from, axis, indices, weights: present(weights), output: to });
      return to;
    }, x);
  }
  if (outsides.length > 0) extrapolate(site, resampled, outsides, result);
  return [result];
};

/** A size that no dim gives, as its scale is computed in the run or the product is rounded, comes from a kernel. */
export const lateResize: LateLowering = (site) => {
  const { op, plan, constant, read, settle } = site;
  if (isGiven(op, "sizes")) return withOperands(resize)(site);
  const scales = present(scalesOf(site));
  const isInvalid = () => `each of the scales must be above 0 and below ${D.MAX_SIZE}`;
  const shape = op.shape(0).map((size, axis) => {
    const given = scales[axis];
    const exact = typeof given === "number" && given > 0 && given < D.MAX_SIZE ? scaledSize(size, given) : undefined;
    if (exact !== undefined) return exact;
    const scale = typeof given === "number" ? constant(Tensor.scalar(given, "float32")) : given;
    const output = plan.allocate("int64", []);
    plan.add({ kind: "extent", of: "scaled", size, scale, output });
    const [computed] = read(output);
    op.atMost(0, computed, isInvalid);
    return computed;
  });
  settle(shape);
  return resize(site) as readonly View[];
};

export const RESIZES: Lowerings = { Resize: resize, Upsample: resize };
