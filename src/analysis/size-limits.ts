/** Boils the many conditions that nodes put on the inputs' sizes down to the few limits that say the same. */
import * as D from "../dims/index.ts";
import { type Condition, conditionKey } from "../graph/fact.ts";
import type { Node } from "../graph/node.ts";
import { ifDetermined } from "../ops/context.ts";
import { type AllowedSizes, anySize, SizeSearch, substituted, symbolsIn } from "./allowed-sizes.ts";

export interface NodeCondition extends Condition {
  readonly node: Node;
}

/** A `size` is the name of an axis, or a formula of several, such as "past + sequence". */
export type SizeLimit =
  | { readonly kind: "atLeast"; readonly size: string; readonly value: number }
  | { readonly kind: "atMost"; readonly size: string; readonly value: number }
  | { readonly kind: "oneOf"; readonly size: string; readonly values: readonly number[] }
  /** From `from` upwards, the size divided by `divisor` leaves one of `remainders`. They are [0] for "divisible". */
  | {
      readonly kind: "remainder";
      readonly size: string;
      readonly divisor: number;
      readonly remainders: readonly number[];
      readonly from: number;
    }
  /** Any other condition, such as that two axes are equal. `broadcasts` means equal, unless one side is 1. */
  | {
      readonly kind: "relation";
      readonly left: string;
      readonly relation: Condition["relation"];
      readonly right: string;
    };

type Allowed = AllowedSizes<NodeCondition>;

/** A condition on more symbols than this is not searched for limits on each. */
const MAX_SEARCHED_SYMBOLS = 4;

/** The value that other symbols have while one is searched. Most strides divide it. */
const TYPICAL_SIZE = 960;

/** Stands for a sum of sizes while its limits are searched. */
const TOTAL = D.fresh("data");

function permits({ least, most, pattern, only }: Allowed, size: number): boolean {
  if (only) return only.values.includes(size);
  if (size < (least?.value ?? 0) || size > (most?.value ?? D.MAX_SIZE)) return false;
  return !pattern || size < pattern.from || pattern.remainders.includes(size % pattern.divisor);
}

/** A dim that takes every value that the limits permit, and as few others as one formula can. */
function formOf({ least, most, pattern, only }: Allowed): D.Dim {
  if (only) return anySize(only.values[0], only.values.at(-1));
  const low = least?.value ?? 0;
  if (!pattern || pattern.remainders.length > 1 || pattern.from > low) return anySize(low, most?.value);
  const { divisor, remainders } = pattern;
  const steps = (size: number) => (size - remainders[0]) / divisor;
  return D.add(
    remainders[0],
    D.mul(divisor, anySize(Math.ceil(steps(low)) + 0, most && Math.floor(steps(most.value)))),
  );
}

/** Each sum of two or more symbols in a dim, without its constant and its common factor. */
function sumsIn(dim: D.Dim): D.Dim[] {
  if (typeof dim === "number") return [];
  const terms = D.structureOf(dim);
  const linear = terms.filter(({ atoms }) => atoms.length === 1 && atoms[0].kind === "symbol");
  const nested = terms.flatMap(({ atoms }) => atoms).flatMap((atom) => (atom.kind === "symbol" ? [] : atom.args));
  const isSum = linear.length > 1 && linear.every(({ coefficient }) => coefficient === linear[0].coefficient);
  return [...(isSum ? [D.sum(linear.map(({ atoms }) => D.ofAtom(atoms[0])))] : []), ...nested.flatMap(sumsIn)];
}

/** The condition in terms of `TOTAL`, if its symbols matter only through their sum. */
function onTotal(condition: NodeCondition): { sum: D.Dim; condition: NodeCondition } | undefined {
  for (const sum of [condition.left, condition.right].flatMap(sumsIn)) {
    const [first] = D.symbolsOf(sum);
    const rest = D.sub(sum, D.symbol(first.name));
    const restated = substituted(condition, ({ key }) => (key === first.key ? D.sub(TOTAL, rest) : undefined));
    if (restated && symbolsIn(restated).length === 1) return { sum, condition: { ...restated, node: condition.node } };
  }
  return undefined;
}

function limitsOf(size: string, { least, most, pattern, only }: Allowed): { limit: SizeLimit; node: Node }[] {
  const found: { limit: SizeLimit; node: Node }[] = [];
  const add = (limit: SizeLimit, { node }: NodeCondition) => found.push({ limit, node });
  if (only) add({ kind: "oneOf", size, values: only.values }, only.condition);
  if (least) add({ kind: "atLeast", size, value: least.value }, least.condition);
  if (most) add({ kind: "atMost", size, value: most.value }, most.condition);
  if (pattern) {
    const { condition, ...rule } = pattern;
    add({ kind: "remainder", size, ...rule }, condition);
  }
  return found;
}

