import { broadcast, max, min } from "./choice.ts";
import { floorDiv, mod } from "./division.ts";
import { type Atom, type Dim, type DimOperation, type DimSymbol, ofAtom, sameDims, symbolsOf } from "./expression.ts";
import { mul, sum } from "./polynomial.ts";

/** Each operation on a list of arguments, simplified. */
export const APPLY: Record<DimOperation, (args: readonly Dim[]) => Dim> = {
  floorDiv: ([a, b]) => floorDiv(a, b),
  mod: ([a, b]) => mod(a, b),
  min: (args) => min(...args),
  max: (args) => max(...args),
  broadcast: (args) => args.reduce(broadcast),
};

/** Replaces the symbols that `lookup` knows, all at once. A replacement must keep within its symbol's range. */
export function substitute(d: Dim, lookup: (symbol: DimSymbol) => Dim | undefined): Dim {
  if (typeof d === "number") return d;
  const replacements = new Map(symbolsOf(d).map((symbol) => [symbol.key, lookup(symbol)]));

  function inDim(dim: Dim): Dim {
    if (typeof dim === "number" || symbolsOf(dim).every(({ key }) => replacements.get(key) === undefined)) return dim;
    return sum(dim.terms.map(({ coefficient, atoms }) => mul(coefficient, ...atoms.map(inAtom))));
  }

  function inAtom(atom: Atom): Dim {
    if (atom.kind === "symbol") return replacements.get(atom.symbol.key) ?? ofAtom(atom);
    const args = atom.args.map(inDim);
    return sameDims(args, atom.args) ? ofAtom(atom) : APPLY[atom.kind](args);
  }

  return inDim(d);
}
