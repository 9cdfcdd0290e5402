/** Rules on the sibling ops that share out one axis of a tensor. */

import * as D from "../../src/dims/index.ts";
import { present } from "../../src/errors.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { known } from "../../src/ops/context.ts";
import { isReshape } from "../../src/ops/traits.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { range } from "../../src/tensor/shape.ts";
import { dimsTensor } from "../shapes/emit.ts";
import { netCost, plansFor, rearranged } from "./chains.ts";
import { type AxisPart, endOf, partOf } from "./parts.ts";
import { ifCheaper, readersOf } from "./savings.ts";
import { type LayoutStep, permuted } from "./shuffle.ts";

interface SplitBranch extends AxisPart {
  readonly value: OutletId;
}

/** A node's parts and those of its siblings, in order, if they fill an axis. */
function branchesOf(patch: Rewriter, node: Node): SplitBranch[] | undefined {
  const first = partOf(patch, node.output());
  // Parts of a shape are for the rules on shape programs.
  if (first?.start !== 0 || patch.fact(first.source).values || patch.constantAt(first.source)) return undefined;
  const isSplit = isOp(node.op, "Split");
  const siblings = isSplit ? [node] : readersOf(patch, first.source).filter(({ op }) => !isOp(op, "Split"));
  const rest = siblings
    .flatMap(({ outputs }) => outputs.slice(0, MAX_BRANCHES))
    .flatMap(({ id }) => {
      const part = id === node.output() ? undefined : partOf(patch, id);
      return part?.source === first.source && part.axis === first.axis ? [{ ...part, value: id }] : [];
    });
  const branches = [{ ...first, value: node.output() }];
  for (let end = endOf(first); !D.equals(end, patch.shape(first.source)[first.axis]); ) {
    const next = rest.findIndex(({ start }) => D.equals(start, end));
    if (next < 0) return undefined;
    end = endOf(rest[next]);
    branches.push(...rest.splice(next, 1));
  }
  return branches.length > 1 ? branches : undefined;
}

function splitInto(patch: Rewriter, x: OutletId, axis: number, values: readonly OutletId[]): Rewriter | undefined {
  const sizes = values.map((value) => patch.shape(value)[axis]);
  const results = D.isStatic(sizes)
    ? patch.ops("Split", [x], { axis, split: sizes }, values.length)
    : patch.ops("Split", [x, known(dimsTensor(patch, sizes, undefined, { near: [x] }))], { axis }, values.length);
  for (const [slot, value] of values.entries()) patch.shunt(value, results[slot]);
  return ifCheaper(patch);
}

/** onnxruntime has no Split for the other types. */
const SPLIT_TYPES = ["float32", "float16", "float64", "int32", "int64", "int8", "uint8"];

const MAX_BRANCHES = 64;

export const splitSiblings = rule({
  name: "split-siblings",
  equation: "(x[: k], x[k :]) = split(x)",
  exact: true,
  on: ["Slice", "Gather"],
  rewrite(node, patch) {
    const branches = SPLIT_TYPES.includes(patch.dtype(node.input())) ? branchesOf(patch, node) : undefined;
    const values = branches?.map(({ value }) => value);
    if (!values?.every((value) => patch.shape(value).length === patch.shape(node.input()).length)) return;
    return splitInto(patch, node.input(), present(branches)[0].axis, values);
  },
});

/** A value after the reshape that is its only reader, if it has one. */
function reshaped(patch: Rewriter, value: OutletId): OutletId {
  const [reader] = patch.isReadOnce(value) ? readersOf(patch, value) : [];
  return reader && isReshape(reader.op) && reader.input() === value ? reader.output() : value;
}

/** The ways to lay out the source so that the branches, in these shapes, lie side by side along an axis. */
function layoutsFor(from: D.Dims, branches: readonly SplitBranch[], shapes: readonly D.Dims[]) {
  const { axis } = branches[0];
  const [first] = shapes;
  // An axis of which each branch takes one entry may stand anywhere.
  const places = branches.every(({ count }) => count === 1) ? range(from.length) : [axis];
  return places.flatMap((place) => {
    const perm = range(from.length).toSpliced(axis, 1).toSpliced(place, 0, axis);
    const outer = D.product(permuted(from, perm).slice(0, place));
    const inner = D.product(permuted(from, perm).slice(place + 1));
    return range(first.length).flatMap((along) => {
      const liesAlong = (shape: D.Dims, slot: number) =>
        D.sameDims(shape.toSpliced(along, 1), first.toSpliced(along, 1)) &&
        shape.length === first.length &&
        D.equals(D.product(shape.slice(along)), D.mul(branches[slot].count, inner));
      if (!D.equals(D.product(first.slice(0, along)), outer) || !shapes.every(liesAlong)) return [];
      const steps: LayoutStep[] = [{ perm }, { shape: first.with(along, D.sum(shapes.map((shape) => shape[along]))) }];
      return [{ along, steps, isFixed: typeof first[along] === "number" }];
    });
  });
}

export const reshapeBeforeSplit = rule({
  name: "reshape-before-split",
  equation: "map(reshape, split(x)) = split(reshape(x)), also for the Slices or Gathers that share out an axis",
  exact: true,
  on: ["Split", "Slice", "Gather"],
  rewrite(node, patch) {
    const x = node.input();
    const branches = SPLIT_TYPES.includes(patch.dtype(x)) ? branchesOf(patch, node) : undefined;
    if (!branches) return;
    const values = branches.map(({ value }) => reshaped(patch, value));
    if (isOp(node.op, "Split") && values.every((value) => value.node === node.id)) return;
    const shapes = values.map((value) => patch.shape(value));
    const [best] = layoutsFor(patch.shape(x), branches, shapes)
      .map((layout) => ({ ...layout, cost: netCost(plansFor(patch, x, layout.steps)[0]) + Number(!layout.isFixed) }))
      .sort((a, b) => a.cost - b.cost);
    return best && splitInto(patch, rearranged(patch, x, best.steps), best.along, values);
  },
});