/** The limits of a search as conditions on its symbol, where they have such a form. */
function asConditions(size: D.Dim, { least, most, pattern }: Allowed): NodeCondition[] {
  const conditions: NodeCondition[] = [];
  if (least) conditions.push({ relation: "atMost", left: least.value, right: size, node: least.condition.node });
  if (most) conditions.push({ relation: "atMost", left: size, right: most.value, node: most.condition.node });
  if (pattern?.remainders.length === 1 && pattern.from === 0) {
    const left = D.mod(size, pattern.divisor);
    conditions.push({ relation: "equal", left, right: pattern.remainders[0], node: pattern.condition.node });
  }
  return conditions;
}

/** Conditions on one size, and what they come to. */
class ConstrainedSize {
  readonly conditions: NodeCondition[] = [];
  allowed: Allowed = {};

  /** `key` is that of the symbol which stands for `size` in the conditions. */
  constructor(
    readonly size: D.Dim,
    private readonly key: string,
  ) {}

  solve(): void {
    if (this.conditions.length > 0) this.allowed = new SizeSearch(this.key, this.conditions).run();
  }

  /** The conditions that refuse a size which the limits permit, leaving out those that an earlier one covers. */
  unexplained(): Set<NodeCondition | undefined> {
    const search = new SizeSearch(this.key, this.conditions);
    const permitted = search.probes().filter((size) => permits(this.allowed, size));
    return new Set(permitted.map((size) => search.objector(size)));
  }
}

export class SizeLimits {
  /** By the key of the symbol. */
  private readonly axes = new Map<string, ConstrainedSize>();
  /** By the key of the sum. */
  private readonly sums = new Map<string, ConstrainedSize>();
  /** The conditions that no limit on a single size expresses. */
  private readonly relations: NodeCondition[] = [];

  /** `symbols` sets the order in which limits are listed. */
  constructor(symbols: readonly D.DimSymbol[], conditions: readonly NodeCondition[]) {
    for (const { key, name } of [...symbols, ...conditions.flatMap(symbolsIn)]) {
      if (!this.axes.has(key)) this.axes.set(key, new ConstrainedSize(D.symbol(name), key));
    }
    const joint: NodeCondition[] = [];
    for (const condition of conditions) {
      const own = symbolsIn(condition);
      if (own.length === 1) this.axes.get(own[0].key)?.conditions.push(condition);
      else if (own.length > 1) joint.push(condition);
    }
    for (const axis of this.axes.values()) axis.solve();
    for (const condition of joint) this.learnOfEachAxis(condition);
    for (const axis of this.axes.values()) this.keepUnexplained(axis, (condition) => condition);
    const originals = new Map<NodeCondition, NodeCondition>();
    for (const condition of joint.filter((own) => !this.implies(own))) {
      const total = onTotal(condition);
      if (total) {
        originals.set(total.condition, condition);
        this.sumOf(total.sum).conditions.push(total.condition);
      } else {
        this.relations.push(condition);
      }
    }
    for (const sum of this.sums.values()) {
      sum.solve();
      this.keepUnexplained(sum, (condition) => originals.get(condition) ?? condition);
    }
  }

  /** Whether the limits on the single axes prove a condition. */
  implies(condition: Condition): boolean {
    const forms = new Map(symbolsIn(condition).map(({ key }) => [key, this.formOfAxis(key)]));
    const instance = substituted(condition, ({ key }) => forms.get(key));
    if (!instance) return false;
    const { relation, left, right } = instance;
    if (relation === "atMost") return D.knownAtMost(left, right);
    return D.equals(left, right) || (relation === "broadcasts" && (left === 1 || right === 1));
  }

  list(): { limit: SizeLimit; node: Node }[] {
    const subjects = [...this.axes.values(), ...this.sums.values()];
    const relations = this.strongestRelations().map(({ left, relation, right, node }) => ({
      limit: { kind: "relation", left: D.format(left), relation, right: D.format(right) } as const,
      node,
    }));
    return [...subjects.flatMap(({ size, allowed }) => limitsOf(D.format(size), allowed)), ...relations];
  }

  private formOfAxis(key: string): D.Dim | undefined {
    const axis = this.axes.get(key);
    return axis && formOf(axis.allowed);
  }

  private sumOf(sum: D.Dim): ConstrainedSize {
    const subject = this.sums.get(D.keyOf(sum)) ?? new ConstrainedSize(sum, D.symbolsOf(TOTAL)[0].key);
    this.sums.set(D.keyOf(sum), subject);
    return subject;
  }

