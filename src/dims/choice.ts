/** Dims that are one of several others: min, max and broadcast, and the comparisons that are built from them. */
import { bounds, knownAtMost, knownDifferent } from "./bounds.ts";
import { evaluate } from "./evaluate.ts";
import { asAtom, asSymbol, type Dim, equals, isStatic, keyOf, operation, termsOf } from "./expression.ts";
import { add, compareDims, mul, neg, ofTerms, sub } from "./polynomial.ts";

type Extremum = "min" | "max";

/** The distinct dims in canonical order, less each that one of the others `covers`. Of two that tie, the first stays. */
function uncovered(dims: readonly Dim[], covers: (kept: Dim, dropped: Dim) => boolean): Dim[] {
  let kept: Dim[] = [];
  for (const d of [...new Map(dims.map((d) => [keyOf(d), d])).values()].sort(compareDims)) {
    if (!kept.some((other) => covers(other, d))) kept = [...kept.filter((other) => !covers(d, other)), d];
  }
  return kept;
}

function argumentsOf(kind: Extremum | "broadcast", d: Dim): readonly Dim[] {
  const atom = asAtom(d);
  return atom?.kind === kind ? atom.args : [d];
}

/** min(a, b) + c = min(a + c, b + c). A sum of several extrema stays whole, as its cases would multiply. */
function candidatesOf(kind: Extremum, d: Dim): readonly Dim[] {
  const terms = termsOf(d);
  const nested = terms.filter(({ atoms }) => atoms.some((atom) => atom.kind === "min" || atom.kind === "max"));
  if (nested.length !== 1) return [d];
  const [{ coefficient, atoms }] = nested;
  const [atom] = atoms;
  if (atoms.length > 1 || atom.kind === "symbol" || (atom.kind === kind) !== coefficient > 0) return [d];
  const rest = ofTerms(terms.filter((term) => term !== nested[0]));
  return atom.args.flatMap((arg) => candidatesOf(kind, add(mul(arg, coefficient), rest)));
}

function extremum(kind: Extremum, dims: readonly Dim[]): Dim {
  const pick = Math[kind];
  if (isStatic(dims)) return dims.reduce((a, b) => pick(a, b), pick()) + 0;
  const covers = (a: Dim, b: Dim) => (kind === "min" ? knownAtMost(a, b) : knownAtMost(b, a));
  // A dim's value is a safe integer, so an open end such as Slice's 2^63 - 1 limits nothing.
  const isOpenEnd = (d: Dim) => typeof d === "number" && (kind === "min" ? d : -d) >= Number.MAX_SAFE_INTEGER;
  let args = uncovered(
    dims.filter((d) => !isOpenEnd(d)),
    covers,
  );
  if (args.length === 1) return args[0];
  const candidates = args.flatMap((arg) => candidatesOf(kind, arg));
  if (candidates.length > args.length) args = uncovered(candidates, covers);
  if (args.length === 1) return args[0];
  const intervals = args.map(bounds);
  return operation(kind, args, [pick(...intervals.map(([low]) => low)), pick(...intervals.map(([, high]) => high))]);
}

export const min = (...dims: Dim[]): Dim => extremum("min", dims);
export const max = (...dims: Dim[]): Dim => extremum("max", dims);

/** Where low > high the result is `high`, as in NumPy. */
export const clamp = (x: Dim, low: Dim, high: Dim): Dim => min(max(x, low), high);

export const abs = (d: Dim): Dim => max(d, neg(d), 0);

/** broadcast(a, b) = a if b is 1 whenever a is, as with n and min(n, 512). */
function isOneWith(a: Dim, b: Dim): boolean {
  const symbol = asSymbol(a);
  return symbol !== undefined && evaluate(b, new Map([[symbol.key, 1]])) === 1;
}

/** Forms that differ may have one value, as n - n//2 and (n + 1)//2 do. */
const isSame = (a: Dim, b: Dim) => !asSymbol(a) && !asSymbol(b) && knownAtMost(a, b) && knownAtMost(b, a);

/** The arguments of a broadcast that are worth reasoning about. */
const FEW = 8;

/** The first of the two that is not 1. It has a value only where they are equal or one is 1. */
export function broadcast(a: Dim, b: Dim): Dim {
  if (a === 1) return b;
  if (b === 1 || a === b || typeof a === "number") return a;
  if (typeof b === "number") return b;
  const all = [...argumentsOf("broadcast", a), ...argumentsOf("broadcast", b)].sort(compareDims);
  // No symbol covers another, so the axes of very many inputs need not be tried one by one, or pair by pair.
  const isPlain = all.length > FEW && all.every(asSymbol);
  const neverOne = isPlain ? undefined : all.find((arg) => knownDifferent(arg, 1));
  if (neverOne !== undefined) return neverOne;
  const args = isPlain
    ? all.filter((arg, index) => index === 0 || !equals(arg, all[index - 1]))
    : uncovered(all, (x, y) => isOneWith(x, y) || isSame(x, y));
  if (args.length === 1) return args[0];
  const ends = args.flatMap(bounds);
  return operation("broadcast", args, [Math.min(...ends), Math.max(...ends)]);
}

/** 1 where a < b, else 0. */
export function isLess(a: Dim, b: Dim): Dim {
  if (knownAtMost(b, a)) return 0;
  return bounds(a)[1] < bounds(b)[0] ? 1 : clamp(sub(b, a), 0, 1);
}

/** 1 where a = b, else 0. */
export function isEqual(a: Dim, b: Dim): Dim {
  if (knownDifferent(a, b)) return 0;
  return a === b ? 1 : sub(1, min(abs(sub(a, b)), 1));
}

/** `a` where the condition is 1, and `b` where it is 0. */
export function select(condition: Dim, a: Dim, b: Dim): Dim {
  if (typeof condition === "number") return condition === 0 ? b : a;
  return add(b, mul(condition, sub(a, b)));
}
