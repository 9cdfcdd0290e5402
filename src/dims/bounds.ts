/** What can be proved of a dim's value, wherever it has one: no divisor is 0 and every broadcast is valid. */
import { evaluate } from "./evaluate.ts";
import {
  type Dim,
  DimOverflow,
  equals,
  type Interval,
  MAX_SIZE,
  type OperationAtom,
  type SymbolicDim,
  symbolsOf,
} from "./expression.ts";
import { add, constantOf, mul, neg, periodOf, splitBy, sub } from "./polynomial.ts";

const SAFE = Number.MAX_SAFE_INTEGER;

/** Atoms that one proof may eliminate. Each elimination can branch, so without a limit the work is exponential. */
const PROOF_STEPS = 64;

/** Beyond the safe integers a sum or product has been rounded, so such an end moves outwards. */
const outwards = (low: number, high: number): Interval => [
  low < -SAFE ? -Infinity : Math.min(low, SAFE),
  high > SAFE ? Infinity : Math.max(high, -SAFE),
];

function intervalProduct(x: Interval, y: Interval): Interval {
  // 0 * Infinity is 0 here, since the values themselves are finite.
  const corners = [x[0] * y[0] || 0, x[0] * y[1] || 0, x[1] * y[0] || 0, x[1] * y[1] || 0];
  return outwards(Math.min(...corners), Math.max(...corners));
}

/** Bounds that take every use of an atom as independent of the others. */
function intervalOf(d: Dim): Interval {
  if (typeof d === "number") return [d, d];
  let total: Interval = [0, 0];
  for (const { coefficient, atoms } of d.terms) {
    let term: Interval = [coefficient, coefficient];
    for (const atom of atoms) term = intervalProduct(term, atom.interval);
    total = outwards(total[0] + term[0], total[1] + term[1]);
  }
  return total;
}

/** `compute()`, or `fallback` where a step of it is more than a dim can hold. */
function unlessOverflow<T>(fallback: T, compute: () => T): T {
  try {
    return compute();
  } catch (error) {
    if (error instanceof DimOverflow) return fallback;
    throw error;
  }
}

/** e = factor * atom + rest. `sign` is that of the factor, or 0 where it is not known. */
interface Occurrence {
  readonly atom: OperationAtom;
  readonly factor: Dim;
  readonly rest: Dim;
  readonly sign: number;
}

/** Whether the atom is one of its arguments and any of them may be the worst case. */
const needsCases = ({ atom: { kind }, sign }: Occurrence) =>
  kind === "broadcast" || (kind === "min" && sign >= 0) || (kind === "max" && sign <= 0);

/** An outermost operation, so that what it holds can cancel. Cases go first, as later choices can then differ by case. */
function nextToEliminate(e: SymbolicDim): Occurrence | undefined {
  const operations = e.terms.flatMap((term) => term.atoms).filter((atom) => atom.kind !== "symbol");
  let first: Occurrence | undefined;
  for (const atom of operations) {
    if (operations.some(({ key }) => key.length > atom.key.length && key.includes(atom.key))) continue;
    const { quotient: factor, rest } = splitBy(e, { coefficient: 1, atoms: [atom] });
    const [low, high] = intervalOf(factor);
    const occurrence = { atom, factor, rest, sign: low >= 0 ? 1 : high <= 0 ? -1 : 0 };
    if (needsCases(occurrence)) return occurrence;
    if (!first || first.sign === 0) first = occurrence;
  }
  return first;
}

/** Pairs [limit, scale] with scale * atom >= limit where `sign` is 1, and scale * atom <= limit where it is -1. */
function limitsOf({ kind, args, interval }: OperationAtom, sign: number): [Dim, number][] {
  const limits: [Dim, number][] = [];
  const [a, b] = args;
  if (kind === "min" || kind === "max") {
    for (const arg of args) limits.push([arg, 1]);
  } else if (typeof b === "number") {
    limits.push([sign > 0 ? add(a, 1 - b) : a, b]);
  } else if (sign < 0 && bounds(b)[0] >= 0) {
    if (kind === "mod") limits.push([sub(b, 1), 1]);
    if (bounds(a)[0] >= 0) limits.push([a, 1]);
  }
  const end = interval[sign > 0 ? 0 : 1];
  if (Number.isFinite(end) && !limits.some(([limit]) => limit === end)) limits.push([end, 1]);
  return limits;
}

