/** Finds small sizes for a model's input symbols, at which it can run. */
import * as D from "../dims/index.ts";
import type { Requirement } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import { graphsOf } from "../graph/op.ts";
import { range } from "../tensor/shape.ts";

type Sizes = Map<string, number>;
type Condition = Omit<Requirement, "complaint">;

/** In order of preference. 2 comes first, as 1 broadcasts and so hides mistakes. */
const CANDIDATES = [2, 3, 4, 1, ...range(60).map((i) => i + 5), ...range(60).map((i) => 80 + 16 * i), 0];

/** Conditions checked before a search gives up. */
const BUDGET = 200_000;

/** A side that cannot be evaluated is NaN, and fails each of these. */
const HOLDS: Record<Condition["relation"], (left: number, right: number) => boolean> = {
  equal: (left, right) => left === right,
  atMost: (left, right) => left <= right,
  broadcasts: (left, right) => left === right || (left === 1 && right >= 0) || (right === 1 && left >= 0),
};

const keysOf = ({ left, right }: Condition) => [left, right].flatMap(D.symbolsOf).map(({ key }) => key);

const holds = ({ relation, left, right }: Condition, sizes: Sizes) =>
  HOLDS[relation](D.evaluate(left, sizes), D.evaluate(right, sizes));

/** What the nodes of some graphs require, and that no axis is shorter than `least`. */
function conditionsOf(graphs: readonly Model[], least: number): Condition[] {
  const conditions = graphs
    .flatMap((graph) => graph.order())
    .flatMap(({ requirements, outputs }): Condition[] => {
      const dims = outputs.flatMap(({ fact }) => fact.shape ?? []);
      return [...requirements, ...dims.map((right) => ({ relation: "atMost" as const, left: least, right }))];
    });
  const keyOf = ({ relation, left, right }: Condition) => `${relation} ${D.keyOf(left)} ${D.keyOf(right)}`;
  return [...new Map(conditions.map((condition) => [keyOf(condition), condition])).values()];
}

/** Backtracking, which on a dead end jumps back to the latest symbol that had a part in it. */
function search(free: readonly string[], known: Sizes, conditions: readonly Condition[]): Sizes | undefined {
  const sizes = new Map(known);
  const decidable = conditions
    .map((condition) => ({ ...condition, keys: keysOf(condition).filter((key) => !known.has(key)) }))
    .filter(({ keys }) => keys.every((key) => free.includes(key)));
  // A condition is checked as soon as its last symbol has a size.
  const stages = free.map((key) =>
    decidable.filter(({ keys }) => free.findLast((other) => keys.includes(other)) === key),
  );
  let budget = BUDGET;

  /** Gives the symbols to blame, or nothing once all have a size. */
  function extend(index: number): Set<string> | undefined {
    if (index === free.length) return undefined;
    const key = free[index];
    const blamed = new Set<string>();
    sizes.delete(key);
    const demanded = stages[index]
      .flatMap(({ left, right }) => [left, right].map((side) => D.evaluate(side, sizes)))
      .filter((size) => size > 0 && size < D.MAX_SIZE);
    for (const size of new Set([...CANDIDATES, ...demanded])) {
      budget -= stages[index].length + 1;
      if (budget < 0) break;
      sizes.set(key, size);
      const broken = stages[index].find((condition) => !holds(condition, sizes));
      const culprits = broken ? new Set(broken.keys) : extend(index + 1);
      if (!culprits?.has(key)) return culprits;
      for (const culprit of culprits) if (culprit !== key) blamed.add(culprit);
    }
    return blamed;
  }

  return extend(0) ? undefined : sizes;
}

/**
 * A size for each input symbol of an analysed model, by key, keeping those that are `known`. Where none are found that
 * meet the nodes' requirements, a run will name the node that objects.
 */
export function chooseSizes(model: Model, known: Sizes): Sizes {
  const symbols = model.inputs.flatMap(({ outlet }) => model.fact(outlet).shape ?? []).flatMap(D.symbolsOf);
  const free = [...new Set(symbols.map(({ key }) => key))].filter((key) => !known.has(key));
  const met = conditionsOf([model], 0);
  let sizes = search(free, known, met);
  if (!sizes) return new Map([...known, ...free.map((key) => [key, CANDIDATES[0]] as const)]);
  // A tensor may be empty, and a branch may not be taken, so each of these is met only if the others allow it.
  const reachable = graphsOf(model).filter(({ contradiction }) => contradiction === undefined);
  for (const wish of conditionsOf(reachable, 1)) {
    const found: Sizes | undefined = holds(wish, sizes) ? sizes : search(free, known, [...met, wish]);
    if (found) met.push(wish);
    sizes = found ?? sizes;
  }
  return sizes;
}
