/**
 * Turns the conditions on one size into bounds and a rule on its remainder. Conditions such as
 * `2*((h + 31)//32) = (h + 15)//16` have no simple algebra, so each limit is first guessed by trying sizes, and then
 * proved. A guess that cannot be proved is dropped.
 */
import * as D from "../dims/index.ts";
import { lcm } from "../dims/integers.ts";
import type { Condition } from "../graph/fact.ts";
import { ifDetermined } from "../ops/context.ts";
import { range } from "../tensor/shape.ts";

/** The longest period of remainders that is looked for. */
const MAX_PERIOD = 4096;

/** Sizes below this are all tried. */
const SMALL_SIZES = 1024;

/** What is proved of a size. Each limit comes with the condition that sets it. */
export interface AllowedSizes<C> {
  least?: { readonly value: number; readonly condition: C };
  most?: { readonly value: number; readonly condition: C };
  /** From the size `from` upwards, the remainder on division by `divisor` is one of `remainders`. */
  pattern?: { readonly divisor: number; readonly remainders: number[]; readonly from: number; readonly condition: C };
  /** A few sizes that are the only ones allowed. The other limits are then absent. */
  only?: { readonly values: number[]; readonly condition: C };
}

export const symbolsIn = ({ left, right }: Condition): D.DimSymbol[] => [
  ...new Map([left, right].flatMap(D.symbolsOf).map((symbol) => [symbol.key, symbol])).values(),
];

/** Whether a condition holds at these sizes, by symbol key. A side that cannot be evaluated makes it fail. */
export function holdsAt({ relation, left, right }: Condition, sizes: D.SymbolValues): boolean {
  const a = D.evaluate(left, sizes);
  const b = D.evaluate(right, sizes);
  if (relation === "atMost") return a <= b;
  return a === b || (relation === "broadcasts" && ((a === 1 && b >= 0) || (b === 1 && a >= 0)));
}

export type Substitution = (symbol: D.DimSymbol) => D.Dim | undefined;

export const substituted = (condition: Condition, lookup: Substitution): Condition | undefined =>
  ifDetermined(() => ({
    relation: condition.relation,
    left: D.substitute(condition.left, lookup),
    right: D.substitute(condition.right, lookup),
  }));

function neverHolds({ relation, left, right }: Condition): boolean {
  if (relation === "atMost") return D.knownAtMost(D.add(right, 1), left);
  const differs = D.knownDifferent(left, right);
  return relation === "equal" ? differs : differs && D.knownDifferent(left, 1) && D.knownDifferent(right, 1);
}

/** A dim that takes each value from `least` to `most`. */
export function anySize(least: number, most = Number.POSITIVE_INFINITY): D.Dim {
  const extra = D.fresh("data");
  return D.add(least, Number.isFinite(most) ? D.min(extra, most - least) : extra);
}

/** A step in the symbol after which the divisions in a dim repeat their rounding. */
function periodOf(dim: D.Dim, key: string): number {
  if (typeof dim === "number") return 1;
  let period = 1;
  for (const atom of D.structureOf(dim).flatMap(({ atoms }) => atoms)) {
    if (atom.kind === "symbol" || !D.symbolsOf(D.ofAtom(atom)).some((symbol) => symbol.key === key)) continue;
    const divisor = atom.kind === "floorDiv" || atom.kind === "mod" ? atom.args[1] : 1;
    const inner = atom.args.map((arg) => periodOf(arg, key)).reduce(lcm);
    const longer = lcm(period, inner * (typeof divisor === "number" ? Math.abs(divisor) : 1));
    if (longer <= MAX_PERIOD) period = longer;
  }
  return period;
}

/** The sizes at which a dim may change its course: its constants. */
function landmarksOf(dim: D.Dim): number[] {
  if (typeof dim === "number") return [Math.abs(dim)];
  return D.structureOf(dim).flatMap(({ coefficient, atoms }) => [
    Math.abs(coefficient),
    ...atoms.flatMap((atom) => (atom.kind === "symbol" ? [] : atom.args.flatMap(landmarksOf))),
  ]);
}

/** The search for the sizes that some conditions allow one symbol to have. */
export class SizeSearch<C extends Condition> {
  private readonly sizes: Map<string, number>;
  private readonly period: number;

  /**
   * While sizes are tried, each other symbol of the conditions has its value in `typical`. In proofs it is replaced as
   * `others` says, which must cover every value that it can have.
   */
  constructor(
    private readonly key: string,
    private readonly conditions: readonly C[],
    typical: ReadonlyMap<string, number> = new Map(),
    private readonly others: Substitution = () => undefined,
  ) {
    this.sizes = new Map(typical);
    this.period = conditions
      .flatMap(({ left, right }) => [periodOf(left, key), periodOf(right, key)])
      .reduce((all, own) => (lcm(all, own) <= MAX_PERIOD ? lcm(all, own) : all), 1);
  }

  /** The first condition that fails at this size. */
  objector(size: number): C | undefined {
    this.sizes.set(this.key, size);
    return this.conditions.find((condition) => !holdsAt(condition, this.sizes));
  }

