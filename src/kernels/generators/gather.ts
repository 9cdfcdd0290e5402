import type * as D from "../../dims/index.ts";
import type { View } from "../contract.ts";
import type { Builder } from "../ir/builder.ts";
import { lift, type Value } from "../ir/value.ts";
import type { Stream } from "../loops/lanes.ts";
import type { Schedule, Work } from "../schedule.ts";
import { asBits, emitCopyRun, forEachRun } from "./pointwise.ts";

/** output[...before, ...at, ...after] = data[...before, indices[...at], ...after] */
export interface GatherSpec {
  readonly data: View;
  /** A negative index counts from the end, and one out of range fails the run. */
  readonly indices: View;
  readonly axis: number;
  readonly output: View;
}

function emitGather(k: Builder, { data, indices, axis, output }: GatherSpec): Work {
  const { shape } = output;
  const still = (strides: readonly D.Dim[]) => strides.map(() => 0);
  const views = [
    output,
    { ...data, shape, strides: data.strides.toSpliced(axis, 1, ...still(indices.strides)) },
    { ...indices, shape, strides: data.strides.flatMap((_, i) => (i === axis ? indices.strides : 0)) },
  ];
  const size = k.size(data.shape[axis]).convert("i64");

  function copyAtIndex([to, from, at]: readonly Stream[], extent: D.Dim, count: Value): void {
    const given = k.let(at.first.load("i64"));
    const index = k.let(given.lt(0).select(given.add(size), given));
    k.if(index.lt(0).or(size.le(index)), () => k.fail());
    const first = from.first.plus(index.convert("index").mul(k.size(data.strides[axis]))).pin(k);
    emitCopyRun(k, [to, { ...from, first }], extent, count);
  }

  const tasks = forEachRun(k, views, (streams, extent, count) => {
    const sharesOneIndex = streams[2].stride.known === 0;
    const entry = (i: Value) =>
      streams.map(({ first, stride }) => ({ first: first.plus(i.mul(stride)), stride: lift(1) }));
    if (sharesOneIndex) copyAtIndex(streams, extent, count);
    else k.for(0, count, 1, (i) => copyAtIndex(entry(i), 1, lift(1)));
  });
  return { tasks };
}

export function gather(s: Schedule, { data, indices, axis, output }: GatherSpec): void {
  s.launch("gather", emitGather, { data: asBits(data), indices, axis, output: asBits(output) });
}
