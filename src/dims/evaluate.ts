import type { Atom, Dim } from "./expression.ts";
import { floorQuotient, floorRemainder } from "./integers.ts";

export type SymbolValues = Pick<ReadonlyMap<string, number>, "get">;

/**
 * The value of `d`, given values by symbol key. It is NaN where a symbol is unbound, a divisor is 0, a broadcast is
 * invalid, or a step leaves the safe integers.
 */
export function evaluate(d: Dim, values: SymbolValues): number {
  if (typeof d === "number") return d;
  let total = 0;
  for (const { coefficient, atoms } of d.terms) {
    let term = coefficient;
    for (const atom of atoms) term *= evaluateAtom(atom, values);
    total += term;
    if (!Number.isSafeInteger(term) || !Number.isSafeInteger(total)) return Number.NaN;
  }
  return total;
}

function evaluateAtom(atom: Atom, values: SymbolValues): number {
  if (atom.kind === "symbol") return values.get(atom.symbol.key) ?? Number.NaN;
  const combine = OPERATIONS[atom.kind];
  let result = evaluate(atom.args[0], values);
  for (let i = 1; i < atom.args.length; i++) result = combine(result, evaluate(atom.args[i], values));
  return result;
}

const OPERATIONS = {
  floorDiv: (a: number, b: number) => (b === 0 ? Number.NaN : floorQuotient(a, b)),
  mod: floorRemainder,
  min: Math.min,
  max: Math.max,
  broadcast: (a: number, b: number) => (a === 1 ? b : b === 1 || a === b ? a : Number.NaN),
};
