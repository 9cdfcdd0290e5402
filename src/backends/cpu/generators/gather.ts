/** Gather and scatter kernels. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { RangeCheck } from "../../../plan/data-checks.ts";
import type { Indexed, Lookup } from "../../../plan/kernel-calls.ts";
import { coalesce, splitLast } from "../../../plan/loop-axes.ts";
import type { Formula } from "../../../tensor/formula.ts";
import { range } from "../../../tensor/shape.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { type IrValue, lift } from "../ir/value.ts";
import { forEachPosition } from "../loops/axes.ts";
import { emitFormula } from "../loops/formula.ts";
import { forEachVector, type Stream, streamsAlong } from "../loops/lanes.ts";
import { Pointer } from "../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { asBits, emitCopyRun, forEachRun } from "./pointwise.ts";

const viewsOf = ({ base, lookups }: Indexed) => [base, ...lookups.map(({ indices }) => indices)];

const checksOf = ({ lookups }: Indexed): RangeCheck[] =>
  lookups.map(({ indices, extent }) => ({ kind: "index", values: indices, size: extent }));

/**
 * Loops over a run of a plain view and an indexed view together. If the whole run has the same indices it is visited at
 * once, and otherwise an element at a time.
 */
function forEachStretch(
  k: KernelBuilder,
  lookups: readonly Lookup[],
  [plain, base, ...indices]: readonly Stream[],
  [extent, count]: readonly [D.Dim, IrValue],
  visit: (plain: Stream, indexed: Stream, extent: D.Dim, count: IrValue) => void,
): void {
  const varies = (n: number) => indices[n].stride.known !== 0;
  const follow = (first: Pointer, which: readonly number[], i: IrValue) =>
    which.reduce((at, n) => {
      const size = k.size(lookups[n].extent).convert("i64");
      const given = k.let(indices[n].first.plus(i.mul(indices[n].stride)).load("i64"));
      const index = k.let(given.lt(0).select(given.add(size), given));
      k.if(index.lt(0).or(size.le(index)), () => k.fail());
      return at.plus(index.convert("index").mul(k.size(lookups[n].stride))).pin(k);
    }, first);
  const [varying, shared] = [true, false].map((is) => range(lookups.length).filter((n) => varies(n) === is));
  const first = follow(base.first, shared, lift(0));
  const lone = (at: Pointer): Stream => ({ first: at, stride: lift(1) });
  if (varying.length === 0) visit(plain, { ...base, first }, extent, count);
  else
    k.for(0, count, 1, (i) => {
      const chosen = follow(first.plus(i.mul(base.stride)), varying, i);
      visit(lone(plain.first.plus(i.mul(plain.stride))), lone(chosen), 1, lift(1));
    });
}

const emitGather = (k: KernelBuilder, { from, to }: { from: Indexed; to: View }): LaunchSize => ({
  tasks: forEachRun(k, [to, ...viewsOf(from)], (streams, ...run) =>
    forEachStretch(k, from.lookups, streams, run, (output, data, extent, count) =>
      emitCopyRun(k, [output, data], extent, count),
    ),
  ),
  checks: checksOf(from),
});

export function gather(s: Schedule, from: Indexed, to: View): void {
  s.launch("gather", emitGather, { from: { ...from, base: asBits(from.base) }, to: asBits(to) });
}

/** Several updates may write the same element, so one task makes them all, in row-major order. */
function emitScatter(
  k: KernelBuilder,
  { from, to, combine }: { from: View; to: Indexed; combine?: Formula },
): LaunchSize {
  const views = [from, ...viewsOf(to)];
  const [outer, inner] = splitLast(coalesce(views, range(from.shape.length)), views.length);
  const origins = views.map((view, i) => Pointer.to(k, i === 1 ? "write" : "read", view));
  forEachPosition(k, origins, outer, (at) => {
    const run = [inner.extent, k.size(inner.extent)] as const;
    forEachStretch(k, to.lookups, streamsAlong(k, at, inner), run, (update, target, extent, count) => {
      if (combine) forEachVector(k, extent, count, (lanes) => emitFormula(k, combine, [target, target, update], lanes));
      else emitCopyRun(k, [target, update], extent, count);
    });
  });
  return { tasks: D.min(D.product(from.shape), 1), checks: checksOf(to) };
}

/** `combine` is a formula of the present element and the update. Without it, the last update wins. */
export function scatter(s: Schedule, from: View, to: Indexed, combine?: Formula): void {
  const spec = combine ? { from, to, combine } : { from: asBits(from), to: { ...to, base: asBits(to.base) } };
  s.launch("scatter", emitScatter, spec);
}
