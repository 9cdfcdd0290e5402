/**
 * RoiAlign. A task takes one row of bins of one region, and lanes follow the channels. Samples are placed in float64, as
 * the reference places them, since one that lies just outside the image counts as 0.
 */
import * as D from "../../../dims/index.ts";
import type { AlignRegionsSpec } from "../../../plan/selection-calls.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { constant, type IrValue, lift } from "../ir/value.ts";
import { unravel } from "../loops/axes.ts";
import { asVector, forEachVector, read, write } from "../loops/lanes.ts";
import { Pointer } from "../loops/pointer.ts";
import { ceilOf } from "../loops/scalars.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";

/** How a region is cut along one axis of the image. */
interface Bins {
  readonly start: IrValue;
  readonly width: IrValue;
  /** In each bin. */
  readonly samples: IrValue;
  readonly size: IrValue;
  readonly stride: IrValue;
}

/** One of the two pixels around a sample, along one axis. */
interface Tap {
  readonly offset: IrValue;
  readonly weight: IrValue;
  /** The pixel after the last is left out. Its weight of 0 would turn an infinity into NaN. */
  readonly exists: IrValue;
}

function binsOf(k: KernelBuilder, spec: AlignRegionsSpec, region: Pointer, axis: 2 | 3): Bins {
  const { input, regions, centred, output } = spec;
  // A region is x1, y1, x2, y2.
  const [start, end] = [3 - axis, 5 - axis].map((column) => {
    const given = region.plus(k.size(regions.strides[1]).mul(column)).load("f32");
    return k.let(given.mul(spec.scale).sub(centred ? 0.5 : 0));
  });
  const extent = k.let(end.sub(start));
  const least = centred ? extent : extent.lt(1).select(constant(1, "f32"), extent);
  const width = k.let(least.div(k.size(output.shape[axis]).convert("f32")).convert("f64"));
  const samples =
    spec.samples > 0 ? lift(spec.samples) : k.let(ceilOf(k, width).max(0).min(D.MAX_SIZE).convert("index"));
  const [size, stride] = [input.shape[axis], input.strides[axis]].map((dim) => k.size(dim));
  return { start: k.let(start.convert("f64")), width, samples, size, stride };
}

/** Visits the samples of a bin. One within a pixel of the image takes the edge's value, and one further out has no taps. */
function forEachSample(
  k: KernelBuilder,
  bins: Bins,
  bin: IrValue,
  visit: (taps: Tap[]) => void,
  outside: () => void,
): void {
  const { start, width, samples, size, stride } = bins;
  const last = size.sub(1);
  k.for(0, samples, 1, (sample) => {
    const within = sample.convert("f64").add(0.5).div(samples.convert("f64"));
    const at = k.let(start.add(width.mul(bin.convert("f64").add(within))));
    const inside = () => {
      const low = k.let(at.convert("index").max(0).min(last));
      const hasNext = k.let(low.lt(last));
      const isBetween = hasNext.and(constant(0, "f64").lt(at));
      const fraction = k.let(isBetween.select(at.sub(low.convert("f64")), 0));
      const offset = k.let(low.mul(stride));
      visit([
        { offset, weight: k.let(constant(1, "f64").sub(fraction).convert("f32")), exists: constant(1, "bool") },
        {
          offset: k.let(offset.add(hasNext.select(stride, 0))),
          weight: k.let(fraction.convert("f32")),
          exists: hasNext,
        },
      ]);
    };
    const isInside = constant(-1, "f64")
      .le(at)
      .and(at.le(size.convert("f64")));
    k.if(isInside.and(lift(0).lt(size)), inside, outside);
  });
}

function emitAlignRegions(k: KernelBuilder, spec: AlignRegionsSpec): LaunchSize {
  const { input, regions, images, output } = spec;
  const averages = spec.operation === "average";
  const [count, channels, height, width] = output.shape;
  const [region, row] = unravel(k, k.task, [count, height]);
  const along = (kind: "read" | "write", view: typeof input, i: IrValue) =>
    Pointer.to(k, kind, view)
      .plus(i.mul(k.size(view.strides[0])))
      .pin(k);
  const image = along("read", input, k.let(along("read", images, region).load("i64").convert("index")));
  const corners = along("read", regions, region);
  const [down, across] = [binsOf(k, spec, corners, 2), binsOf(k, spec, corners, 3)];

  const { lanes } = k.target;
  const padded = D.mul(D.ceilDiv(channels, lanes), lanes);
  /** The running result of each bin of the row, for each channel. */
  const totals = new Pointer("float32", k.scratch);
  const totalsOf = (column: IrValue) => totals.plus(column.mul(k.size(padded))).pin(k);
  const update = (first: Pointer, length: D.Dim, change: (total: IrValue) => IrValue) =>
    k.for(0, k.size(length), lanes, (i) => first.plus(i).store(k, change(first.plus(i).load("vf32"))));
  const countZero = (first: Pointer, length: D.Dim) => {
    if (!averages) update(first, length, (total) => total.max(0));
  };
  const samples = k.let(down.samples.convert("f32").mul(across.samples.convert("f32")));
  const initial = k.let(
    samples
      .eq(0)
      .select(constant(0, "f32"), averages ? 0 : -Infinity)
      .splat(),
  );
  update(totals, D.mul(width, padded), () => initial);

  function addSample(first: Pointer, rows: readonly Tap[], columns: readonly Tap[]): void {
    const pixels = rows.flatMap((y) =>
      columns.map((x) => ({
        stream: { first: image.plus(y.offset.add(x.offset)).pin(k), stride: k.size(input.strides[1]) },
        weight: k.let(y.weight.mul(x.weight).splat()),
        exists: k.let(y.exists.and(x.exists)),
      })),
    );
    const masks = pixels.map(({ exists }) => (exists.known ? undefined : k.let(exists.convert("i32").splat().ne(0))));
    forEachVector(k, channels, k.size(channels), (at) => {
      const total = pixels.reduce((sum, { stream, weight }, i) => {
        const given = asVector(read(k, stream, at));
        const value = masks[i]?.select(given, 0) ?? given;
        return k.let(averages ? weight.fma(value, sum) : sum.max(weight.mul(value)));
      }, first.plus(at.start).load("vf32"));
      first.plus(at.start).store(k, total);
    });
  }
  const addRow = (rows: readonly Tap[]) =>
    k.for(0, k.size(width), 1, (column) => {
      const first = totalsOf(column);
      forEachSample(
        k,
        across,
        column,
        (columns) => addSample(first, rows, columns),
        () => countZero(first, padded),
      );
    });
  forEachSample(k, down, row, addRow, () => countZero(totals, D.mul(width, padded)));

  const share = k.let(samples.eq(0).select(constant(1, "f32"), constant(1, "f32").div(samples)).splat());
  const result = along("write", output, region).plus(row.mul(k.size(output.strides[2])));
  k.for(0, k.size(width), 1, (column) => {
    const first = totalsOf(column);
    const to = { first: result.plus(column.mul(k.size(output.strides[3]))).pin(k), stride: k.size(output.strides[1]) };
    forEachVector(k, channels, k.size(channels), (at) => {
      const total = first.plus(at.start).load("vf32");
      write(k, to, at, averages ? total.mul(share) : total);
    });
  });
  const flops = D.mul(8 * Math.max(spec.samples, 1) ** 2, D.product(output.shape));
  return { tasks: D.mul(count, height), scratchBytes: D.mul(4, width, padded), flops };
}

export function alignRegions(s: Schedule, spec: AlignRegionsSpec): void {
  s.launch("align-regions", emitAlignRegions, spec);
}
