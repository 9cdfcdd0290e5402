/** Moves affine maps up or down the graph, until a layer's parameters or another map take them in. */

import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { concrete, ifDetermined, known } from "../../src/ops/context.ts";
import { splitOf } from "../../src/ops/layout/slices.ts";
import { either, Match, named, op } from "../../src/rewrite/pattern.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { range } from "../../src/tensor/shape.ts";
import { GELU } from "../fuse/activations.ts";
import { RMS_SCALED, STANDARDISED } from "../fuse/normalisations.ts";
import {
  AFFINE_OPS,
  type Affine,
  affine,
  affineOf,
  applyAffine,
  at,
  compose,
  isModerate,
  scales,
  shifts,
  shrinksFar,
  zip,
} from "./affine.ts";
import { cross, mayBeCrossed } from "./crossings.ts";
import { LINEAR_OPS, layerAfter, layerThen, linearOf } from "./layers.ts";
import { mayCompose, mayRoundShift } from "./shifts.ts";

/** How many nodes a map may pass, which keeps the cost linear. */
const MAX_DEPTH = 12;

/** Staged nodes do not follow the patch's replacements by themselves. */
const current = (patch: Rewriter, outlet: OutletId) => patch.replacements.get(outlet) ?? outlet;

function withInput(patch: Rewriter, node: Node, slot: number, input: OutletId): OutletId[] {
  const inputs = node.inputs.map((source) => source && current(patch, source));
  return patch.copy(node, inputs.with(slot, input));
}

/** A map of one part is a map of the whole that leaves the other parts alone. */
function upThroughSplit(patch: Rewriter, split: Node, part: number, map: Affine, depth: number): OutletId | undefined {
  const { axis, sizes } = splitOf(patch.read(split));
  if (axis !== (map.axis ?? axis)) return undefined;
  const widened = (values: Affine["scale"], neutral: number) =>
    concrete(sizes).flatMap((size, slot) => range(size).map((i) => (slot === part ? at(values, i) : neutral)));
  const whole = absorb(patch, split.input(), affine(axis, widened(map.scale, 1), widened(map.shift, 0)), 0, depth);
  if (!whole) return undefined;
  const parts = withInput(patch, split, 0, whole);
  patch.replaceAll(
    split,
    parts.map((outlet, slot) => (slot === part ? undefined : outlet)),
  );
  return parts[part];
}

/** One factor for all can go to either operand of a product, except in float16, where it guards against overflow. */
const isFreeFactor = (patch: Rewriter, map: Affine, outlet: OutletId) =>
  map.axis === undefined && !shifts(map) && patch.dtype(outlet) !== "float16" && !shrinksFar(map, patch.dtype(outlet));

function upThrough(patch: Rewriter, outlet: OutletId, map: Affine, depth: number): OutletId | undefined {
  const node = patch.node(outlet.node);
  if (isOp(node.op, "Split")) return upThroughSplit(patch, node, outlet.slot, map, depth);
  const isProduct = isOp(node.op, "MatMul") && isFreeFactor(patch, map, outlet);
  const before = isProduct ? map : cross(patch, node, map, "up");
  for (const slot of isProduct ? [0, 1] : [0]) {
    const input = before && absorb(patch, node.input(slot), before, 0, depth);
    if (input) return withInput(patch, node, slot, input)[0];
  }
  return undefined;
}

/** map(x), for at most `budget` more nodes than x takes now. The map's node must be the only reader of x. */
function absorb(patch: Rewriter, x: OutletId, map: Affine, budget: number, depth = 0): OutletId | undefined {
  if (!isModerate(map, patch.dtype(x))) return undefined;
  const intoProducer = () => {
    const node = patch.node(x.node);
    const inner = affineOf(node, patch);
    const both = inner && compose(inner.map, map);
    return (
      (both && mayCompose(patch, inner, map) ? absorb(patch, inner.x, both, budget + 1, depth + 1) : undefined) ??
      layerThen(patch, node, map, budget) ??
      upThrough(patch, x, map, depth + 1)
    );
  };
  const isFree = depth < MAX_DEPTH && patch.isReadOnce(x) && (scales(map) || shifts(map));
  return (isFree ? ifDetermined(intoProducer) : undefined) ?? applyAffine(patch, x, map, budget);
}