  /** Sizes that between them show how the conditions behave: all small ones, and a period's worth at larger ones. */
  probes(): number[] {
    const landmarks = new Set(this.conditions.flatMap(({ left, right }) => [left, right].flatMap(landmarksOf)));
    const starts = [...landmarks, ...range(15).map((power) => SMALL_SIZES << power)];
    const large = starts.flatMap((start) => range(this.period + 2).map((step) => start - 1 + step));
    const all = new Set([...range(SMALL_SIZES + this.period), ...large]);
    return [...all].filter((size) => size >= 0 && size <= D.MAX_SIZE).sort((a, b) => a - b);
  }

  run(): AllowedSizes<C> {
    const probes = this.probes();
    const allowed = probes.filter((size) => !this.objector(size));
    if (allowed.length === 0) return {};
    const last = allowed[allowed.length - 1];
    const low = this.edge(allowed[0], probes[probes.indexOf(allowed[0]) - 1] ?? -1);
    const high = this.edge(last, this.objectsFrom(last) ?? D.MAX_SIZE + 1);
    const hasFloor = low > 0 && this.excludesRange(0, low - 1);
    const hasCeiling = high < D.MAX_SIZE - this.period && this.excludes(anySize(high + 1));
    const onlyCondition = hasCeiling && allowed.length <= 3 && this.objector(high + 1);
    if (onlyCondition && (low === 0 || hasFloor)) {
      const values = [...new Set([low, ...allowed, high])];
      const isRun = values.length > 1 && high - low === values.length - 1;
      const gapsAreEmpty = values.slice(1).every((value, i) => this.excludesRange(values[i] + 1, value - 1));
      if (!isRun && gapsAreEmpty) return { only: { values, condition: onlyCondition } };
    }
    const pattern = this.pattern(allowed, low, high);
    const fits = (size: number) =>
      !pattern || size < pattern.from || pattern.remainders.includes(size % pattern.divisor);
    /** A bound is the doing of the condition that refuses the nearest size beyond it which fits the pattern. */
    const bound = (value: number, step: number) => {
      const beyond = range(this.period)
        .map((distance) => value + step * (distance + 1))
        .find((size) => size >= 0 && fits(size));
      const condition = beyond === undefined ? undefined : this.objector(beyond);
      return condition && { value, condition };
    };
    return { least: hasFloor ? bound(low, -1) : undefined, most: hasCeiling ? bound(high, 1) : undefined, pattern };
  }

  /** A size above this one at which a whole period is refused. */
  private objectsFrom(size: number): number | undefined {
    for (let start = size + 1; start < D.MAX_SIZE; start = 2 * start) {
      if (range(this.period).every((step) => this.objector(start + step))) return start;
    }
    return undefined;
  }

  /** The allowed size that is nearest to `outside`, by bisection from the allowed size `inside`. */
  private edge(inside: number, outside: number): number {
    const step = Math.sign(outside - inside);
    let good = inside;
    let bad = outside;
    while (Math.abs(bad - good) > 1) {
      const middle = Math.floor((good + bad) / 2);
      const found = range(Math.min(this.period, Math.abs(bad - middle)))
        .map((distance) => middle + step * distance)
        .find((size) => !this.objector(size));
      if (found === undefined) bad = middle;
      else good = found;
    }
    return good;
  }

  private pattern(allowed: readonly number[], low: number, high: number): AllowedSizes<C>["pattern"] {
    const { period } = this;
    if (period === 1 || high - low < period) return undefined;
    // Small sizes can be exceptions, as an axis that has shrunk to 1 broadcasts with any other.
    const top = Math.min(high, Math.max(low + period, SMALL_SIZES + period));
    const found = new Set(
      range(period)
        .map((step) => top - step)
        .filter((size) => !this.objector(size))
        .map((size) => size % period),
    );
    const repeatsAfter = (step: number) => [...found].every((remainder) => found.has((remainder + step) % period));
    const divisor = range(period + 1).find((step) => step > 0 && period % step === 0 && repeatsAfter(step)) ?? period;
    if (divisor === 1) return undefined;
    const remainders = range(divisor).filter((remainder) => found.has(remainder));
    const exception = allowed.findLast((size) => !found.has(size % period));
    const from = exception === undefined ? 0 : exception + 1;
    const start = Math.max(from, low);
    // The proof takes a whole period at a time, so that every division comes out even.
    const settled = start + (2 + Math.ceil(SMALL_SIZES / period)) * period;
    const refused = range(period).filter((step) => !found.has((settled + step) % period));
    const isProved =
      range(settled - start).every((step) => found.has((start + step) % period) || this.excludes(start + step)) &&
      refused.every((step) => this.excludes(D.add(settled + step, D.mul(period, D.fresh("data")))));
    const places = refused.map((step) => this.conditions.indexOf(this.objector(settled + step) as C));
    const condition = this.conditions[Math.max(...places)];
    return isProved && condition ? { divisor, remainders, from, condition } : undefined;
  }

  private excludesRange(least: number, most: number): boolean {
    if (least > most || this.excludes(anySize(least, most))) return true;
    return most - least < SMALL_SIZES + MAX_PERIOD && range(most - least + 1).every((i) => this.excludes(least + i));
  }

  /** Whether it is proved that some condition fails wherever the size has this form. */
  private excludes(size: D.Dim): boolean {
    if (typeof size === "number" && this.sizes.size === 1) return this.objector(size) !== undefined;
    return this.conditions.some((condition) => {
      const instance = substituted(condition, (symbol) => (symbol.key === this.key ? size : this.others(symbol)));
      return instance && ifDetermined(() => neverHolds(instance));
    });
  }
}
