/** The ways to write an operand that gives sizes to an op, all with the same effect. */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { ifDetermined } from "../../src/ops/context.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { reshapeTo } from "./emit.ts";
import { positivity } from "./positive.ts";
import { contentsOf } from "./size-index.ts";
import { type ReshapeTarget, targetsFor } from "./targets.ts";

/** Expand broadcasts, so a size that the input has already may be 1, and leading 1s may go. */
function expandTargets(node: Node, patch: Rewriter, entries: readonly D.Dim[]): ReshapeTarget[] {
  const from = patch.shape(node.input());
  const to = patch.shape(node.output());
  const added = to.length - from.length;
  const missing = to.length - entries.length;
  const ones = entries.map((dim, i) => (D.equals(dim, from[i + missing - added] ?? 1) ? 1 : dim));
  const first = ones.findIndex((dim) => dim !== 1);
  const trimmed = added === 0 && first > 0 ? [ones.slice(first)] : [];
  return [ones, ...trimmed, to].map((dims) => ({ entries: dims }));
}

/** What else could stand as the computed second input of a Reshape or an Expand. */
export function otherTargets(node: Node, patch: Rewriter): ReshapeTarget[] {
  const entries = node.inputs[1] && contentsOf(patch.fact(node.inputs[1]))?.dims;
  if (!entries) return [];
  if (isOp(node.op, "Expand")) return ifDetermined(() => expandTargets(node, patch, entries)) ?? [];
  const to = isOp(node.op, "Reshape") ? patch.fact(node.output()).shape : undefined;
  if (!to) return [];
  return targetsFor(patch, patch.fact(node.input()).shape, to, patch.read(node).flag("allowzero") ? [] : entries);
}

export const constantReshape = rule({
  name: "constant-reshape",
  equation: "reshape(x, computed) = reshape(x, constant), with 0 and -1 for the sizes that vary",
  exact: true,
  on: ["Reshape"],
  rewrite(node, patch) {
    if (!node.inputs[1] || patch.constantAt(node.inputs[1])) return;
    const result = reshapeTo(patch, node.input(), patch.shape(node.output()), { budget: -1 });
    return result && patch.replace(node, result);
  },
});

export const constantExpand = rule({
  name: "constant-expand",
  equation: "expand(x, computed) = expand(x, constant), with 1 for the sizes that x has",
  exact: true,
  on: ["Expand"],
  rewrite(node, patch) {
    const target = otherTargets(node, patch)
      .map(({ entries }) => entries)
      .find(D.isStatic);
    return target && patch.replace(node, patch.op("Expand", [node.input(), target]));
  },
});

/** A position on an axis as a constant, for a walk forwards. */
function constantBound(bound: D.Dim, size: D.Dim, open: bigint, patch: Rewriter): bigint | undefined {
  if (typeof bound === "number") return BigInt(bound);
  if (D.knownAtMost(size, bound)) return open;
  const offset = D.sub(bound, size);
  if (typeof offset !== "number") return undefined;
  // A computed bound below 0 counts from the end again, which comes to the same only on an axis shorter than 2.
  return offset >= -2 || positivity(patch)(D.add(bound, 1)) ? BigInt(offset) : undefined;
}

export const constantSliceBounds = rule({
  name: "constant-slice-bounds",
  equation: "x[n - i : n] = x[-i :], where the axis has size n",
  exact: true,
  on: ["Slice"],
  rewrite(node, patch) {
    const computed = [1, 2].map((slot) => node.inputs[slot] && contentsOf(patch.fact(node.input(slot))));
    if (!computed.some(Boolean)) return;
    const op = patch.read(node);
    const shape = op.shape(0);
    const axes = op.axes(op.ints("axes", range(op.dims("starts").length)), shape.length);
    if (op.ints("steps", []).some((step) => step < 0)) return;
    const inputs = [...node.inputs];
    for (const [index, contents] of computed.entries()) {
      if (!contents) continue;
      const open = 2n ** (contents.dtype === "int32" ? 31n : 63n) - 1n;
      const bounds = contents.dims.map((bound, i) => constantBound(bound, shape[axes[i]], open, patch));
      if (!bounds.every((bound) => bound !== undefined)) continue;
      inputs[index + 1] = patch.constant(Tensor.from(bounds, contents.shape, contents.dtype));
    }
    const isSame = (input: OutletId | undefined, slot: number) => input === node.inputs[slot];
    return inputs.every(isSame) ? undefined : patch.replaceAll(node, patch.copy(node, inputs));
  },
});
