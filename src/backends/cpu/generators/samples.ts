/**
 * The table of samples for resizing an axis whose sizes, scale or crop only a run tells. It is worked out in float64,
 * step for step as the reference's is, so that both choose the same samples.
 */
import type { View } from "../../../plan/buffers.ts";
import type { SamplesSpec } from "../../../plan/kernel-calls.ts";
import { range } from "../../../tensor/shape.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { apply, constant, type IrValue } from "../ir/value.ts";
import { Pointer } from "../loops/pointer.ts";
import { ceilOf, floorOf, roundedToSingle } from "../loops/scalars.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";

const double = (value: number) => constant(value, "f64");

/** An axis, with every field as a float64. */
type Axis = Readonly<Record<"size" | "length" | "scale" | "start" | "end", IrValue>>;

function axisOf(k: KernelBuilder, spec: SamplesSpec): Axis {
  const setting = (given: number | View) =>
    typeof given === "number" ? double(given) : k.let(Pointer.to(k, "read", given).load("f32").convert("f64"));
  const [size, length] = [spec.size, spec.length].map((dim) => k.let(k.size(dim).convert("f64")));
  const [start, end] = (spec.crop ?? [0, 1]).map(setting);
  return { size, length, scale: spec.scale === undefined ? k.let(length.div(size)) : setting(spec.scale), start, end };
}

/** Where output `o` lies in the input. Each step is rounded by `r`. */
function coordinateOf(spec: SamplesSpec, axis: Axis, o: IrValue, r: (x: IrValue) => IrValue): IrValue {
  const { size, length, scale, start, end } = axis;
  const centre = r(o.add(0.5).div(r(scale)));
  const span = (spec.fractionalLength ? size.mul(scale) : length).sub(1);
  const last = size.sub(1);
  const isLong = double(1).lt(length);
  switch (spec.transform) {
    case "half_pixel":
      return r(centre.sub(0.5));
    case "half_pixel_symmetric": {
      const shortfall = r(double(1).sub(r(length.div(r(size.mul(r(scale)))))));
      return r(r(size.div(2).mul(shortfall)).add(centre).sub(0.5));
    }
    case "pytorch_half_pixel":
      return isLong.select(r(centre.sub(0.5)), 0);
    case "align_corners":
      return isLong.select(r(o.mul(last).div(span)), 0);
    case "asymmetric":
      return r(o.div(r(scale)));
    case "tf_half_pixel_for_nn":
      return centre;
    case "tf_crop_and_resize": {
      const advance = r(r(r(o.mul(r(end.sub(start)))).mul(last)).div(span));
      return isLong.select(r(r(start.mul(last)).add(advance)), r(r(start.add(end)).mul(0.5).mul(last)));
    }
  }
}

function nearestTo(k: KernelBuilder, x: IrValue, { rounding }: SamplesSpec, scale: IrValue): IrValue {
  switch (rounding) {
    case "floor":
      return floorOf(k, x);
    case "ceil":
      return ceilOf(k, x);
    case "round_prefer_floor":
      return ceilOf(k, k.let(x.sub(0.5)));
    case "round_prefer_ceil":
      return floorOf(k, k.let(x.add(0.5)));
    default:
      return scale.lt(1).select(ceilOf(k, x), floorOf(k, x));
  }
}

/** The weights of the taps around a point that lies `fraction` beyond a sample. */
function weightsAt(fraction: IrValue, a: number | undefined): IrValue[] {
  const rest = double(1).sub(fraction);
  if (a === undefined) return [rest, fraction];
  // Keys' polynomials in factors, so that a tap which should not count has a weight of exactly 0.
  const near = (d: IrValue, other: IrValue) => other.mul(d.sub(d.mul(d).mul(a + 2)).add(1));
  const far = (d: IrValue, other: IrValue) => d.mul(other).mul(other).mul(a);
  return [far(fraction, rest), near(fraction, rest), near(rest, fraction), far(rest, fraction)];
}

function emitSamples(k: KernelBuilder, spec: SamplesSpec): LaunchSize {
  const axis = axisOf(k, spec);
  const [indices, weights, outside] = [spec.indices, spec.weights, spec.outside].map(
    (view) => view && Pointer.to(k, "write", view),
  ) as [Pointer, Pointer?, Pointer?];
  const confined = (at: IrValue) => k.let(at.min(k.size(spec.size).convert("i64").sub(1)).max(0));
  // An axis that is neither scaled nor cropped stays as it is, whatever the transform.
  const isUnchanged = k.let(axis.scale.eq(1).and(axis.start.eq(0)).and(axis.end.eq(1)));
  k.for(0, k.size(spec.length), 1, (o) => {
    const position = k.let(o.convert("f64"));
    const placed = (r: (x: IrValue) => IrValue) =>
      k.let(isUnchanged.select(position, coordinateOf(spec, axis, position, r)));
    if (outside) {
      const rough = placed(roundedToSingle);
      const isInside = double(0)
        .le(rough)
        .and(rough.le(axis.size.sub(1)));
      outside.plus(o).store(k, apply("xor", isInside, 1).convert("i32"));
    }
    if (!weights) return indices.plus(o).store(k, confined(nearestTo(k, placed(roundedToSingle), spec, axis.scale)));
    const x = placed((value) => value);
    const floor = floorOf(k, x);
    const raw = weightsAt(k.let(x.sub(floor.convert("f64"))), spec.cubic);
    const taps = range(raw.length).map((tap) => {
      const at = k.let(floor.add(tap + 1 - raw.length / 2));
      const index = confined(at);
      return { index, weight: k.let(spec.excludeOutside ? index.eq(at).select(raw[tap], 0) : raw[tap]) };
    });
    const total = k.let(taps.map(({ weight }) => weight).reduce((a, b) => a.add(b)));
    for (const [tap, { index, weight }] of taps.entries()) {
      const place = o.mul(taps.length).add(tap);
      indices.plus(place).store(k, index);
      weights.plus(place).store(k, total.eq(0).select(weight, weight.div(total)).convert("f32"));
    }
  });
  return { tasks: 1 };
}

export function samples(s: Schedule, spec: SamplesSpec): void {
  s.launch("samples", emitSamples, spec);
}
