/** Sums, products and exact quotients, which treat every atom as a variable. */
import { MAX_TERMS } from "../limits.ts";
import { type Atom, type Dim, DimOverflow, equals, isStatic, SymbolicDim, type Term, termsOf } from "./expression.ts";
import { checked, gcd } from "./integers.ts";

const compareKeys = (a: { key: string }, b: { key: string }) => (a.key === b.key ? 0 : a.key < b.key ? -1 : 1);

export const compareAtoms = (a: Atom, b: Atom) =>
  Number(b.kind === "symbol") - Number(a.kind === "symbol") || compareKeys(a, b);

/** Graded lexicographic order. Multiplication keeps it, so long division ends. */
function compareTerms({ atoms: a }: Term, { atoms: b }: Term): number {
  let order = b.length - a.length;
  for (let i = 0; order === 0 && i < a.length; i++) order = compareAtoms(a[i], b[i]);
  return order;
}

/** The order of an operation's arguments: constants last. */
export function compareDims(a: Dim, b: Dim): number {
  if (typeof a === "number") return typeof b === "number" ? a - b : 1;
  return typeof b === "number" ? -1 : compareKeys(a, b);
}

/** The sum of terms in any order, each with its atoms sorted. */
export function ofTerms(terms: readonly Term[]): Dim {
  const merged: Term[] = [];
  for (const term of terms.length > 1 ? terms.toSorted(compareTerms) : terms) {
    const last = merged.at(-1);
    let coefficient = checked(term.coefficient);
    if (last && compareTerms(last, term) === 0) {
      coefficient = checked(coefficient + last.coefficient);
      merged.pop();
    }
    if (coefficient !== 0) merged.push({ coefficient, atoms: term.atoms });
  }
  if (merged.length === 0) return 0;
  return merged[0].atoms.length === 0 ? merged[0].coefficient : new SymbolicDim(merged);
}

function plus(a: Dim, b: Dim): Dim {
  if (typeof a === "number" && typeof b === "number") return checked(a + b);
  if (a === 0 || b === 0) return a === 0 ? b : a;
  return ofTerms([...termsOf(a), ...termsOf(b)]);
}

/** A constant factor keeps the order of the terms. */
function scaled(d: Dim, factor: number): Dim {
  if (typeof d === "number") return checked(d * factor);
  if (factor === 0 || factor === 1) return factor === 0 ? 0 : d;
  return new SymbolicDim(
    d.terms.map(({ coefficient, atoms }) => ({ coefficient: checked(coefficient * factor), atoms })),
  );
}

function times(a: Dim, b: Dim): Dim {
  if (typeof b === "number") return scaled(a, b);
  if (typeof a === "number") return scaled(b, a);
  if (a.terms.length * b.terms.length > 20 * MAX_TERMS)
    throw new DimOverflow("a product of symbolic sizes is too long");
  return ofTerms(
    a.terms.flatMap((x) =>
      b.terms.map((y) => ({
        coefficient: x.coefficient * y.coefficient,
        atoms: [...x.atoms, ...y.atoms].sort(compareAtoms),
      })),
    ),
  );
}

/** Many symbolic dims are merged at once, as adding them one by one would sort the terms again for each. */
export const sum = (dims: readonly Dim[]): Dim =>
  dims.length <= 2 || isStatic(dims) ? dims.reduce(plus, 0) : ofTerms(dims.flatMap(termsOf));
export const product = (dims: readonly Dim[]): Dim => (dims.includes(0) ? 0 : dims.reduce(times, 1));
export const add = (...dims: Dim[]): Dim => sum(dims);
export const mul = (...dims: Dim[]): Dim => product(dims);
export const neg = (d: Dim): Dim => times(d, -1);
export const sub = (a: Dim, b: Dim): Dim => plus(a, neg(b));

/** a / b, where that is a term. */
function divideTerm(a: Term, b: Term): Term | undefined {
  if (a.coefficient % b.coefficient !== 0) return undefined;
  const atoms = [...a.atoms];
  for (const { key } of b.atoms) {
    const at = atoms.findIndex((atom) => atom.key === key);
    if (at < 0) return undefined;
    atoms.splice(at, 1);
  }
  return { coefficient: a.coefficient / b.coefficient, atoms };
}

/** d = quotient * factor + rest, where `factor` divides no term of the rest. */
export function splitBy(d: Dim, factor: Term): { quotient: Dim; rest: Dim } {
  const quotient: Term[] = [];
  const rest: Term[] = [];
  for (const term of termsOf(d)) {
    const divided = divideTerm(term, factor);
    if (divided) quotient.push(divided);
    else rest.push(term);
  }
  return { quotient: ofTerms(quotient), rest: ofTerms(rest) };
}

/** The greatest term that divides all of one or more terms. */
export function commonFactor(terms: readonly Term[]): Term {
  const atoms: Atom[] = [];
  for (const atom of terms[0].atoms) {
    const wider = { coefficient: 1, atoms: [...atoms, atom] };
    if (terms.every((term) => divideTerm(term, wider))) atoms.push(atom);
  }
  return { coefficient: terms.reduce((common, term) => gcd(common, term.coefficient), 0), atoms };
}

export function constantOf(d: Dim): number {
  return termsOf(d).find((term) => term.atoms.length === 0)?.coefficient ?? 0;
}

/** The greatest number that divides `e` less its constant. */
export const periodOf = (e: SymbolicDim): number =>
  e.terms.reduce((common, term) => (term.atoms.length > 0 ? gcd(common, term.coefficient) : common), 0);

/** The polynomial q with q * b = a, if there is one. It is a / b only where b is not 0. */
export function exactDiv(a: Dim, b: Dim): Dim | undefined {
  if (b === 0) return undefined;
  if (typeof a === "number" && typeof b === "number") return a % b === 0 ? checked(a / b) : undefined;
  if (equals(a, b)) return 1;
  if (b === 1) return a;
  if (typeof a === "number") return a === 0 ? 0 : undefined;
  const divisor = termsOf(b);
  const leading = divisor[0];
  if (divisor.length === 1) {
    const { quotient, rest } = splitBy(a, leading);
    return rest === 0 ? quotient : undefined;
  }
  const quotient: Term[] = [];
  for (let rest: Dim = a; rest !== 0; ) {
    const term = divideTerm(termsOf(rest)[0], leading);
    if (!term || quotient.length === MAX_TERMS) return undefined;
    quotient.push(term);
    rest = sub(rest, times(ofTerms([term]), b));
  }
  return ofTerms(quotient);
}

/** The square root of a term whose factors are never negative and each stand twice. */
export function exactSqrt(d: Dim): Dim | undefined {
  const [{ coefficient, atoms } = { coefficient: 0, atoms: [] }, ...others] = termsOf(d);
  const half = atoms.filter((_, i) => i % 2 === 0);
  const isSquare = half.every(({ key, interval }, i) => key === atoms[2 * i + 1]?.key && interval[0] >= 0);
  const root = Math.sqrt(coefficient);
  return others.length === 0 && isSquare && Number.isInteger(root)
    ? ofTerms([{ coefficient: root, atoms: half }])
    : undefined;
}
