/** Resize: a gather for the nearest sample, and otherwise a blend along each axis in turn. */

import * as D from "../../../dims/index.ts";
import { present } from "../../../errors.ts";
import { known } from "../../../ops/context.ts";
import { ratioOfNumber } from "../../../ops/ratios.ts";
import { resizeOf } from "../../../ops/resample/resize.ts";
import { axisTable, type Resize } from "../../../ops/resample/tables.ts";
import type { View } from "../../../plan/buffers.ts";
import type { Samples } from "../../../plan/kernel-calls.ts";
import { range } from "../../../tensor/shape.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import { decline, type Lowering, type Lowerings, requireType, type Site } from "../../lowering.ts";
import { alongAxes } from "../../views.ts";

/** The most taps per output, as they are unrolled. Only antialiasing with a strong reduction needs more. */
const MAX_TAPS = 32;

/** How far the centre of a sample lies from its index, in the output and in the input. */
const CENTRES: Partial<Record<Resize["transform"], readonly [before: number, after: number]>> = {
  half_pixel: [0.5, 0.5],
  pytorch_half_pixel: [0.5, 0.5],
  asymmetric: [0, 0],
  tf_half_pixel_for_nn: [0.5, 0],
};

/** An axis whose sizes come with the inputs. Its scale is top / bottom. */
interface OpenAxis {
  readonly size: D.Dim;
  readonly length: D.Dim;
  readonly scale: readonly [top: D.Dim, bottom: D.Dim];
  /** 0 if the only output lies on the first input, whatever the transform would say, and otherwise 1. */
  readonly moves: D.Dim;
}

function openAxis({ scales, transform }: Resize, axis: number, size: D.Dim, length: D.Dim): OpenAxis {
  const { top, bottom } = scales ? known(ratioOfNumber(scales[axis])) : { top: length, bottom: size };
  const pinsLoneOutput = transform === "pytorch_half_pixel" || transform === "align_corners";
  return { size, length, scale: [top, bottom], moves: pinsLoneOutput ? D.clamp(D.sub(length, 1), 0, 1) : 1 };
}

/** A scale of 1 must leave an axis unchanged. All coordinate transforms but one do that by themselves. */
const mayShiftInPlace = ({ transform, scales }: Resize) => transform === "tf_half_pixel_for_nn" && !scales;

function nearest({ plan }: Site, resize: Resize, { size, length, scale, moves }: OpenAxis): View {
  const [before, after] = known(CENTRES[resize.transform]);
  const rounding = resize.rounding ?? (D.isStatic(scale) ? (scale[0] < scale[1] ? "ceil" : "floor") : undefined);
  const last = D.mul(D.sub(size, 1), moves);
  const indices = plan.allocate("int32", [length]);
  plan.add({ kind: "nearestSamples", size, length, scale, before, after, rounding: known(rounding), last, indices });
  return indices;
}

/** Coordinates as exact fractions, since float32 would lose the weights far along an axis. */
function filtered({ plan }: Site, resize: Resize, { size, length, scale: [top, bottom], moves }: OpenAxis) {
  const fraction = (): D.Dim[] => {
    if (resize.transform !== "align_corners") {
      const [before, after] = known(CENTRES[resize.transform]);
      return [D.sub(D.mul(2 * before, bottom), D.mul(2 * after, top)), D.mul(2, bottom), D.mul(2, top)];
    }
    return resize.fractionalLength && resize.scales
      ? [0, D.mul(D.sub(size, 1), bottom), D.sub(D.mul(size, top), bottom)]
      : [0, D.sub(size, 1), D.sub(length, 1)];
  };
  const [start, step, divisor] = fraction();
  const cubic = resize.mode === "cubic" ? resize.cubicA : undefined;
  const place = { start: D.mul(start, moves), step, divisor: D.max(divisor, 1) };
  const shape = [length, cubic === undefined ? 2 : 4];
  const samples = { indices: plan.allocate("int32", shape), weights: plan.allocate("float32", shape) };
  plan.add({ kind: "filterSamples", size, length, ...place, cubic, excludeOutside: resize.excludeOutside, ...samples });
  return samples;
}

const resize: Lowering = (site) => {
  const { op, plan, input, output, outputShape, constant } = site;
  const settings = resizeOf(op);
  const x = input(0);
  const shape = outputShape();
  const { mode, scales, region, antialias } = settings;
  if (region) decline("its kernels do not crop");
  if (mode !== "nearest") requireType(x.dtype);
  const order = D.axisOrder(x);
  const changes = (axis: number) => (scales ? scales[axis] !== 1 : !D.equals(x.shape[axis], shape[axis]));
  const axes = order.filter(changes).reverse();
  if (axes.length === 0) return [x];
  if (shape.includes(0)) return [output(order)];

  /** The interpreter's table where the sizes are known, and otherwise a table that a kernel fills. */
  function samplesOf(axis: number): Pick<Samples, "indices"> & Partial<Samples> {
    const size = x.shape[axis];
    const length = shape[axis];
    if (typeof size === "number" && typeof length === "number") {
      const { taps, indices, weights } = axisTable(settings, {
        axis,
        size,
        length,
        scale: scales?.[axis] ?? length / size,
      });
      const table = mode === "nearest" ? [length] : [length, known(taps <= MAX_TAPS ? taps : undefined)];
      return {
        indices: constant(Tensor.from(indices, table, "int32")),
        weights: constant(Tensor.from(weights, table, "float32")),
      };
    }
    const mayShrink = !scales || scales[axis] < 1;
    const isOpen = !mayShiftInPlace(settings) && !(antialias && mayShrink && mode !== "nearest");
    const open = known(isOpen ? openAxis(settings, axis, size, length) : undefined);
    return mode === "nearest" ? { indices: nearest(site, settings, open) } : filtered(site, settings, open);
  }

  const tables = axes.map(samplesOf);
  const result = output(order);
  if (mode === "nearest") {
    const picks = new Map(axes.map((axis, i) => [axis, tables[i].indices]));
    plan.add({ kind: "gather", input: alongAxes(x, picks), output: result });
    return [result];
  }
  range(axes.length).reduce((from, i) => {
    const axis = axes[i];
    const { indices, weights } = tables[i];
    const grown = from.shape.with(axis, shape[axis]);
    const to = i === axes.length - 1 ? result : plan.allocate(x.dtype, grown, { order });
    plan.add({ kind: "blend", input: from, axis, indices, weights: present(weights), output: to });
    return to;
  }, x);
  return [result];
};

export const RESIZES: Lowerings = { Resize: resize, Upsample: resize };