  private keepUnexplained(subject: ConstrainedSize, original: (condition: NodeCondition) => NodeCondition): void {
    if (subject.conditions.length === 0) return;
    const unexplained = subject.unexplained();
    this.relations.push(...subject.conditions.filter((condition) => unexplained.has(condition)).map(original));
  }

  /** A condition on several axes may limit each by itself: `1 ≤ batch*sequence` needs both to be at least 1. */
  private learnOfEachAxis(condition: NodeCondition): void {
    const symbols = symbolsIn(condition);
    const isBetweenAxes = D.asSymbol(condition.left) && D.asSymbol(condition.right);
    if (isBetweenAxes || symbols.length > MAX_SEARCHED_SYMBOLS) return;
    for (const { key } of symbols) {
      const axis = this.axes.get(key);
      if (!axis || this.implies(condition)) return;
      const typical = new Map(symbols.map((symbol) => [symbol.key, TYPICAL_SIZE]));
      const forms = new Map(symbols.map((symbol) => [symbol.key, this.formOfAxis(symbol.key)]));
      const allowed = new SizeSearch(key, [condition], typical, (other) => forms.get(other.key)).run();
      const news = asConditions(axis.size, allowed).filter((own) => !this.implies(own));
      axis.conditions.push(...news);
      if (news.length > 0) axis.solve();
    }
  }

  /** The relations in their simplest form, without those that follow from the others. Equations go first. */
  private strongestRelations(): NodeCondition[] {
    const kept = new Map<string, NodeCondition>();
    const aliases = new Map<string, D.Dim>();
    const resolve = (dim: D.Dim): D.Dim =>
      D.substitute(dim, ({ key }) => {
        const alias = aliases.get(key);
        return alias === undefined ? undefined : resolve(alias);
      });
    const rank = ({ relation, left, right }: Condition) =>
      (relation === "equal" ? 0 : 1e6) + D.keyOf(left).length + D.keyOf(right).length;
    const simplified = this.relations.map((condition) => this.simplified(condition));
    for (const condition of simplified.sort((a, b) => rank(a) - rank(b))) {
      const resolved = substituted(condition, ({ name }) => resolve(D.symbol(name))) ?? condition;
      if (this.implies(resolved) || [...kept.values()].some((other) => isStronger(other, condition))) continue;
      for (const [key, other] of kept) if (isStronger(condition, other)) kept.delete(key);
      kept.set(conditionKey(condition), condition);
      if (condition.relation !== "equal") continue;
      for (const [side, value] of [
        [resolved.right, resolved.left],
        [resolved.left, resolved.right],
      ]) {
        const symbol = D.asSymbol(side);
        if (!symbol || D.symbolsOf(value).some(({ key }) => key === symbol.key)) continue;
        aliases.set(symbol.key, value);
        break;
      }
    }
    return [...kept.values()];
  }

  /** Cancels the terms and the positive factors that the two sides share, and puts the sides in a fixed order. */
  private simplified(condition: NodeCondition): NodeCondition {
    const { relation, node } = condition;
    let sides = [condition.left, condition.right];
    const gap = relation === "broadcasts" ? undefined : ifDetermined(() => D.sub(condition.right, condition.left));
    if (gap !== undefined && typeof gap !== "number") {
      const { coefficient, atoms } = D.commonFactor(D.structureOf(gap));
      const positive = atoms.filter((atom) => this.implies({ relation: "atMost", left: 1, right: D.ofAtom(atom) }));
      const reduced = D.exactDiv(gap, D.ofTerms([{ coefficient: Math.abs(coefficient), atoms: positive }])) ?? gap;
      const terms = typeof reduced === "number" ? [] : D.structureOf(reduced);
      const right = D.ofTerms(terms.filter((term) => term.coefficient > 0));
      sides = [D.sub(right, reduced), right];
    }
    if (relation !== "atMost") sides.sort((a, b) => compareSides(a, b));
    return { relation, left: sides[0], right: sides[1], node };
  }
}

/** The shorter formula goes first, and a number last. */
function compareSides(a: D.Dim, b: D.Dim): number {
  const [x, y] = [a, b].map(D.format);
  return Number(typeof a === "number") - Number(typeof b === "number") || x.length - y.length || (x < y ? -1 : 1);
}

/** Whether one condition is proved to hold wherever another does. */
function isStronger(a: Condition, b: Condition): boolean {
  if (conditionKey(a) === conditionKey(b)) return true;
  if (a.relation !== "atMost" || b.relation !== "atMost") return false;
  return ifDetermined(() => D.knownAtMost(D.sub(a.right, a.left), D.sub(b.right, b.left))) ?? false;
}
