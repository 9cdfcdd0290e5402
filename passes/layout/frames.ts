/** A frame is another layout for a family of tensors: the same perm for each, or the same axes regrouped. */
import * as D from "../../src/dims/index.ts";
import { range } from "../../src/tensor/shape.ts";
import { inverse, type LayoutStep } from "./shuffle.ts";

export interface LayoutFrame {
  /** The rank of the tensors as they are, and in the frame. */
  readonly rank: number;
  readonly newRank: number;
  /** Where an axis is in the frame. Undefined for one that is regrouped. */
  axis(axis: number): number | undefined;
  /** The step that takes a tensor of this shape into the frame, if it fits. */
  enter(shape: D.Dims): LayoutStep | undefined;
  /** The step back to this shape, for a result that lacks the `dropped` axes. */
  leave(shape: D.Dims, dropped: readonly number[]): LayoutStep;
}

export const transposedFrame = (perm: readonly number[]): LayoutFrame => ({
  rank: perm.length,
  newRank: perm.length,
  axis: (axis) => perm.indexOf(axis),
  enter: () => ({ perm }),
  leave(_, dropped) {
    const kept = range(perm.length).filter((axis) => !dropped.includes(axis));
    return { perm: inverse(perm.filter((axis) => kept.includes(axis)).map((axis) => kept.indexOf(axis))) };
  },
});

/** Regroups the axes between those that `from` and `to` share at both ends. The others may have any sizes. */
export function reshapedFrame(from: D.Dims, to: D.Dims): LayoutFrame | undefined {
  const shared = Math.min(from.length, to.length);
  let head = 0;
  let tail = 0;
  while (tail < shared && D.equals(from[from.length - 1 - tail], to[to.length - 1 - tail])) tail++;
  while (head + tail < shared && D.equals(from[head], to[head])) head++;
  const end = from.length - tail;
  const old = from.slice(head, end);
  const regrouped = to.slice(head, to.length - tail);
  if (!D.equals(D.product(old), D.product(regrouped))) return undefined;
  return {
    rank: from.length,
    newRank: to.length,
    axis: (axis) => (axis < head ? axis : axis >= end ? axis + to.length - from.length : undefined),
    enter(shape) {
      const own = shape.slice(head, end);
      const sizes = D.sameDims(own, old) ? regrouped : own.every((dim) => dim === 1) && regrouped.map(() => 1);
      return sizes ? { shape: shape.toSpliced(head, own.length, ...sizes) } : undefined;
    },
    leave: (shape) => ({ shape }),
  };
}
