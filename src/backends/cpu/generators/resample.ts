/** Resampling along one axis, from a table of samples. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { BlendSpec } from "../../../plan/kernel-calls.ts";
import { range } from "../../../tensor/shape.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import type { IrValue } from "../ir/value.ts";
import { asVector, forEachVector, type Lanes, read, type Stream, write } from "../loops/lanes.ts";
import type { Pointer } from "../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { forEachRun } from "./pointwise.ts";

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
      return ({ start }) => {
        const sample = from.first.plus(start.mul(from.stride).add(distance(first.plus(start.mul(index.stride)))));
        return [factors.first.plus(start.mul(weight.stride)), sample].map((at) => k.let(at.load("f32").splat()));
      };
    }
    const readers = range(taps).map(tapAt);
    function blendAt(lanes: Lanes): void {
      // A sample with a weight of 0 may be infinite, and must not turn the sum into NaN.
      const terms = readers
        .map((reader) => reader(lanes))
        .map(([factor, sample]) => factor.ne(0).select(factor.mul(sample), 0));
      write(k, to, lanes, k.let(terms.reduce((a, b) => a.add(b))));
    }
    // Along the resampled axis itself, each result has samples of its own, and so goes by itself.
    if (index.stride.known === 0) forEachVector(k, extent, count, blendAt);
    else k.for(0, count, 1, (start) => blendAt({ start, count: k.size(1) }));
  });
  return { tasks, flops: D.mul(2 * taps, D.product(shape)) };
}

/** The taps of an output lie side by side in both tables. */
export function blend(s: Schedule, spec: BlendSpec): void {
  s.launch("blend", emitBlend, spec);
}
