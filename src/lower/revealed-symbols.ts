/** The size of an axis may tell the value of a symbol: if it is that symbol, a multiple of it, or a broadcast with it. */
import * as D from "../dims/index.ts";

export interface Revealed {
  readonly symbol: D.Dim;
  /** A value of the symbol at which the dim comes to this size. */
  valueAt(size: D.Dim): D.Dim;
}

/** The only symbol of a dim that has no value yet, if the dim's value gives it one. */
export function revealedBy(dim: D.Dim, isBound: (key: string) => boolean): Revealed | undefined {
  if (typeof dim === "number") return undefined;
  const [{ coefficient, atoms }, ...otherTerms] = D.structureOf(dim);
  const atom = D.asAtom(dim);
  const isBroadcast = atom?.kind === "broadcast";
  const parts = isBroadcast ? atom.args : atoms.map(D.ofAtom);
  const [symbol, ...otherOpen] = parts.filter((part) => !D.symbolsOf(part).every(({ key }) => isBound(key)));
  if (symbol === undefined || !D.asSymbol(symbol) || otherOpen.length + otherTerms.length > 0) return undefined;
  const factor = isBroadcast ? 1 : D.mul(coefficient, ...parts.filter((part) => part !== symbol));
  return D.knownAtMost(0, factor) ? { symbol, valueAt: (size) => D.floorDiv(size, D.max(factor, 1)) } : undefined;
}
