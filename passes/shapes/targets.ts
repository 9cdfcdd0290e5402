/** In a Reshape's target, -1 is whatever size is left, and 0 copies the input's size unless `allowzero` is set. */
import * as D from "../../src/dims/index.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { range } from "../../src/tensor/shape.ts";
import { positivity } from "./positive.ts";

export interface ReshapeTarget {
  readonly entries: D.Dims;
  readonly allowzero?: 1;
}

const FIRST_WITH_ALLOWZERO = 14;

/**
 * The targets that turn `from` into `to` at every size, those that most Reshapes could share first. `trusted` is a
 * target that the model already applies to `from`, without `allowzero`.
 */
export function targetsFor(
  patch: Rewriter,
  from: D.Dims | undefined,
  to: D.Dims,
  trusted: D.Dims = [],
): ReshapeTarget[] {
  const isPositive = positivity(patch);
  const agree = (dims: D.Dims | undefined, axis: number) =>
    dims?.[axis] !== undefined && D.equals(dims[axis], to[axis]);
  /** An entry that comes to 0 copies, which is right only if the input's size is then 0 too. */
  const isSafe = (entry: D.Dim, axis: number) =>
    entry === -1 ||
    isPositive(entry) ||
    agree(trusted, axis) ||
    agree(from, axis) ||
    (entry !== 0 && from?.[axis] !== undefined && D.exactDiv(from[axis], entry) !== undefined);

  // A -1 has no answer where the other sizes come to 0.
  const mayBeZero = range(to.length).filter((axis) => !isPositive(to[axis]));
  const rests = range(to.length).filter((axis) => mayBeZero.every((other) => other === axis));
  const isFixed = (axis: number) => typeof to[axis] === "number";
  const widths = D.isStatic(to) ? [] : rests.filter(isFixed).reverse();
  const choices = [...widths, undefined, ...rests.filter((axis) => !isFixed(axis))];

  const copied = to.map((dim, axis) => (!isFixed(axis) && agree(from, axis) ? 0 : dim));
  const hasAllowzero = (patch.model.opsets.get("") ?? 0) >= FIRST_WITH_ALLOWZERO;
  return (D.sameDims(to, copied) ? [to] : [to, copied]).flatMap((dims) =>
    choices.flatMap((rest): ReshapeTarget[] => {
      const entries = rest === undefined ? dims : dims.with(rest, -1);
      if (entries.every(isSafe)) return [{ entries }];
      return hasAllowzero && dims === to ? [{ entries, allowzero: 1 }] : [];
    }),
  );
}

/** The target that needs no computing, if there is one. It has a -1 only if it must. */
export function constantTarget(targets: readonly ReshapeTarget[]): ReshapeTarget | undefined {
  const constants = targets.filter(({ entries }) => D.isStatic(entries));
  return constants.find(({ entries }) => !entries.includes(-1)) ?? constants[0];
}
