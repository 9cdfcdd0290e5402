/** Where the batch lies in a tensor. */
import * as D from "../../dims/index.ts";
import type { Fact } from "../../graph/fact.ts";
import { known } from "../../ops/context.ts";

/**
 * The batch is the middle factor of an axis of size `outer * rows * inner`. Merged with the heads of an attention, it
 * has their number as `inner`. A scalar counts as a vector of one element.
 */
export interface Placement {
  readonly axis: number;
  readonly outer: D.Dim;
  readonly inner: D.Dim;
  /**
   * Whether the model's author meant this axis for the batch. A batch of one row could lie on any axis, so where
   * it is not sure, an op that needs the axis whole is no sign that the model mixes rows.
   */
  readonly isSure?: boolean;
}

export const isAlone = ({ outer, inner }: Placement): boolean => outer === 1 && inner === 1;

export const samePlacement = (a: Placement, b: Placement): boolean =>
  a.axis === b.axis && D.equals(a.outer, b.outer) && D.equals(a.inner, b.inner);

/** The shape of a tensor, or of the items of a sequence. Undetermined where the rank is not known. */
export const shapeIn = ({ shape, element, items }: Fact): D.Dims => known(shape ?? element?.shape ?? items?.[0]?.shape);

/** The axes on which a placement can lie. */
export const axesOf = (shape: D.Dims): D.Dims => (shape.length === 0 ? [1] : shape);

/** The shape with this many rows. */
export const withRows = (shape: D.Dims, { axis, outer, inner }: Placement, rows: D.Dim): D.Dim[] =>
  axesOf(shape).with(axis, D.mul(outer, rows, inner));

/** The tensor as [what comes before the batch, what comes after it], in row-major order. */
export const aroundBatch = (shape: D.Dims, { axis, outer, inner }: Placement): readonly [D.Dim, D.Dim] => [
  D.product([...shape.slice(0, axis), outer]),
  D.product([inner, ...shape.slice(axis + 1)]),
];

/** A batch of one row as the outermost factor of an axis. */
export const leading = (shape: D.Dims, axis = 0): Placement => ({ axis, outer: 1, inner: axesOf(shape)[axis] });

/** The placements in a shape that have `before` entries outside the batch. Only one row can have several. */
export function placementsAfter(before: D.Dim, shape: D.Dims, rows: number): Placement[] {
  return axesOf(shape).flatMap((size, axis) => {
    const prefix = D.product(shape.slice(0, axis));
    const outer = prefix === 0 ? undefined : D.exactDiv(before, prefix);
    const inner = outer === undefined || outer === 0 ? undefined : D.exactDiv(size, D.mul(outer, rows));
    return outer === undefined || inner === undefined ? [] : [{ axis, outer, inner }];
  });
}
