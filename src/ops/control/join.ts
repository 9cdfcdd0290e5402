/** What is true of a value that may be either of two, and facts with some sizes forgotten. */
import * as D from "../../dims/index.ts";
import { dependsOnData, Fact, isOpen, MAX_VALUES, withoutRatios } from "../../graph/fact.ts";
import { ifDetermined } from "../context.ts";

type DimRole = "size" | "value";

/** Gives a dim that is true where either of two different ones is. */
export type Merge = (a: D.Dim, b: D.Dim, role: DimRole) => D.Dim;

/** A new symbol in place of any of these dims, of the kind that claims no more than they do. */
export function standIn(role: DimRole, ...dims: D.Dim[]): D.Dim {
  if (role === "value" || dims.some(dependsOnData)) return D.fresh("value");
  return D.fresh(dims.some(isOpen) ? "unknown" : "data");
}

/** The fact without its ratios, and with a new symbol in place of each dim for which `isLocal` is true. */
export const forget = (fact: Fact, isLocal: (dim: D.Dim) => boolean): Fact =>
  Fact.mapDims(fact, (dim, role) => (isLocal(dim) ? standIn(role, dim) : dim));

const same = <T>(a: T, b: T) => (a === b ? a : undefined);

function pairwise<T>(a: readonly T[] | undefined, b: readonly T[] | undefined, merge: (a: T, b: T) => T) {
  return a && b && a.length === b.length ? a.map((item, i) => merge(item, b[i])) : undefined;
}

/** Large weights are not read to compare them. */
const isOneConstant = ({ constant: a }: Fact, { constant: b }: Fact) =>
  a && b && (a === b || (a.size <= MAX_VALUES && a.equals(b)));

/** What both facts say. */
export function join(a: Fact, b: Fact, merge: Merge): Fact {
  if (a.kind !== b.kind) return Fact.unknown;
  if (isOneConstant(a, b)) return a;
  const dims = (role: DimRole) => (x: D.Dim, y: D.Dim) => (D.equals(x, y) ? x : merge(x, y, role));
  const inner = (x: Fact, y: Fact) => join(x, y, merge);
  const isOneShape = a.shape && b.shape && D.sameDims(a.shape, b.shape);
  const values = isOneShape ? pairwise(Fact.valuesOf(a), Fact.valuesOf(b), dims("value")) : undefined;
  // Anything holds for the items of what has none.
  const first = a.items?.length === 0 ? b : a;
  const second = b.items?.length === 0 ? a : b;
  const elements = [elementOf(first), elementOf(second)];
  return {
    kind: a.kind,
    dtype: same(a.dtype, b.dtype),
    shape: pairwise(a.shape, b.shape, dims("size")),
    values: values?.every(dependsOnData) ? undefined : values,
    element: elements[0] && elements[1] && inner(elements[0], elements[1]),
    items: pairwise(a.items, b.items, inner),
  };
}

const withoutContents = (fact: Fact): Fact => ({ ...withoutRatios(fact), constant: undefined, values: undefined });

/** What holds for each of one or more items. */
export const commonTo = (items: readonly Fact[]): Fact =>
  items.map(withoutContents).reduce((a, b) => join(a, b, () => D.fresh("value")));

/** What holds for every item of a sequence or optional. */
export const elementOf = ({ items, element }: Fact): Fact | undefined => (items?.length ? commonTo(items) : element);

/** What holds for some one item: each size that differs between items gets a symbol of its own. */
export const someItem = (container: Fact): Fact =>
  Fact.mapDims(withoutContents(elementOf(container) ?? Fact.unknown), (dim) =>
    dependsOnData(dim) ? D.fresh("data") : dim,
  );

/** Whether a dim has a value at all sizes of the inputs, even those at which the node that it came from cannot run. */
export function isTotal(dim: D.Dim): boolean {
  if (typeof dim === "number") return true;
  return D.structureOf(dim).every(({ atoms }) =>
    atoms.every((atom) => {
      if (atom.kind === "symbol") return atom.symbol.kind === "input";
      const isDefined =
        atom.kind === "min" || atom.kind === "max" || (atom.kind !== "broadcast" && typeof atom.args[1] === "number");
      return isDefined && atom.args.every(isTotal);
    }),
  );
}

/** The fact of `a` where the condition is 1 and `b` where it is 0. An undefined condition may be either. */
export function either(condition: D.Dim | undefined, a: Fact, b: Fact): Fact {
  if (typeof condition === "number") return condition === 0 ? b : a;
  return join(a, b, (x, y, role) => {
    const isExact = condition !== undefined && [condition, x, y].every(isTotal);
    return (isExact ? ifDetermined(() => D.select(condition, x, y)) : undefined) ?? standIn(role, x, y);
  });
}
