/** Exporters read and write x[rows, columns], for two ranges, through computed indices. It is only a block of x. */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { known } from "../../src/ops/context.ts";
import { indexedAxis } from "../../src/ops/index/indices.ts";
import { reductionOf } from "../../src/ops/index/scatters.ts";
import { concatAxis } from "../../src/ops/layout/joins.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { range } from "../../src/tensor/shape.ts";
import { dimsTensor, reshapeTo } from "../shapes/emit.ts";
import { RESHAPES } from "./chains.ts";
import { type AxisPart, endOf, sliced } from "./parts.ts";
import { rampOf, withoutOnes } from "./ramps.ts";
import { ifCheaper } from "./savings.ts";
import { permuted } from "./shuffle.ts";

/** source[: extents[0], : extents[1], …] */
interface Corner {
  readonly source: OutletId;
  readonly extents: D.Dims;
}

/** gather(flatten(x), i·columns + j) */
function flatCorner(patch: Rewriter, node: Node): Corner | undefined {
  const source = patch.producer(node, 0, ...RESHAPES)?.input();
  const ramp = source && indexedAxis(patch.read(node)) === 0 ? rampOf(patch, node.input(1)) : undefined;
  if (ramp?.start !== 0 || !source || patch.shape(node.input()).some((dim, axis) => axis > 0 && dim !== 1))
    return undefined;
  const [sizes, grid] = [source, node.input(1)].map((value) => withoutOnes(patch.shape(value)));
  const strides = sizes.map((_, axis) => D.product(sizes.slice(axis + 1)));
  // With two axes of other lengths, a row that is too long could run on into the next without leaving the tensor.
  if (!D.sameDims(ramp.slopes, strides) || sizes.filter((size, axis) => !D.equals(size, grid[axis])).length > 1) return;
  return { source, extents: patch.shape(source).map((size) => (size === 1 ? 1 : known(grid.shift()))) };
}

/** The range of an axis that a block covers. */
type BlockSpan = Omit<AxisPart, "source">;

/** The block of the leading axes that the indices stack(i, j) of a GatherND or ScatterND walk, in order. */
function stackedBlock(patch: Rewriter, node: Node): BlockSpan[] | undefined {
  const stack = patch.producer(node, 1, "Concat");
  if (!stack) return undefined;
  const shape = patch.shape(stack.output());
  if (concatAxis(patch.read(stack)) !== shape.length - 1) return undefined;
  const grid = withoutOnes(shape.slice(0, -1));
  let next = 0;
  const spans = stack.sources().map((coordinate, axis) => {
    const fits = D.sameDims(patch.shape(coordinate), shape.with(-1, 1));
    const { start, slopes } = known(fits ? rampOf(patch, coordinate) : undefined);
    if (slopes.every((slope) => slope === 0)) return { axis, start, count: 1 };
    const count = known(slopes.every((slope, at) => slope === Number(at === next)) ? grid[next++] : undefined);
    return { axis, start, count };
  });
  return next === grid.length ? spans : undefined;
}

/** gatherND(x, stack(i, j)) */
function stackedCorner(patch: Rewriter, node: Node): Corner | undefined {
  const source = node.input();
  const spans = patch.read(node).flag("batch_dims") ? undefined : stackedBlock(patch, node);
  if (spans?.length !== patch.shape(source).length || spans.some(({ start }) => start !== 0)) return undefined;
  return { source, extents: spans.map(({ count }) => count) };
}

export const sliceGrid = rule({
  name: "slice-grid",
  equation: "x[range(m), range(n)] = x[: m, : n], as a GatherND or as a Gather from the flattened x",
  exact: true,
  on: ["Gather", "GatherND"],
  rewrite(node, patch) {
    if (patch.fact(node.output()).values) return;
    const corner = (isOp(node.op, "Gather") ? flatCorner : stackedCorner)(patch, node);
    if (!corner) return;
    const { source, extents } = corner;
    const axes = range(extents.length).filter((axis) => !D.equals(extents[axis], patch.shape(source)[axis]));
    const cut = () => {
      const ends = known(dimsTensor(patch, permuted(extents, axes), undefined, { near: [source] }));
      return patch.op("Slice", [source, axes.map(() => 0), ends, axes]);
    };
    const result = reshapeTo(patch, axes.length > 0 ? cut() : source, patch.shape(node.output()));
    return result && ifCheaper(patch.replace(node, result));
  },
});

/** `source`, with `block` in the place of these spans. */
function withBlock(
  patch: Rewriter,
  source: OutletId,
  [span, ...others]: readonly BlockSpan[],
  block: OutletId,
): OutletId {
  if (!span) return block;
  const { axis, start } = span;
  const end = endOf(span);
  const take = (from: D.Dim, to: D.Dim) => known(sliced(patch, { source, axis, start: from, count: D.sub(to, from) }));
  const side = (from: D.Dim, to: D.Dim) => (D.equals(from, to) ? [] : [take(from, to)]);
  const middle = withBlock(patch, take(start, end), others, block);
  const parts = [...side(0, start), middle, ...side(end, patch.shape(source)[axis])];
  return parts.length > 1 ? patch.op("Concat", parts, { axis }) : middle;
}

export const assignBlock = rule({
  name: "assign-block",
  equation: "scatterND(x, indices of x[a : b], y) = concat(x[: a], y, x[b :]), and so along several axes",
  exact: true,
  on: ["ScatterND"],
  rewrite(node, patch) {
    if (patch.fact(node.output()).values || reductionOf(patch.read(node)) !== "none") return;
    const shape = patch.shape(node.input());
    const spans = known(stackedBlock(patch, node)).map((span) =>
      D.knownAtMost(span.start, -1) ? { ...span, start: D.add(span.start, shape[span.axis]) } : span,
    );
    const isInside = (span: BlockSpan) => D.knownAtMost(0, span.start) && D.knownAtMost(endOf(span), shape[span.axis]);
    if (!spans.every(isInside)) return;
    const extents = shape.map((size, axis) => spans[axis]?.count ?? size);
    const result = withBlock(patch, node.input(), spans, known(reshapeTo(patch, node.input(2), extents)));
    return D.sameDims(patch.shape(result), shape) ? ifCheaper(patch.replace(node, result)) : undefined;
  },
});