export const foldAffineUp = rule({
  name: "fold-affine-up",
  equation: "layer(x, w, b)·s + t = layer(x, w·s, b·s + t), and (x·a + b)·s + t = x·(a·s) + (b·s + t)",
  exact: false,
  on: AFFINE_OPS,
  rewrite(node, patch) {
    const found = affineOf(node, patch);
    const result = found && absorb(patch, found.x, found.map, 0);
    return result && patch.replace(node, result);
  },
});

const scaledNorm = op("Mul", either(STANDARDISED, RMS_SCALED), named("scale"));

/** Runtimes fuse these by themselves in opsets that lack the op, but only while their last Mul and Add are there. */
const FUSED_BY_RUNTIMES = either(GELU, scaledNorm, op("Add", scaledNorm, named("bias")));

/** A value as map(rest), where `rest` takes one node fewer. */
interface Extracted {
  readonly rest: OutletId;
  readonly map: Affine;
}

/** Takes the nearest map out of the nodes that compute x; with `scaleOnly`, the nearest that has no shift. */
function extract(patch: Rewriter, x: OutletId, scaleOnly: boolean, depth = 0): Extracted | undefined {
  const node = patch.node(x.node);
  if (depth > MAX_DEPTH || !patch.isReadOnce(x)) return undefined;
  const own = affineOf(node, patch);
  if (own && (FUSED_BY_RUNTIMES(x, new Match(patch)).length > 0 || !mayRoundShift(patch, own))) return undefined;
  if (own && !(scaleOnly && shifts(own.map))) return { rest: current(patch, own.x), map: own.map };
  if (own ? scales(own.map) : !mayBeCrossed(node.op)) return undefined;
  const inner = extract(patch, own?.x ?? node.input(), scaleOnly, depth + 1);
  if (!inner) return undefined;
  if (!own) {
    const map = cross(patch, node, inner.map, "down");
    return map && { rest: patch.copy(node, node.inputs.with(0, inner.rest))[0], map };
  }
  // x·s + t = (x + t/s)·s
  const both = compose(inner.map, own.map);
  const early =
    both &&
    affine(
      both.axis,
      [1],
      zip(both.shift, both.scale, (t, s) => t / s),
    );
  const rest = early && isModerate(early, patch.dtype(x)) ? applyAffine(patch, inner.rest, early, 1) : undefined;
  return rest && { rest, map: inner.map };
}

export const foldAffineDown = rule({
  name: "fold-affine-down",
  equation: "layer(x·s + t, w, b) = layer(x, w·s, b + w×t), where no padding meets t",
  exact: false,
  on: LINEAR_OPS,
  rewrite(node, patch) {
    const layer = patch.dtype(node.output()) === "float16" ? undefined : linearOf(node, patch);
    if (!layer) return;
    for (const scaleOnly of [false, true]) {
      const found = extract(patch, node.input(), scaleOnly);
      const result = found && layerAfter(patch, layer, found.rest, found.map);
      if (result) return patch.replace(node, result);
    }
    return undefined;
  },
});

export const moveFactor = rule({
  name: "move-factor",
  equation: "(a·s) × b = a × (b·s), where what computes b takes s in",
  exact: false,
  on: ["MatMul"],
  rewrite(node, patch) {
    for (const slot of [1, 0]) {
      const found = extract(patch, node.input(slot), false);
      if (!found || !isFreeFactor(patch, found.map, found.rest)) continue;
      const other = absorb(patch, node.input(1 - slot), found.map, 0);
      if (!other) continue;
      // Both operands may come from a Split that has now been replaced.
      const { rest } = known(extract(patch, node.input(slot), false));
      return patch.replaceAll(node, patch.copy(node, slot ? [other, rest] : [rest, other]));
    }
    return undefined;
  },
});
