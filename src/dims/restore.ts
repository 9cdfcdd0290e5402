/**
 * Puts a dim together again from the parts of a canonical one, which is far quicker than simplifying it a second time.
 * Its fresh symbols may have been replaced, one for one, by others of their kinds, so the parts are sorted again.
 */
import { type Dim, type DimOperation, type Interval, operation, type Term } from "./expression.ts";
import { compareAtoms, compareDims, ofTerms } from "./polynomial.ts";

export function restoreOperation(kind: DimOperation, args: readonly Dim[], interval: Interval): Dim {
  const isOrdered = kind === "floorDiv" || kind === "mod";
  return operation(kind, isOrdered ? args : args.toSorted(compareDims), interval);
}

export const restoreSum = (terms: readonly Term[]): Dim =>
  ofTerms(terms.map(({ coefficient, atoms }) => ({ coefficient, atoms: atoms.toSorted(compareAtoms) })));
