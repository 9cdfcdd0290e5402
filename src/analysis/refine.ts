import * as D from "../dims/index.ts";
import { InvalidModelError } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import { vagueness } from "../ops/context.ts";
import { ratiosOf, withRatios } from "../ops/ratios.ts";
import { isFloat } from "../tensor/dtype.ts";

/**
 * Combines two true facts about one value. `isOwn` tells a dim with a symbol that this very inference made up; the
 * earlier dim is kept in its place, so that inferring again changes nothing.
 */
export function refine(earlier: Fact, later: Fact, isOwn: (dim: D.Dim) => boolean): Fact {
  if (earlier === Fact.unknown) return later;
  if (Fact.conflicts(earlier, later)) {
    throw new InvalidModelError(`its output is ${Fact.format(later)}, but has to be ${Fact.format(earlier)}`);
  }
  if (earlier.constant || later.constant) return earlier.constant ? earlier : later;
  const better = (old: D.Dim, current: D.Dim) => {
    const gain = vagueness(old) - vagueness(current);
    // The earlier dim may have been simplified by what other nodes require.
    const isShorter = D.asSymbol(old) !== undefined && D.asSymbol(current) === undefined;
    return gain > 0 || (gain === 0 && !isShorter && !isOwn(current)) ? current : old;
  };
  const both = <T>(old: T | undefined, current: T | undefined, merge: (old: T, current: T) => T) =>
    old === undefined || current === undefined ? (old ?? current) : merge(old, current);
  const dims = (old: readonly D.Dim[], current: readonly D.Dim[]) => old.map((dim, i) => better(dim, current[i]));
  const inner = (old: Fact, current: Fact) => refine(old, current, isOwn);
  const fact = {
    kind: later.kind ?? earlier.kind,
    dtype: later.dtype ?? earlier.dtype,
    shape: both(earlier.shape, later.shape, dims),
    values: both(earlier.values, later.values, dims),
    element: both(earlier.element, later.element, inner),
    items: both(earlier.items, later.items, (old, current) => current.map((item, i) => inner(old[i] ?? item, item))),
  };
  return later.dtype && isFloat(later.dtype) ? withRatios(fact, ratiosOf(later)) : fact;
}

/** Tells the dims with a fresh symbol that none of these facts has. */
export function foreignTo(facts: () => readonly Fact[]): (dim: D.Dim) => boolean {
  let seen: Set<string> | undefined;
  return (dim) =>
    D.symbolsOf(dim).some(({ kind, key }) => {
      if (kind === "input") return false;
      seen ??= new Set(facts().flatMap((fact) => Fact.symbolsOf(fact).map((symbol) => symbol.key)));
      return !seen.has(key);
    });
}
