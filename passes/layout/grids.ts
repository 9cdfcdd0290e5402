/** Exporters write x[rows, columns], for two ranges, as a lookup of computed indices. It only takes a corner of x. */
import * as D from "../../src/dims/index.ts";
import { dependsOnData, Fact } from "../../src/graph/fact.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { known } from "../../src/ops/context.ts";
import { indexedAxis } from "../../src/ops/index/indices.ts";
import { concatAxis } from "../../src/ops/layout/joins.ts";
import { scalarAt } from "../../src/rewrite/pattern.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { range } from "../../src/tensor/shape.ts";
import { fillOf } from "../clean/fills.ts";
import { dimsTensor, reshapeTo } from "../shapes/emit.ts";
import { RESHAPES } from "./chains.ts";
import { ifCheaper } from "./savings.ts";
import { type Dims, permuted } from "./shuffle.ts";

const MAX_DEPTH = 8;

const withoutOnes = (shape: Dims) => shape.filter((dim) => dim !== 1);

/** The one number that a tensor holds, if sizes decide it. */
function soleValue(patch: Rewriter, outlet: OutletId): D.Dim | undefined {
  const values = Fact.valuesOf(patch.fact(outlet));
  return values?.length === 1 && !dependsOnData(values[0]) ? values[0] : undefined;
}

/** For int64 indices with value[i, j, …] = a·i + b·j + …, the slope along each axis whose size is not 1. */
function slopesOf(patch: Rewriter, value: OutletId, depth = 0): Dims | undefined {
  const [node, shape] = [patch.node(value.node), patch.shape(value)];
  if (depth > MAX_DEPTH || patch.dtype(value) !== "int64") return undefined;
  if (fillOf(patch, value) === 0) return withoutOnes(shape).map(() => 0);
  if (isOp(node.op, "Range")) {
    const counts = scalarAt(patch, node.input(0)) === 0 && scalarAt(patch, node.input(2)) === 1;
    return counts ? withoutOnes(shape).map(() => 1) : undefined;
  }
  if (isOp(node.op, ...RESHAPES)) {
    const keepsAxes = D.sameDims(withoutOnes(patch.shape(node.input())), withoutOnes(shape));
    return keepsAxes ? slopesOf(patch, node.input(), depth + 1) : undefined;
  }
  const broadcast = (slot: number): Dims => {
    const own = patch.shape(node.input(slot));
    const slopes = [...known(slopesOf(patch, node.input(slot), depth + 1))];
    return shape.flatMap((dim, axis) => {
      const size = own[axis + own.length - shape.length] ?? 1;
      if (size === 1) return dim === 1 ? [] : 0;
      return known(D.equals(size, dim) ? slopes.shift() : undefined);
    });
  };
  if (isOp(node.op, "Expand")) return broadcast(0);
  if (isOp(node.op, "Add")) {
    const [left, right] = [0, 1].map(broadcast);
    return left.map((slope, axis) => D.add(slope, right[axis]));
  }
  if (!isOp(node.op, "Mul")) return undefined;
  const slot = soleValue(patch, node.input(1)) === undefined ? 0 : 1;
  const factor = known(soleValue(patch, node.input(slot)));
  return broadcast(1 - slot).map((slope) => D.mul(slope, factor));
}

/** source[: extents[0], : extents[1], …] */
interface Corner {
  readonly source: OutletId;
  readonly extents: Dims;
}

/** gather(flatten(x), i·columns + j) */
function flatCorner(patch: Rewriter, node: Node): Corner | undefined {
  const slopes = indexedAxis(patch.read(node)) === 0 ? slopesOf(patch, node.input(1)) : undefined;
  const source = patch.producer(node, 0, ...RESHAPES)?.input();
  if (!slopes || !source || patch.shape(node.input()).some((dim, axis) => axis > 0 && dim !== 1)) return undefined;
  const [sizes, grid] = [source, node.input(1)].map((value) => withoutOnes(patch.shape(value)));
  const strides = sizes.map((_, axis) => D.product(sizes.slice(axis + 1)));
  // With two axes of other lengths, a row that is too long could run on into the next without leaving the tensor.
  if (!D.sameDims(slopes, strides) || sizes.filter((size, axis) => !D.equals(size, grid[axis])).length > 1) return;
  return { source, extents: patch.shape(source).map((size) => (size === 1 ? 1 : known(grid.shift()))) };
}

/** gatherND(x, stack(i, j)) */
function stackedCorner(patch: Rewriter, node: Node): Corner | undefined {
  const [source, stack] = [node.input(), patch.producer(node, 1, "Concat")];
  if (!stack || patch.read(node).flag("batch_dims")) return undefined;
  const [shape, rank] = [patch.shape(stack.output()), patch.shape(source).length];
  if (concatAxis(patch.read(stack)) !== shape.length - 1 || stack.inputs.length !== rank) return undefined;
  const grid = withoutOnes(shape.slice(0, -1));
  let next = 0;
  const extents = stack.sources().map((coordinate) => {
    const fits = D.sameDims(patch.shape(coordinate), shape.with(-1, 1));
    const slopes = known(fits ? slopesOf(patch, coordinate) : undefined);
    if (slopes.every((slope) => slope === 0)) return 1;
    return known(slopes.every((slope, axis) => slope === Number(axis === next)) ? grid[next++] : undefined);
  });
  return next === grid.length ? { source, extents } : undefined;
}

export const sliceGrid = rule({
  name: "slice-grid",
  equation: "x[range(m), range(n)] = x[: m, : n], as a GatherND or as a Gather from the flattened x",
  exact: true,
  on: ["Gather", "GatherND"],
  rewrite(node, patch) {
    if (patch.fact(node.output()).values || patch.constantAt(node.input(1))) return;
    const corner = (isOp(node.op, "Gather") ? flatCorner : stackedCorner)(patch, node);
    if (!corner) return;
    const { source, extents } = corner;
    const axes = range(extents.length).filter((axis) => !D.equals(extents[axis], patch.shape(source)[axis]));
    const sliced = () => {
      const ends = known(dimsTensor(patch, permuted(extents, axes), undefined, { near: [source] }));
      return patch.op("Slice", [source, axes.map(() => 0), ends, axes]);
    };
    const result = reshapeTo(patch, axes.length > 0 ? sliced() : source, patch.shape(node.output()));
    return result && ifCheaper(patch.replace(node, result));
  },
});
