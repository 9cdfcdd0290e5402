/** The figures that policies limit and that two models are compared by. */

import { atSizes, costOf } from "../analysis/cost.ts";
import { inputFacts } from "../analysis/inputs.ts";
import * as D from "../dims/index.ts";
import { printable } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import { chooseSizes } from "../verify/sizes.ts";
import type { Policy } from "./policy.ts";

export const PREFIXES = ["", "k", "M", "G", "T"];

/** 1234567 bytes as "1.23 MB". */
export function formatAmount(amount: number, unit: string): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(amount, 1)) / 3), PREFIXES.length - 1);
  return `${Number((amount / 1000 ** power).toPrecision(3))} ${PREFIXES[power]}${unit}`;
}

const symbolsOf = (model: Model) => inputFacts(model).flatMap(Fact.symbolsOf);

/** By key: the policy's sizes, and for each other symbol the least at which the models run and no tensor is empty. */
export function countingSizes(models: readonly Model[], policy: Policy): Map<string, number> {
  const stated = new Map(policy.sizes);
  const known = new Map<string, number>();
  for (const { key, name } of models.flatMap(symbolsOf)) {
    const size = stated.get(name);
    if (size !== undefined) known.set(key, size);
  }
  const sizes = new Map(known);
  for (const model of models) {
    for (const [key, size] of chooseSizes(model, known, () => 1)) sizes.set(key, Math.max(size, sizes.get(key) ?? 0));
  }
  return sizes;
}

/** The sizes that are neither 1 nor the policy's, as the end of a phrase. */
export function describeSizes(model: Model, sizes: ReadonlyMap<string, number>, policy: Policy): string {
  const stated = new Map(policy.sizes);
  const chosen = symbolsOf(model).filter(({ key, name }) => !stated.has(name) && (sizes.get(key) ?? 1) !== 1);
  const equations = new Set(chosen.map(({ key, name }) => `${printable(name)} = ${sizes.get(key)}`));
  return equations.size > 0 ? ` at ${[...equations].join(", ")}` : "";
}

/** What cannot be counted is left out. */
export function flopsOf(model: Model, sizes: ReadonlyMap<string, number>): number {
  const { value } = costOf(atSizes(model, sizes)).flops;
  return D.evaluate(value, new Map(D.symbolsOf(value).map(({ key }) => [key, sizes.get(key) ?? 1])));
}

export const opsetOf = (model: Model): number => model.opsets.get("") ?? 0;
