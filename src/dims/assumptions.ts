/** Relations between dims that are taken to hold, and the simpler forms that they allow. */
import { bounds } from "./bounds.ts";
import {
  type Atom,
  asSymbol,
  type Dim,
  equals,
  keyOf,
  type OperationAtom,
  ofAtom,
  sameDims,
  symbolsOf,
  type Term,
  termsOf,
} from "./expression.ts";
import { add, commonFactor, constantOf, mul, neg, ofTerms, product, splitBy, sub, sum } from "./polynomial.ts";
import { APPLY, substitute } from "./substitute.ts";

/** term = value */
interface TermEquation {
  readonly term: Term;
  readonly value: Dim;
}

/** gap = 0, solved for each of its terms, the last first. */
const solutions = (gap: Dim): TermEquation[] =>
  termsOf(gap)
    .filter(({ atoms }) => atoms.length > 0)
    .map((term) => {
      const rest = sub(gap, ofTerms([term]));
      const { coefficient, atoms } = term;
      return { term: { coefficient: Math.abs(coefficient), atoms }, value: coefficient < 0 ? rest : neg(rest) };
    })
    .reverse();

/** The symbol that an equation defines in terms of others. */
function definedBy({ term, value }: TermEquation) {
  const symbol = asSymbol(ofTerms([term]));
  return symbolsOf(value).some(({ key }) => key === symbol?.key) ? undefined : symbol;
}

/**
 * The atom that an equation eliminates: a fresh symbol in favour of the inputs' sizes, or an operation in favour of a
 * simpler dim.
 */
function eliminatedBy(equation: TermEquation): Atom | undefined {
  const { term, value } = equation;
  const left = ofTerms([term]);
  const fresh = symbolsOf(value).filter(({ kind }) => kind !== "input");
  const symbol = definedBy(equation);
  if (symbol) return symbol.kind !== "input" && fresh.length === 0 ? term.atoms[0] : undefined;
  const operations = term.atoms.filter(({ kind }) => kind !== "symbol");
  if (operations.length !== 1 || keyOf(value).length >= keyOf(left).length) return undefined;
  const own = new Set(symbolsOf(left).map(({ key }) => key));
  return fresh.every(({ key }) => own.has(key)) && !keyOf(value).includes(operations[0].key)
    ? operations[0]
    : undefined;
}

/**
 * A size of an input is never renamed: callers know it by its name. That it equals another only decides the min, max
 * and broadcast in which it stands.
 */
export class Assumptions {
  /** Keyed by the atom that each eliminates. */
  private readonly rules = new Map<string, TermEquation>();
  /** By symbol key. */
  private readonly aliases = new Map<string, Dim>();
  /** The least value of a dim without a constant term, by its key. */
  private readonly floors = new Map<string, number>();
  private readonly simplified = new Map<string, Dim>();

  get isEmpty(): boolean {
    return this.rules.size + this.aliases.size + this.floors.size === 0;
  }

  atMost(a: Dim, b: Dim): void {
    const gap = sub(b, a);
    const least = 0 - constantOf(gap);
    const terms = termsOf(add(gap, least));
    this.raise(ofTerms(terms), least);
    // A product of sizes is above 0 only if each is.
    const factors = terms.length === 1 && terms[0].coefficient > 0 && least > 0 ? terms[0].atoms : [];
    if (factors.every(({ interval }) => interval[0] >= 0)) for (const atom of factors) this.raise(ofAtom(atom), 1);
    this.simplified.clear();
  }

  equal(a: Dim, b: Dim): void {
    const gap = this.withoutFactors(sub(this.simplify(a), this.simplify(b)));
    for (const equation of solutions(gap)) {
      const atom = eliminatedBy(equation);
      if (!atom || this.rules.has(atom.key)) continue;
      this.rules.set(atom.key, equation);
      this.simplified.clear();
      return;
    }
    for (const equation of solutions(this.canonical(gap))) {
      const symbol = definedBy(equation);
      if (!symbol) continue;
      this.aliases.set(symbol.key, equation.value);
      this.simplified.clear();
      return;
    }
  }

  /** A dim with the same value wherever the assumptions hold. */
  simplify(d: Dim): Dim {
    if (typeof d === "number") return d;
    const known = this.simplified.get(d.key);
    if (known !== undefined) return known;
    // Rules that lead back to this dim stop here.
    this.simplified.set(d.key, d);
    let result = this.step(d);
    if (equals(result, d)) return d;
    result = this.simplify(result);
    const fixed = asSymbol(result) && this.canonical(result);
    if (typeof fixed === "number") result = fixed;
    this.simplified.set(d.key, result);
    return result;
  }

  private step(d: Dim): Dim {
    const terms = termsOf(d);
    for (const { key } of terms.flatMap(({ atoms }) => atoms)) {
      const rule = this.rules.get(key);
      const split = rule && splitBy(d, rule.term);
      if (rule && split && split.quotient !== 0) return add(mul(split.quotient, rule.value), split.rest);
    }
    if (terms.every(({ atoms }) => atoms.every(({ kind }) => kind === "symbol"))) return d;
    const inAtom = (atom: Atom) => (atom.kind === "symbol" ? ofAtom(atom) : this.inOperation(atom));
    return sum(terms.map(({ coefficient, atoms }) => mul(coefficient, product(atoms.map(inAtom)))));
  }

  private inOperation(atom: OperationAtom): Dim {
    const { kind } = atom;
    let args = atom.args.map((arg) => this.simplify(arg));
    const covers = (kept: Dim, dropped: Dim) => {
      if (kind === "max") return this.isNonNegative(sub(kept, dropped));
      if (kind === "min") return this.isNonNegative(sub(dropped, kept));
      const other = this.canonical(dropped);
      return kind === "broadcast" && (other === 1 || equals(this.canonical(kept), other));
    };
    // Numbers come last among the arguments, and are the last to go.
    const droppable = [...args.filter((arg) => typeof arg !== "number").reverse(), ...args.filter(Number.isFinite)];
    for (const arg of droppable) {
      const others = args.toSpliced(args.indexOf(arg), 1);
      if (others.some((other) => covers(other, arg))) args = others;
    }
    return sameDims(args, atom.args) ? ofAtom(atom) : APPLY[kind](args);
  }

  private canonical(d: Dim): Dim {
    if (this.aliases.size === 0) return d;
    return substitute(d, ({ key }) => {
      const alias = this.aliases.get(key);
      return alias === undefined ? undefined : this.canonical(alias);
    });
  }

  private raise(d: Dim, least: number): void {
    if (typeof d !== "number") this.floors.set(d.key, Math.max(least, this.floors.get(d.key) ?? least));
  }

  private isNonNegative(d: Dim): boolean {
    const constant = constantOf(d);
    if ((this.floors.get(keyOf(sub(d, constant))) ?? -Infinity) + constant >= 0) return true;
    const canonical = this.canonical(d);
    return !equals(canonical, d) && bounds(canonical)[0] >= 0;
  }

  /** f * x = 0 gives x = 0 only where f is not 0. */
  private withoutFactors(gap: Dim): Dim {
    if (typeof gap === "number") return gap;
    const { coefficient, atoms } = commonFactor(gap.terms);
    const isPositive = ({ key, interval }: Atom) => interval[0] > 0 || (this.floors.get(key) ?? 0) > 0;
    return splitBy(gap, { coefficient, atoms: atoms.filter(isPositive) }).quotient;
  }
}
