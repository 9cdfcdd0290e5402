/** The ways to compute a dim by one ONNX op from simpler dims. */

import * as D from "../../src/dims/index.ts";
import type { IsPositive } from "./positive.ts";

export interface Split {
  readonly type: "Add" | "Sub" | "Mul" | "Div" | "Min" | "Max";
  readonly operands: readonly D.Dim[];
}

/** A longer sum is seldom the shortest way to a size, and trying it takes time. */
const MAX_TERMS = 6;

function splitAtom(atom: D.Atom, isPositive: IsPositive): Split[] {
  if (atom.kind === "symbol") return [];
  const { kind, args: operands } = atom;
  if (kind === "min" || kind === "max") return [{ type: kind === "min" ? "Min" : "Max", operands }];
  if (kind === "broadcast") return operands.every(isPositive) ? [{ type: "Max", operands }] : [];
  const [a, b] = operands;
  if (kind === "mod") return [{ type: "Sub", operands: [a, D.mul(b, D.floorDiv(a, b))] }];
  // Div rounds towards 0, which is downwards only from above.
  return D.knownAtMost(0, a) && isPositive(b) ? [{ type: "Div", operands }] : [];
}

function splitSum(dim: D.SymbolicDim, term: D.Term): Split {
  const part = D.ofTerms([term]);
  const rest = D.sub(dim, part);
  return term.coefficient < 0
    ? { type: "Sub", operands: [rest, D.neg(part)] }
    : { type: "Add", operands: [rest, part] };
}

export function splitsOf(dim: D.SymbolicDim, isPositive: IsPositive): Split[] {
  const terms = D.structureOf(dim);
  if (terms.length > MAX_TERMS) return [];
  const { coefficient, atoms } = terms.length === 1 ? terms[0] : D.commonFactor(terms);
  const factors = [coefficient, ...atoms.map(D.ofAtom)].filter((factor) => factor !== 1);
  if (terms.length === 1 && factors.length === 1) return splitAtom(atoms[0], isPositive);
  const products = factors.flatMap((factor): Split[] => {
    const rest = D.exactDiv(dim, factor);
    return rest === undefined ? [] : [{ type: "Mul", operands: [rest, factor] }];
  });
  return terms.length === 1 ? products : [...products, ...terms.map((term) => splitSum(dim, term))];
}
