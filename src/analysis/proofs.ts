/** Proves relations between sizes from what the nodes of a graph require of them. */
import * as D from "../dims/index.ts";
import { conditionKey, type Fact, type Requirement } from "../graph/fact.ts";
import { ifDetermined } from "../ops/context.ts";
import { holdsAt } from "./allowed-sizes.ts";

/** A proof by cases tries each symbol at 0 and above 0, so the work doubles with each symbol. */
const MAX_CASE_SYMBOLS = 5;

/** The element counts, and the sizes, that are remembered. A model has few different ones, as it repeats its layers. */
const MAX_REMEMBERED = 64;

/** What has been learnt is true on every input on which the graph runs, even once its nodes are rewritten. */
export class Proofs {
  /** The keys of the symbols that are at least 1. */
  private readonly positiveSymbols = new Set<string>();
  /** The keys of the dims and atoms that are at least 1. */
  private readonly positiveDims = new Set<string>();
  /** Sums that are at least 1, and so are their factors. */
  private readonly positiveSums: D.Dim[] = [];
  /** The greatest value of a symbol, by its key. */
  private readonly ceilings = new Map<string, number>();
  private readonly counts = new Map<string, D.Dim>();
  /** Sizes of axes, and so at least 0, whose formulas do not show that. */
  private readonly sizes = new Map<string, D.Dim>();
  private readonly learnt = new Set<string>();
  private readonly answers = new Map<string, boolean>();

  /** Takes the requirement of a node that runs whenever the graph does. */
  learn(requirement: Requirement): void {
    const key = conditionKey(requirement);
    if (requirement.relation === "broadcasts" || this.learnt.has(key)) return;
    this.learnt.add(key);
    this.answers.clear();
    ifDetermined(() => this.learnPositive(requirement));
    ifDetermined(() => this.learnCeiling(requirement));
  }

  /** Takes the fact of a tensor that exists whenever the graph runs. */
  learnTensor({ shape }: Fact): void {
    if (!shape) return;
    const remember = (dims: Map<string, D.Dim>, dim: D.Dim = 0) => {
      if (typeof dim === "number" || dims.has(dim.key) || dims.size >= MAX_REMEMBERED) return;
      dims.set(dim.key, dim);
      this.answers.clear();
    };
    for (const size of shape) if (!D.knownAtMost(0, size)) remember(this.sizes, size);
    remember(
      this.counts,
      ifDetermined(() => D.product(shape)),
    );
  }

  isPositive(dim: D.Dim): boolean {
    return typeof dim === "number" ? dim > 0 : this.answer(dim.key, () => this.provePositive(dim));
  }

  isAtMost(left: D.Dim, right: D.Dim): boolean {
    const key = conditionKey({ relation: "atMost", left, right });
    return this.answer(
      key,
      () =>
        this.learnt.has(key) ||
        (D.knownAtMost(left, 1) && this.isPositive(right)) ||
        (left === 0 && this.isProductOfSizes(right)) ||
        (right === D.MAX_SIZE && this.countsElements(left)) ||
        this.holdsInEveryCase(left, right),
    );
  }

  private answer(question: string, prove: () => boolean): boolean {
    const answer = this.answers.get(question) ?? ifDetermined(prove) ?? false;
    this.answers.set(question, answer);
    return answer;
  }

  private provePositive(dim: D.SymbolicDim): boolean {
    const [{ coefficient, atoms }, ...others] = D.structureOf(dim);
    if (this.positiveDims.has(dim.key)) return true;
    if (others.length === 0 && coefficient > 0 && atoms.every(({ key }) => this.positiveDims.has(key))) return true;
    if (D.knownAtMost(0, dim) && this.positiveSums.some((sum) => D.exactDiv(sum, dim) !== undefined)) return true;
    return D.knownAtMost(
      1,
      D.substitute(dim, ({ key }) => (this.positiveSymbols.has(key) ? this.positiveCase(key) : undefined)),
    );
  }

  private isProductOfSizes(dim: D.Dim): boolean {
    if (D.knownAtMost(0, dim)) return true;
    const rest = [...this.sizes.values()].map((size) => D.exactDiv(dim, size)).find((other) => other !== undefined);
    return rest !== undefined && this.isProductOfSizes(rest);
  }

  /** Whether each term of a dim divides the element count of a tensor, which puts it under the limit on sizes. */
  private countsElements(dim: D.Dim): boolean {
    const divides = (part: D.Dim) => [...this.counts.values()].some((count) => D.exactDiv(count, part) !== undefined);
    if (typeof dim === "number") return false;
    if (divides(dim)) return true;
    return D.structureOf(dim).every((term) =>
      term.atoms.length === 0
        ? term.coefficient < 2 ** 24
        : D.knownAtMost(D.ofTerms([term]), D.MAX_SIZE) || divides(D.ofTerms([term])),
    );
  }

  /** A dim that takes every value above 0 that the symbol can. The bounds take each symbol to start at 0. */
  private positiveCase(key: string): D.Dim {
    const size = D.add(D.fresh("data"), 1);
    const ceiling = this.ceilings.get(key);
    return ceiling === undefined ? size : D.min(size, Math.max(ceiling, 1));
  }

  private holdsInEveryCase(left: D.Dim, right: D.Dim): boolean {
    const sizes = [left, right].flatMap(D.symbolsOf).filter(({ kind }) => kind !== "value");
    const keys = [...new Set(sizes.map(({ key }) => key))];
    const open = keys.filter((key) => !this.positiveSymbols.has(key));
    if (open.length > MAX_CASE_SYMBOLS) return false;
    const positive = new Map(keys.map((key) => [key, this.positiveCase(key)]));
    for (let zeros = 2 ** open.length - 1; zeros >= 0; zeros--) {
      const isZero = (key: string) => open.includes(key) && (zeros >> open.indexOf(key)) % 2 === 1;
      const inCase = (dim: D.Dim) => D.substitute(dim, ({ key }) => (isZero(key) ? 0 : positive.get(key)));
      if (!D.knownAtMost(inCase(left), inCase(right))) return false;
    }
    return true;
  }

  private learnPositive(requirement: Requirement): void {
    const { relation, left, right } = requirement;
    for (const { key, kind } of [left, right].flatMap(D.symbolsOf)) {
      if (kind === "value" || this.positiveSymbols.has(key)) continue;
      // Trying some numbers is much quicker than a proof, and shows that most requirements allow a 0.
      if ([0, 1].some((others) => holdsAt(requirement, { get: (other) => (other === key ? 0 : others) }))) continue;
      const gap = ifDetermined(() => D.substitute(D.sub(right, left), (other) => (other.key === key ? 0 : undefined)));
      if (gap === undefined) continue;
      if (relation === "equal" ? D.knownDifferent(gap, 0) : D.knownAtMost(gap, -1)) this.positiveSymbols.add(key);
    }
    if (typeof right === "number" || !D.knownAtMost(1, left)) return;
    this.positiveDims.add(right.key);
    const [{ atoms }, ...others] = D.structureOf(right);
    if (others.length > 0) this.positiveSums.push(right);
    else for (const { key, interval } of atoms) if (interval[0] >= 0) this.positiveDims.add(key);
  }

  private learnCeiling({ relation, left, right }: Requirement): void {
    const sides = relation === "equal" ? [left, right] : [left];
    for (const side of sides) {
      const key = D.asSymbol(side)?.key;
      const [, ceiling] = D.bounds(side === left ? right : left);
      if (key !== undefined && ceiling < (this.ceilings.get(key) ?? D.MAX_SIZE)) this.ceilings.set(key, ceiling);
    }
  }
}
