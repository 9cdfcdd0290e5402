/** Resampling along one axis: tables of samples for sizes that are not known at load, and the blend that reads them. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { BlendSpec, FilterSamplesSpec, NearestSamplesSpec } from "../../../plan/kernel-calls.ts";
import { range } from "../../../tensor/shape.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { apply, type IrValue, pack } from "../ir/value.ts";
import { asVector, forEachVector, type Lanes, read, type Stream, write } from "../loops/lanes.ts";
import { floats } from "../loops/math.ts";
import { Pointer } from "../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { forEachRun } from "./pointwise.ts";
import { modulo } from "./progression.ts";

function emitNearest(k: KernelBuilder, spec: NearestSamplesSpec): LaunchSize {
  const { rounding } = spec;
  const [top, bottom] = spec.scale.map((dim) => k.size(dim).convert("f32").splat());
  const indices = Pointer.to(k, "write", spec.indices);
  k.for(0, k.size(spec.length), 1, (o) => {
    const x = k.let(o.convert("f32").splat().add(spec.before).div(top.div(bottom)).sub(spec.after));
    const floor = k.let(apply("floor", x));
    // Adding a half before rounding down would itself round.
    const middle = floor.add(0.5);
    const next = floor.add(1);
    const rounded = {
      floor,
      ceil: apply("ceil", x),
      round_prefer_floor: middle.lt(x).select(next, floor),
      round_prefer_ceil: middle.le(x).select(next, floor),
    }[rounding];
    indices.plus(o).store(k, rounded.lane(0).convert("i64").max(0).min(k.size(spec.last).convert("i64")));
  });
  return { tasks: 1 };
}

/** [length] */
export function nearestSamples(s: Schedule, spec: NearestSamplesSpec): void {
  s.launch("samples", emitNearest, spec);
}

/** The weights of the taps around a point that lies `fraction` beyond a sample. */
function weightsAt(fraction: IrValue, a: number | undefined): IrValue[] {
  const rest = floats(1).sub(fraction);
  if (a === undefined) return [rest, fraction];
  // Keys' polynomials in factors, so that a tap which should not count has a weight of exactly 0.
  const near = (d: IrValue, other: IrValue) => other.mul(d.sub(d.mul(d).mul(a + 2)).add(1));
  const far = (d: IrValue, other: IrValue) => d.mul(other).mul(other).mul(a);
  return [far(fraction, rest), near(fraction, rest), near(rest, fraction), far(rest, fraction)];
}

function emitFilter(k: KernelBuilder, spec: FilterSamplesSpec): LaunchSize {
  const [start, step, divisor, size] = [spec.start, spec.step, spec.divisor, spec.size].map((dim) =>
    k.size(dim).convert("i64"),
  );
  const [indices, weights] = [spec.indices, spec.weights].map((view) => Pointer.to(k, "write", view));
  k.for(0, k.size(spec.length), 1, (o) => {
    const top = k.let(o.convert("i64").mul(step).add(start));
    const rest = modulo(k, top, divisor);
    const floor = k.let(top.sub(rest).div(divisor));
    const raw = weightsAt(k.let(rest.convert("f32").div(divisor.convert("f32")).splat()), spec.cubic);
    const taps = raw.map((weight, tap) => {
      const at = k.let(floor.add(tap + 1 - raw.length / 2));
      const index = k.let(at.min(size.sub(1)).max(0));
      return { index, weight: k.let(spec.excludeOutside ? index.eq(at).select(weight.lane(0), 0) : weight.lane(0)) };
    });
    const total = k.let(taps.map(({ weight }) => weight).reduce((a, b) => a.add(b)));
    for (const [tap, { index, weight }] of taps.entries()) {
      const place = o.mul(taps.length).add(tap);
      indices.plus(place).store(k, index);
      weights.plus(place).store(k, total.eq(0).select(weight, weight.div(total)));
    }
  });
  return { tasks: 1 };
}

export function filterSamples(s: Schedule, spec: FilterSamplesSpec): void {
  s.launch("samples", emitFilter, spec);
}

function emitBlend(k: KernelBuilder, { input, axis, indices, weights, output }: BlendSpec): LaunchSize {
  const { shape } = output;
  const taps = indices.shape[1] as number;
  const along = (table: View) => ({
    ...table,
    shape,
    strides: shape.map((_, i) => (i === axis ? table.strides[0] : 0)),
  });
  const views = [output, { ...input, shape, strides: input.strides.with(axis, 0) }, along(indices), along(weights)];
  const distance = (index: Pointer) => index.load("i32").convert("index").mul(k.size(input.strides[axis]));

  const tasks = forEachRun(k, views, ([to, from, index, weight], extent, count) => {
    /** For one tap, reads the weights and the samples of some lanes. */
    function tapAt(tap: number): (lanes: Lanes) => IrValue[] {
      const first = index.first.plus(tap);
      const factors = { ...weight, first: weight.first.plus(tap) };
      if (index.stride.known === 0) {
        const row: Stream = { ...from, first: from.first.plus(distance(first)).pin(k) };
        const factor = k.let(factors.first.load("f32").splat());
        return (lanes) => [factor, asVector(read(k, row, lanes))];
      }
      return (lanes) => {
        const samples = range(k.target.lanes).map((lane) => {
          const i = lanes.start.add(lanes.count ? lanes.count.sub(1).min(lane) : lane);
          return from.first.plus(i.mul(from.stride).add(distance(first.plus(i.mul(index.stride))))).load("f32");
        });
        return [asVector(read(k, factors, lanes)), pack(samples)];
      };
    }
    const readers = range(taps).map(tapAt);
    forEachVector(k, extent, count, (lanes) => {
      // A sample with a weight of 0 may be infinite, and must not turn the sum into NaN.
      const terms = readers
        .map((reader) => reader(lanes))
        .map(([factor, sample]) => factor.ne(0).select(factor.mul(sample), 0));
      write(k, to, lanes, k.let(terms.reduce((a, b) => a.add(b))));
    });
  });
  return { tasks, flops: D.mul(2 * taps, D.product(shape)) };
}

/** The taps of an output lie side by side in both tables. */
export function blend(s: Schedule, spec: BlendSpec): void {
  s.launch("blend", emitBlend, spec);
}