/** A number that `d` is never below, found by eliminating operations. The search stops once it reaches `goal`. */
function lowerBound(d: Dim, goal: number, budget = { steps: PROOF_STEPS }): number {
  const [plain] = intervalOf(d);
  if (typeof d === "number" || plain >= goal || budget.steps <= 0) return plain;
  const next = nextToEliminate(d);
  if (!next) return plain;
  budget.steps--;
  const { atom, factor, rest, sign } = next;
  const boundWith = (limit: Dim, scale: number) =>
    unlessOverflow(-Infinity, () => {
      const scaled = add(mul(factor, limit), mul(rest, scale));
      return Math.ceil(lowerBound(scaled, scale * (goal - 1) + 1, budget) / scale) + 0;
    });
  if (needsCases(next)) {
    let worst = Infinity;
    for (const arg of atom.args) if (worst > plain) worst = Math.min(worst, boundWith(arg, 1));
    return Math.max(plain, worst);
  }
  let best = plain;
  for (const [limit, scale] of sign === 0 ? [] : unlessOverflow([], () => limitsOf(atom, sign))) {
    if (best < goal) best = Math.max(best, boundWith(limit, scale));
  }
  return best;
}

/** The value of a dim where every symbol has one size, or NaN. */
const atSize = (d: Dim, size: number) => evaluate(d, { get: () => size });

/** Past this many symbols, trying each by itself costs more than the proofs that it saves. */
const MAX_TRIED_SYMBOLS = 8;

/** Whether the test passes at a few small sizes. Such a counterexample is much quicker to find than a proof is to fail. */
function isSometimes(a: Dim, b: Dim, test: (a: number, b: number) => boolean): boolean {
  if ([0, 1, 2].some((size) => test(atSize(a, size), atSize(b, size)))) return true;
  return [...symbolsOf(a), ...symbolsOf(b)].slice(0, MAX_TRIED_SYMBOLS).some((symbol) => {
    const values = { get: (key: string) => (key === symbol.key ? 2 : 1) };
    return test(evaluate(a, values), evaluate(b, values));
  });
}

function searchBounds(d: SymbolicDim): Interval {
  // No bound can be tighter than a value that the dim takes, so the search ends if it gets there.
  const [least, greatest] = [atSize(d, 0), atSize(d, MAX_SIZE)];
  const low = lowerBound(d, Number.isNaN(least) ? Infinity : least);
  if (!Number.isNaN(greatest)) return [low, 0 - lowerBound(neg(d), -greatest)];
  const onlyGrows = d.terms.every(({ coefficient, atoms }) => coefficient > 0 || atoms.length === 0);
  return [low, onlyGrows ? intervalOf(d)[1] : 0 - lowerBound(neg(d), Infinity)];
}

const boundsCache = new WeakMap<SymbolicDim, Interval>();

/** The least and the greatest value that `d` may take. Either may be infinite. */
export function bounds(d: Dim): Interval {
  if (typeof d === "number") return [d, d];
  let known = boundsCache.get(d);
  if (!known) {
    const isPlain = d.terms.every(({ atoms }) => atoms.every(({ kind }) => kind === "symbol"));
    known = isPlain ? intervalOf(d) : searchBounds(d);
    boundsCache.set(d, known);
  }
  return known;
}

/** Whether a <= b is proved. */
export function knownAtMost(a: Dim, b: Dim): boolean {
  if (typeof a === "number" && typeof b === "number") return a <= b;
  if (equals(a, b) || bounds(a)[1] <= bounds(b)[0]) return true;
  if (typeof a === "number" || typeof b === "number" || isSometimes(a, b, (x, y) => x > y)) return false;
  return unlessOverflow(false, () => lowerBound(sub(b, a), 0) >= 0);
}

/** Whether a != b is proved, by bounds or by divisibility. */
export function knownDifferent(a: Dim, b: Dim): boolean {
  if (typeof a === "number" && typeof b === "number") return a !== b;
  if (equals(a, b)) return false;
  if (bounds(a)[1] < bounds(b)[0] || bounds(b)[1] < bounds(a)[0]) return true;
  if (isSometimes(a, b, (x, y) => x === y)) return false;
  return unlessOverflow(false, () => {
    const gap = sub(a, b);
    if (typeof gap === "number") return gap !== 0;
    return constantOf(gap) % periodOf(gap) !== 0 || lowerBound(gap, 1) > 0 || lowerBound(neg(gap), 1) > 0;
  });
}
