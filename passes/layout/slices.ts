/** Rules on ops that take parts of a tensor. */
import * as D from "../../src/dims/index.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { known, type OpContext } from "../../src/ops/context.ts";
import { indexedAxis } from "../../src/ops/index/indices.ts";
import { padsOf } from "../../src/ops/layout/pad.ts";
import { sliceRanges } from "../../src/ops/layout/slices.ts";
import { resizeOf } from "../../src/ops/resample/resize.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { RESHAPES, rearranged } from "./chains.ts";
import { isWhole } from "./parts.ts";
import { ifCheaper } from "./savings.ts";

/** For each op, whether a result that has the input's shape is the input. */
const KEEPS_ALL: Record<string, (op: OpContext) => boolean> = {
  Slice: (op) => sliceRanges(op).every((range) => isWhole(range, op.shape(0))),
  Pad: (op) => [padsOf(op).before, padsOf(op).after].flat().every((amount) => amount === 0),
  Tile: () => true,
  Split: (op) => op.outputCount === 1,
  Gather: (op) => op.rank(1) === 1 && op.ints(1).every((index, place) => index === place),
  Resize(op) {
    const { scales = [], region, transform } = resizeOf(op);
    return !region && transform !== "tf_half_pixel_for_nn" && scales.every((scale) => scale === 1);
  },
};

export const skipCopy = rule({
  name: "skip-copy",
  equation: "slice(x) = x where it keeps every element in its place; likewise pad, tile, split, gather and resize",
  exact: true,
  on: Object.keys(KEEPS_ALL),
  rewrite(node, patch) {
    if (!D.sameDims(patch.shape(node.input()), patch.shape(node.output()))) return;
    return KEEPS_ALL[node.op.type](patch.read(node)) ? patch.replace(node, node.input()) : undefined;
  },
});

/** A Slice along one axis, as it is written. */
interface SliceBounds {
  readonly start: number;
  readonly end: number;
  readonly step: number;
}

/** By axis. Where the sizes allow, the bounds count from the front. */
function boundsOf(op: OpContext): Map<number, SliceBounds> {
  const bounds = new Map<number, SliceBounds>();
  for (const [index, range] of sliceRanges(op).entries()) {
    if (isWhole(range, op.shape(0))) continue;
    const { axis, start, count, step } = range;
    if (typeof start === "number" && typeof count === "number" && typeof step === "number" && step > 0) {
      bounds.set(axis, { start, end: start + count * step, step });
    } else {
      const written = op.has("steps") ? op.ints("steps")[index] : 1;
      bounds.set(axis, { start: op.ints("starts")[index], end: op.ints("ends")[index], step: written });
    }
  }
  return bounds;
}

/** Undefined unless both walk forwards from the front. */
function composed(inner: SliceBounds, outer: SliceBounds): SliceBounds | undefined {
  if ([inner, outer].flatMap(Object.values).some((value) => value < 0)) return undefined;
  const place = (index: number) => Math.min(inner.start + index * inner.step, inner.end);
  return { start: place(outer.start), end: place(outer.end), step: Math.min(inner.step * outer.step, D.MAX_SIZE) };
}

export const mergeSlices = rule({
  name: "merge-slices",
  equation: "slice(slice(x, a), b) = slice(x, a∘b)",
  exact: true,
  on: ["Slice"],
  rewrite(outer, patch) {
    const inner = patch.producer(outer, 0, "Slice");
    if (!inner) return;
    const bounds = boundsOf(patch.read(inner));
    for (const [axis, second] of boundsOf(patch.read(outer))) {
      const first = bounds.get(axis);
      bounds.set(axis, first ? known(composed(first, second)) : second);
    }
    const all = [...bounds.values()];
    // Runtimes disagree on a backward walk that ends beyond the axis.
    if (all.length === 0 || all.some(({ end, step }) => step < 0 && end >= D.MAX_SIZE)) return;
    const starts = all.map(({ start }) => start);
    const ends = all.map(({ end }) => end);
    const steps = all.some(({ step }) => step !== 1) ? { steps: all.map(({ step }) => step) } : {};
    return patch.replace(
      outer,
      patch.op("Slice", [inner.input()], { starts, ends, axes: [...bounds.keys()], ...steps }),
    );
  },
});

/** The one index that a Slice takes, of an axis that a Squeeze then requires to have size 1. */
function soleIndex(patch: Rewriter, slice: Node, reshape: Node): { axis: number; index: number } | undefined {
  const [first, ...others] = boundsOf(patch.read(slice));
  if (!first || others.length > 0) return undefined;
  const [axis, { start, end, step }] = first;
  const shape = patch.shape(slice.output());
  const isOne = step === 1 && (start === -1 ? end >= D.MAX_SIZE : end === start + 1);
  const squeezed = isOp(reshape.op, "Squeeze") ? patch.read(reshape).ints("axes", []) : [];
  const isThere = shape[axis] === 1 || squeezed.includes(axis) || squeezed.includes(axis - shape.length);
  const dropsAxis = D.sameDims(shape.toSpliced(axis, 1), patch.shape(reshape.output()));
  return isOne && isThere && dropsAxis ? { axis, index: start } : undefined;
}

export const gatherSqueezedSlice = rule({
  name: "gather-squeezed-slice",
  equation: "squeeze(x[i : i + 1]) = gather(x, i)",
  exact: true,
  on: ["Squeeze", "Reshape"],
  rewrite(node, patch) {
    const slice = patch.producer(node, 0, "Slice");
    const found = slice && soleIndex(patch, slice, node);
    return (
      found && ifCheaper(patch.replace(node, patch.op("Gather", [slice.input(), found.index], { axis: found.axis })))
    );
  },
});

export const reshapeIndices = rule({
  name: "reshape-indices",
  equation: "reshape(gather(x, i)) = gather(x, reshape(i)), where only the axes of i change",
  exact: true,
  on: RESHAPES,
  rewrite(node, patch) {
    const gather = patch.producer(node, 0, "Gather");
    if (!gather || patch.fact(node.output()).values) return;
    const op = patch.read(gather);
    const to = patch.shape(node.output());
    const axis = indexedAxis(op);
    const from = op.shape(0);
    const shape = to.slice(axis, Math.max(axis, axis + to.length - from.length + 1));
    if (!D.sameDims(from.toSpliced(axis, 1, ...shape), to)) return;
    if (!D.equals(D.product(shape), D.product(op.shape(1)))) return;
    const indices = rearranged(patch, gather.input(1), [{ shape }]);
    return ifCheaper(patch.replace(node, patch.op("Gather", [gather.input(), indices], { axis })));
  },
});
