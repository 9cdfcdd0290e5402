/** The figures that policies limit and that two models are compared by. */

import { atSizes, costOf } from "../analysis/cost.ts";
import { inputFacts } from "../analysis/inputs.ts";
import * as D from "../dims/index.ts";
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { isStructural } from "../graph/op.ts";
import { chooseSizes } from "../verify/sizes.ts";
import type { Policy } from "./policy.ts";

export const PREFIXES = ["", "k", "M", "G", "T"];

/** 1234567 bytes as "1.23 MB". */
export function formatAmount(amount: number, unit: string): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(amount, 1)) / 3), PREFIXES.length - 1);
  return `${Number((amount / 1000 ** power).toPrecision(3))} ${PREFIXES[power]}${unit}`;
}

const symbolsOf = (model: Model) => inputFacts(model).flatMap(Fact.symbolsOf);

/** The sizes that the policy gives to the models' axes, by the key of each one's symbol. */
function statedSizes(models: readonly Model[], policy: Policy): Map<string, number> {
  const byName = new Map(policy.sizes);
  const sizes = new Map<string, number>();
  for (const { key, name } of models.flatMap(symbolsOf)) {
    const size = byName.get(name);
    if (size !== undefined) sizes.set(key, size);
  }
  return sizes;
}

/** By key: the policy's sizes, and for each other symbol the least at which the models run and no tensor is empty. */
export function countingSizes(models: readonly Model[], policy: Policy): Map<string, number> {
  const known = statedSizes(models, policy);
  const sizes = new Map(known);
  for (const model of models) {
    for (const [key, size] of chooseSizes(model, known, () => 1)) sizes.set(key, Math.max(size, sizes.get(key) ?? 0));
  }
  return sizes;
}

/** What cannot be counted is left out. */
export function flopsOf(model: Model, sizes: ReadonlyMap<string, number>): number {
  const { value } = costOf(atSizes(model, sizes)).flops;
  return D.evaluate(value, new Map(D.symbolsOf(value).map(({ key }) => [key, sizes.get(key) ?? 1])));
}

/** The work of one run at the policy's sizes, and what that figure leaves out. */
export interface FlopCount {
  /** The least that a run takes. */
  readonly flops: number;
  /** The axes on which the count depends, and to which the policy gives no size. */
  readonly unsized: readonly string[];
  /** The names in the policy's `sizes` that no axis has. */
  readonly unused: readonly string[];
  /** The nodes whose work is unknown, or is decided by data. */
  readonly uncounted: readonly Node[];
}

export function countFlops(model: Model, policy: Policy): FlopCount {
  const stated = statedSizes([model], policy);
  const symbols = symbolsOf(model).filter(({ kind }) => kind === "input");
  const { flops, nodes } = costOf(atSizes(model, stated));
  // Where a part could not be counted, any axis may be the reason.
  const needed = flops.isLowerBound ? symbols : D.symbolsOf(flops.value);
  const unsized = [...new Set(needed.filter(({ key }) => !stated.has(key)).map(({ name }) => name))];
  return {
    flops: unsized.length > 0 ? flopsOf(model, countingSizes([model], policy)) : D.evaluate(flops.value, stated),
    unsized,
    unused: (policy.sizes ?? []).map(([name]) => name).filter((name) => !symbols.some((one) => one.name === name)),
    uncounted: [...nodes].filter(([, cost]) => cost.flops.isLowerBound).map(([node]) => node),
  };
}

/** About how many bytes of a model's file are the names of its nodes and tensors, which a new export may change. */
export function bytesOfNames(graphs: readonly Model[]): number {
  let bytes = 0;
  for (const { name, op, outputs } of graphs.flatMap(({ nodes }) => nodes)) {
    if (!isStructural(op)) bytes += name.length;
    for (const { name = "", successors, declared } of outputs) {
      const mentions = [!isStructural(op, "Capture"), declared, ...successors.map(({ captured }) => !captured)];
      bytes += name.length * mentions.filter(Boolean).length;
    }
  }
  return bytes;
}

export const opsetOf = (model: Model): number => model.opsets.get("") ?? 0;
