/** The figures that policies limit and that two models are compared by. */
import { costOf } from "../analysis/cost.ts";
import * as D from "../dims/index.ts";
import type { Model } from "../graph/model.ts";
import type { Policy } from "./policy.ts";

export const PREFIXES = ["", "k", "M", "G", "T"];

/** 1234567 bytes as "1.23 MB". */
export function formatAmount(amount: number, unit: string): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(amount, 1)) / 3), PREFIXES.length - 1);
  return `${Number((amount / 1000 ** power).toPrecision(3))} ${PREFIXES[power]}${unit}`;
}

/** What cannot be counted is left out. */
export function flopsOf(model: Model, { sizes }: Policy): number {
  const { value } = costOf(model).flops;
  const given = new Map(sizes);
  return D.evaluate(value, new Map(D.symbolsOf(value).map(({ key, name }) => [key, given.get(name) ?? 1])));
}

export const opsetOf = (model: Model): number => model.opsets.get("") ?? 0;
