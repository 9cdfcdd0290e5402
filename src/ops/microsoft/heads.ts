/** Steps that the attention ops share. Heads lie as [batch, head, position, feature]. */
import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { shapeOf, splitHeads } from "../attention/heads.ts";
import { concrete, type OpContext } from "../context.ts";
import type { Composer } from "../definition.ts";

/** From [batch, position, head · feature]. */
export function asHeads(op: OpContext, g: Composer, x: OutletId, heads: number): OutletId {
  const shape = shapeOf(g, x);
  if (shape.length !== 3) op.fail(`an operand is ${D.formatShape(shape)}, but must be [batch, sequence, hidden]`);
  const [hidden] = concrete([shape[2]]);
  if (hidden === 0 || hidden % heads !== 0) op.fail(`${hidden} features do not divide into ${heads} heads`);
  return splitHeads(g, x, heads, hidden / heads);
}

/** Requires an operand's heads to have this shape, where `undefined` stands for any size. */
export function checkHeads(op: OpContext, g: Composer, name: string, x: OutletId, expected: (D.Dim | undefined)[]) {
  const shape = shapeOf(g, x);
  const wanted = expected.map((size, axis) => size ?? shape[axis] ?? 1);
  const complaint = () => `the heads of ${name} are ${D.formatShape(shape)}, but must be ${D.formatShape(wanted)}`;
  if (shape.length !== wanted.length) op.fail(complaint());
  for (const [axis, size] of shape.entries()) op.equal(size, wanted[axis], complaint);
}

/** q × kᵀ · scale, where a scale of 0 stands for 1 / √(head size). */
export function scoresOf(op: OpContext, g: Composer, q: OutletId, k: OutletId): OutletId {
  const shape = shapeOf(g, q);
  const perm = [...shape.keys()].toSpliced(-2, 2, shape.length - 1, shape.length - 2);
  const scale = op.float("scale", 0) || 1 / Math.sqrt(concrete(shape.slice(-1))[0]);
  return g.op("Mul", [g.op("MatMul", [q, g.op("Transpose", [k], { perm })]), scale]);
}
