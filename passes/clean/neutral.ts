/** Ops that give back one of their operands. */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { commutativityOf } from "../../src/ops/traits.ts";
import { scalarAt } from "../../src/rewrite/pattern.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { isFloat } from "../../src/tensor/dtype.ts";
import { dimsTensor } from "../shapes/emit.ts";
import { fillOf } from "./fills.ts";
import { leaveNarrow } from "./repeats.ts";

/** Replaces an elementwise node by one operand, which the others may have broadcast. */
function keep(patch: Rewriter, node: Node, kept: OutletId): Rewriter | undefined {
  const others = node.sources().filter((source) => source !== kept);
  if (others.every((other) => patch.fact(other).shape?.length === 0)) return patch.replace(node, kept);
  if (D.sameDims(patch.shape(kept), patch.shape(node.output()))) return patch.replace(node, kept);
  return expanded(patch, node, kept, others) ?? leaveNarrow(patch, node.output(), kept);
}

/** An Expand pays only if the nodes that compute the fill go too. */
function expanded(patch: Rewriter, node: Node, kept: OutletId, others: readonly OutletId[]): Rewriter | undefined {
  const [fill] = others;
  if (others.length > 1 || patch.constantAt(fill) || !patch.isReadOnce(fill)) return undefined;
  if (patch.fact(node.output()).values) return undefined;
  const target =
    patch.maker(fill, "ConstantOfShape")?.input() ?? dimsTensor(patch, patch.shape(fill), undefined, { budget: 1 });
  return target && patch.replace(node, patch.op("Expand", [kept, target]));
}

/** The operand beside a fill that passes the test. Only a commutative op may have the fill on the left. */
function besideFill(patch: Rewriter, node: Node, test: (fill: number | undefined) => boolean): OutletId | undefined {
  const commutes = commutativityOf(node.op) !== undefined;
  const slots = (commutes ? [0, 1] : [0]).filter((slot) => test(fillOf(patch, node.input(1 - slot))));
  // Of two fills, the constant is the one to drop: the other has the shape.
  const operands = slots.map((slot) => node.input(slot));
  return operands.find((operand) => !patch.constantAt(operand)) ?? operands[0];
}

/** Adding -0 keeps the sign of every zero; adding 0 does not. */
const NEUTRAL = new Map(Object.entries({ Add: -0, Sub: 0, Mul: 1, Div: 1, Pow: 1, And: 1, Or: 0, Xor: 0 }));

export const skipNeutral = rule({
  name: "skip-neutral",
  equation: "x·1 = x/1 = x¹ = x - 0 = and(x, true) = or(x, false) = x, and x + 0 = x for integers",
  exact: true,
  on: [...NEUTRAL.keys()],
  rewrite(node, patch) {
    const neutral = NEUTRAL.get(node.op.type);
    const hasSignedZeros = isFloat(patch.dtype(node.output()));
    const kept = besideFill(patch, node, (fill) => (hasSignedZeros ? Object.is(fill, neutral) : fill === neutral));
    return kept && keep(patch, node, kept);
  },
});

export const skipZeroAddend = rule({
  name: "skip-zero-addend",
  equation: "x + 0 = x, but for the sign of a zero",
  exact: false,
  on: ["Add"],
  rewrite(node, patch) {
    const kept = besideFill(patch, node, (fill) => fill === 0);
    return kept && keep(patch, node, kept);
  },
});

export const skipDecided = rule({
  name: "skip-decided",
  equation: "where(true, x, y) = where(false, y, x) = where(c, x, x) = x; and(x, false) = false; or(x, true) = true",
  exact: true,
  on: ["Where", "And", "Or"],
  rewrite(node, patch) {
    const [first, second, third] = node.sources();
    if (node.op.type === "Where") {
      const condition = second === third ? 1 : fillOf(patch, first);
      return condition === undefined ? undefined : keep(patch, node, condition ? second : third);
    }
    const decisive = Number(node.op.type === "Or");
    const kept = first === second ? first : [first, second].find((operand) => fillOf(patch, operand) === decisive);
    return kept && keep(patch, node, kept);
  },
});

export const skipDropout = rule({
  name: "skip-dropout",
  equation: "dropout(x) = x, outside training",
  exact: true,
  on: ["Dropout"],
  rewrite(node, patch) {
    const mode = node.inputs[2];
    const infers = node.op.version < 7 ? patch.read(node).flag("is_test") : !mode || scalarAt(patch, mode) === 0;
    return infers ? patch.replace(node, node.input()) : undefined;
  },
});
