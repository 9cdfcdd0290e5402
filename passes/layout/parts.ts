/** A Slice along one axis, an output of a Split and a Gather of one index all take a part of an axis. */
import * as D from "../../src/dims/index.ts";
import { Fact, isOpen } from "../../src/graph/fact.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import { isOp } from "../../src/graph/op.ts";
import { ifDetermined } from "../../src/ops/context.ts";
import { indexedAxis } from "../../src/ops/index/indices.ts";
import { type SliceRange, sliceRanges, splitOf } from "../../src/ops/layout/slices.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";

/** Entries of an axis of `source` that follow each other. A Gather of a scalar index also drops the axis. */
export interface AxisPart {
  readonly source: OutletId;
  readonly axis: number;
  readonly start: D.Dim;
  readonly count: D.Dim;
}

/** Whether a range keeps all of its axis, in order. */
export const isWhole = ({ axis, count, step }: SliceRange, shape: D.Dims): boolean =>
  D.equals(count, shape[axis]) && (count === 1 || D.knownAtMost(1, step));

function rangeOf(patch: Rewriter, outlet: OutletId): Omit<AxisPart, "source"> | undefined {
  const node = patch.node(outlet.node);
  const op = patch.read(node);
  const shape = patch.shape(node.input());
  if (isOp(node.op, "Split")) {
    const { axis, sizes } = splitOf(op);
    return { axis, start: D.sum(sizes.slice(0, outlet.slot)), count: sizes[outlet.slot] };
  }
  if (isOp(node.op, "Slice")) {
    const ranges = sliceRanges(op).filter((range) => !isWhole(range, shape));
    return ranges.length === 1 && ranges[0].step === 1 ? ranges[0] : undefined;
  }
  const axis = indexedAxis(op);
  const indices = Fact.valuesOf(op.fact(1));
  const index = indices?.length === 1 && op.rank(1) < 2 ? indices[0] : undefined;
  if (typeof index !== "number") return undefined;
  return { axis, start: index < 0 ? D.add(shape[axis], index) : index, count: 1 };
}

export function partOf(patch: Rewriter, outlet: OutletId): AxisPart | undefined {
  const node = patch.node(outlet.node);
  if (!isOp(node.op, "Split", "Slice", "Gather") || node.unsupported !== undefined) return undefined;
  const range = ifDetermined(() => rangeOf(patch, outlet));
  return range && ![range.start, range.count].some(isOpen) ? { ...range, source: node.input() } : undefined;
}

export const endOf = ({ start, count }: Pick<AxisPart, "start" | "count">): D.Dim => D.add(start, count);

/** Stages a part, if it is the whole source or its bounds are a fixed way from the ends of the axis. */
export function sliced(patch: Rewriter, part: AxisPart): OutletId | undefined {
  const { source, axis, start } = part;
  const size = patch.shape(source)[axis];
  const end = endOf(part);
  if (start === 0 && D.equals(end, size)) return source;
  const bound = (position: D.Dim) => {
    const fromEnd = D.sub(position, size);
    if (typeof position === "number") return position;
    return typeof fromEnd === "number" ? (fromEnd < 0 ? fromEnd : D.MAX_SIZE) : undefined;
  };
  const first = bound(start);
  const last = bound(end);
  if (first === undefined || last === undefined) return undefined;
  return patch.op("Slice", [source], { starts: [first], ends: [last], axes: [axis] });
}

/** Gather copies a run for each index, so it keeps up with Slice and Transpose only where the runs are this long. */
const MIN_RUN = 16;

/** The most indices that are worth storing to save a node or two. */
const MAX_INDICES = 1024;

/** Whether a Gather is a good way to reorder an axis. Symbolic sizes are taken to be large. */
export function suitsGather(shape: D.Dims, axis: number): boolean {
  const size = shape[axis];
  const run = D.product(shape.slice(axis + 1));
  return typeof size === "number" && size <= MAX_INDICES && (typeof run !== "number" || run >= MIN_RUN);
}
