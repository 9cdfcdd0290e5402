/** Ops that lay tensors side by side. */
import * as D from "../../dims/index.ts";
import { dependsOnData } from "../../graph/fact.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { concrete, ifDetermined, known, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { concatenate } from "./copy.ts";

/** The shape of parts laid along an axis. They must agree on every other. */
export function concatenatedShape(op: OpContext, parts: readonly (readonly D.Dim[])[], axis: number): D.Dim[] {
  const shape = [...parts[0]];
  for (const [index, part] of parts.entries()) {
    if (part.length !== shape.length) op.fail(`part ${index} has ${part.length} axes, but part 0 has ${shape.length}`);
    for (const [other, dim] of part.entries()) {
      if (other === axis) continue;
      const complaint = (a: string, b: string) =>
        `the parts may differ only along axis ${axis}, but along axis ${other}, ${a} meets ${b} in part ${index}`;
      shape[other] = op.equal(shape[other], dim, complaint);
    }
  }
  return shape.with(axis, D.sum(parts.map((part) => part[axis])));
}

function concatRank(op: OpContext): number {
  if (op.inputCount === 0) op.fail("it has no inputs");
  return known(op.facts().find(({ shape }) => shape)?.shape).length;
}

/** The axis of a Concat, counted from the front. */
export const concatAxis = (op: OpContext): number => op.axis(op.int("axis", 1), concatRank(op));

function tiledShape(op: OpContext): D.Dim[] {
  const repeats = ifDetermined(() => op.dims("repeats")) ?? op.shape(0).map(() => D.fresh("value"));
  return op.shape(0, repeats.length).map((dim, axis) => D.mul(dim, op.size(repeats[axis])));
}

export const joins: Definition[] = [
  {
    type: "Concat",
    moves: "all",
    infer(op) {
      const rank = concatRank(op);
      const parts = range(op.inputCount).map((slot) => op.fact(slot).shape ?? op.shape(slot, rank));
      return [concatenatedShape(op, parts, concatAxis(op))];
    },
    evaluate: (op) => [concatenate(op.tensors(), concatAxis(op))],
    gradient(op, g, { inputs, dy }) {
      const axis = concatAxis(op);
      const parts = g.ops("Split", [dy, g.sizes(inputs.map((x) => g.shape(x)[axis]))], { axis }, inputs.length);
      return parts.map((part) => () => part);
    },
  },
  {
    type: "Tile",
    gradient(op, g, { dy }) {
      const [shape, repeats] = [op.shape(0), op.dims("repeats")];
      if (repeats.some(dependsOnData)) return undefined;
      const split = (counts: readonly D.Dim[]) => shape.flatMap((size, axis) => [counts[axis], size]);
      return [() => g.sumTo(g.reshape(dy, split(repeats)), split(shape.map(() => 1)))];
    },
    moves: [0],
    infer: (op) => [tiledShape(op)],
    evaluate(op) {
      const [x, repeats] = [op.tensor(0), concrete(op.dims("repeats"))];
      const shape = x.shape.flatMap((size, axis) => [repeats[axis], size]);
      const strides = x.strides.flatMap((stride) => [0, stride]);
      return [new Tensor(x.dtype, shape, x.storage, strides, x.offset).reshape(op.outputShape())];
    },
  },
];
