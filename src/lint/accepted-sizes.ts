/** The sizes at which a model runs, and the search among them for an example. */
import { holdsAt, symbolsIn } from "../analysis/allowed-sizes.ts";
import { atSizes } from "../analysis/cost.ts";
import { sizeConditions } from "../analysis/requirements.ts";
import * as D from "../dims/index.ts";
import type { Condition } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import { chooseSizes, type SizeAssignment, sizesNear } from "../verify/sizes.ts";
import { followsFromInputs } from "./ports.ts";

/** How often the other sizes are searched anew to suit one size. Each search walks the whole graph. */
const MAX_SEARCHES = 4;

/** How many other axes are lengthened in turn, for a candidate at which the model does not run. */
const MAX_LENGTHENED = 3;

export class AcceptedSizes {
  readonly conditions: readonly Condition[];
  /** Small sizes at which the model runs, by the key of each symbol. */
  readonly usual: SizeAssignment;
  private readonly confirmed = new Map<string, boolean>();

  constructor(private readonly model: Model) {
    // Sizes that leave an output empty are of no use to a caller.
    const filled = model.outputs
      .flatMap(({ outlet }) => model.fact(outlet).shape ?? [])
      .filter((dim) => typeof dim !== "number" && followsFromInputs(dim))
      .map((right): Condition => ({ relation: "atMost", left: 1, right }));
    this.conditions = [...sizeConditions(model), ...filled];
    this.usual = chooseSizes(model, new Map());
  }

  /** Whether the sizes meet the known conditions. */
  permits(sizes: SizeAssignment): boolean {
    return this.conditions.every((condition) => holdsAt(condition, sizes));
  }

  /**
   * Sizes at which the model runs and `isWanted` holds, and in which the symbol of `key` has one of these values.
   *
   * A formula can lose track of a size, and so of the conditions on it. Each candidate is therefore confirmed by an
   * analysis at its fixed sizes. That sees most at small sizes, so the first candidate decides: if the model does not run
   * there, it has a condition that is not known, and a larger candidate would only hide that.
   */
  find(
    key: string,
    values: readonly number[],
    isWanted: (sizes: SizeAssignment) => boolean,
  ): SizeAssignment | undefined {
    const first = this.firstPermitted(key, values, isWanted);
    const candidates = first ? [first, ...lengthened(key, first)] : [];
    return candidates.find((sizes) => isWanted(sizes) && this.permits(sizes) && this.runsAt(sizes));
  }

  /**
   * The least size of an axis, up to `most`, at which this model runs and another does not. It is found by analysing the
   * other at fixed sizes, which shows limits that no condition states, as that of a table indexed by a stored list.
   */
  leastRefusedBy(other: Model, key: string, most: number): number | undefined {
    const sizesAt = (value: number) => {
      const sizes = new Map(this.usual).set(key, value);
      follow(this.conditions, key, sizes);
      return sizes;
    };
    const isRefused = (value: number) => this.permits(sizesAt(value)) && atSizes(other, sizesAt(value)) === other;
    let taken = this.usual.get(key) ?? most;
    let refused = most;
    if (!isRefused(refused) || isRefused(taken)) return undefined;
    while (refused - taken > 1) {
      const middle = Math.floor((taken + refused) / 2);
      if (isRefused(middle)) refused = middle;
      else taken = middle;
    }
    return this.runsAt(sizesAt(refused)) ? refused : undefined;
  }

  private runsAt(sizes: SizeAssignment): boolean {
    const key = JSON.stringify([...sizes]);
    const runs = this.confirmed.get(key) ?? atSizes(this.model, sizes) !== this.model;
    this.confirmed.set(key, runs);
    return runs;
  }

  private firstPermitted(
    key: string,
    values: readonly number[],
    isWanted: (sizes: SizeAssignment) => boolean,
  ): SizeAssignment | undefined {
    const own = this.conditions.filter((condition) => symbolsIn(condition).every((symbol) => symbol.key === key));
    const joint = this.conditions.filter((condition) => symbolsIn(condition).length > 1);
    const tied: number[] = [];
    for (const value of values) {
      const sizes = new Map(this.usual).set(key, value);
      follow(joint, key, sizes);
      if (!isWanted(sizes) || !own.every((condition) => holdsAt(condition, sizes))) continue;
      if (this.permits(sizes)) return sizes;
      tied.push(value);
    }
    // For these, other sizes have to change in ways that only a search finds.
    return tied
      .slice(0, MAX_SEARCHES)
      .map((value) => sizesNear(this.model, new Map([[key, value]]), this.usual))
      .find((sizes) => isWanted(sizes) && this.permits(sizes));
  }
}

/** Changes each axis that has to equal another size, as a mask grows with the text. The axis of `key` stays. */
function follow(conditions: readonly Condition[], key: string, sizes: SizeAssignment): void {
  for (const condition of conditions) {
    const { relation, left, right } = condition;
    if (relation === "atMost" || holdsAt(condition, sizes)) continue;
    const follower = [right, left].map(D.asSymbol).find((symbol) => symbol && symbol.key !== key);
    const size = D.evaluate(follower?.key === D.asSymbol(right)?.key ? left : right, sizes);
    if (follower && size >= 0) sizes.set(follower.key, size);
  }
}

/** The sizes with one other axis as long as all the rest together, which suits a mask that the model cuts to length. */
function lengthened(key: string, sizes: SizeAssignment): SizeAssignment[] {
  const total = [...sizes.values()].reduce((sum, size) => sum + size, 0);
  const others = [...sizes].filter(([other]) => other !== key).slice(0, MAX_LENGTHENED);
  return others.map(([other, size]) => new Map(sizes).set(other, total - size));
}
