/** Finds inputs that an old model accepts and a new one refuses, although both declare that they take them. */
import { holdsAt, SizeSearch, symbolsIn } from "../analysis/allowed-sizes.ts";
import { Analysis } from "../analysis/index.ts";
import { TRUSTED } from "../analysis/premises.ts";
import { type InputRequirement, inputRequirements, sizeConditions } from "../analysis/requirements.ts";
import type { NodeCondition } from "../analysis/size-limits.ts";
import * as D from "../dims/index.ts";
import { InvalidModelError, printable, quote, TgcError } from "../errors.ts";
import { type Condition, conditionKey, Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import type { SizeAssignment } from "../verify/sizes.ts";
import type { AcceptedSizes } from "./accepted-sizes.ts";
import { atTensor, type Breach } from "./breach.ts";
import { literal } from "./glob.ts";

/**
 * The new model, analysed for the shapes that callers give the old one. The facts of the two then have the same symbols,
 * whatever each file calls its axes. `fault` is set if it cannot run on those shapes at all.
 */
export function onOldShapes(old: Model, model: Model): { model: Model; fault?: TgcError } {
  const oldShapes = new Map(old.inputs.map(({ name, outlet }) => [name, old.fact(outlet).shape]));
  const changes = model.inputs.flatMap(({ name, outlet }) => {
    const fact = model.fact(outlet);
    const was = oldShapes.get(name);
    if (!was || (fact.shape && fact.shape.length !== was.length)) return [];
    const shape = was.map((dim, axis) => (typeof fact.shape?.[axis] === "number" ? fact.shape[axis] : dim));
    const isSame = fact.shape?.every((dim, axis) => D.equals(dim, shape[axis]));
    return [{ outlet, given: { kind: fact.kind, dtype: fact.dtype, shape }, isSame }];
  });
  if (changes.every(({ isSame }) => isSame)) return { model };
  const copy = model.clone();
  for (const { outlet, given } of changes) copy.outlet(outlet).given = given;
  const faults = new Map<Node, TgcError>();
  try {
    new Analysis(copy.functions, { premises: TRUSTED, faults }).run(copy);
  } catch (error) {
    if (error instanceof TgcError) return { model, fault: error };
    throw error;
  }
  const errors = copy.order().map((node) => faults.get(node));
  return { model: copy, fault: errors.find((error) => error instanceof InvalidModelError) };
}

/** The texts of the requirements on sizes that mention an axis. */
function textsOn(axis: string, requirements: readonly InputRequirement[]): string[] {
  const mention = new RegExp(`(?<!\\w)${literal(D.format(D.symbol(axis)))}(?!\\w)`);
  return requirements.filter(({ kind, text }) => kind !== "indices" && mention.test(text)).map(({ text }) => text);
}

interface ModelWithRequirements {
  readonly model: Model;
  readonly requirements: readonly InputRequirement[];
}

/** Exporters write a much larger size, such as 10^9, to mean that there is no limit. */
const MAX_TRIED = 2 ** 24;

/** A side that is too large to evaluate proves nothing. */
const failsAt = (condition: Condition, sizes: SizeAssignment) =>
  !holdsAt(condition, sizes) &&
  [condition.left, condition.right].every((side) => !Number.isNaN(D.evaluate(side, sizes)));

const MAX_QUOTED = 2;

/** The first few requirements that one list has and another lacks. */
const missingFrom = (others: readonly string[], texts: readonly string[]) =>
  texts
    .filter((text) => !others.includes(text))
    .slice(0, MAX_QUOTED)
    .join(" and ");

/** How an axis takes fewer sizes. `change` sums that up without the name of any node. */
interface Narrowing {
  readonly change: string;
  readonly complaint: string;
}

/** Compares the sizes that two models take. Each finding comes with sizes that prove it. */
class SizeComparison {
  /** The new model's conditions that the old one does not have in the same form. */
  private readonly added: readonly NodeCondition[];

  constructor(
    private readonly old: ModelWithRequirements,
    private readonly now: ModelWithRequirements,
    private readonly accepted: AcceptedSizes,
  ) {
    const known = new Set(accepted.conditions.map(conditionKey));
    const isComparable = (condition: Condition) => symbolsIn(condition).every(({ key }) => accepted.usual.has(key));
    this.added = sizeConditions(now.model).filter((one) => !known.has(conditionKey(one)) && isComparable(one));
  }

  *breaches(): Iterable<Breach> {
    const { model } = this.old;
    const seen = new Set<string>();
    for (const { name, outlet } of model.inputs) {
      for (const [axis, dim] of (model.fact(outlet).shape ?? []).entries()) {
        const symbol = D.asSymbol(dim);
        if (!symbol || seen.has(symbol.key)) continue;
        seen.add(symbol.key);
        const found = this.newCondition(symbol) ?? this.lowerMaximum(symbol);
        if (!found) continue;
        const complaint = printable(`takes fewer sizes on axis ${axis}: ${found.complaint}`);
        yield { ...atTensor("input", name, complaint, found.change), detail: `axis ${axis}: ${found.change}` };
      }
    }
  }

  private newCondition(symbol: D.DimSymbol): Narrowing | undefined {
    const isOnAxis = (condition: Condition) => symbolsIn(condition).some(({ key }) => key === symbol.key);
    const own = this.added.filter(isOnAxis);
    const values =
      own.length > 0 ? this.sizesToTry(symbol, [...own, ...this.accepted.conditions.filter(isOnAxis)]) : [];
    for (const condition of own) {
      const sizes = this.accepted.find(symbol.key, values, (tried) => failsAt(condition, tried));
      if (!sizes) continue;
      const was = textsOn(symbol.name, this.old.requirements);
      const is = textsOn(symbol.name, this.now.requirements);
      const gained = missingFrom(was, is);
      const lost = missingFrom(is, was);
      const example = symbolsIn(condition).map(({ key, name }) => `${name} = ${sizes.get(key)}`);
      const needs = gained && `it needs ${gained}${lost && `, and needed ${lost}`}; `;
      return {
        change: gained || example.join(", "),
        complaint: `${needs}${condition.node} refuses ${example.join(", ")}`,
      };
    }
    return undefined;
  }

  private sizesToTry({ key }: D.DimSymbol, conditions: readonly Condition[]): number[] {
    const { model, requirements } = this.old;
    const bounds = [...requirements, ...this.now.requirements].flatMap((limit) =>
      "value" in limit ? [limit.value] : [],
    );
    const sizes = [...new SizeSearch(key, conditions).probes(), ...bounds].filter(
      (size) => size > 0 && size <= MAX_TRIED,
    );
    // An empty axis is of use only where an output adds to it, as to a cache.
    const inOutputs = model.outputs.flatMap(({ outlet }) => Fact.symbolsOf(model.fact(outlet)));
    return inOutputs.some((symbol) => symbol.key === key) ? [...sizes, 0] : sizes;
  }

  /** Whether the new model still runs at the greatest size that the old one took. */
  private lowerMaximum({ key, name }: D.DimSymbol): Narrowing | undefined {
    const { model } = this.now;
    const size = D.format(D.symbol(name));
    const limit = this.old.requirements.find((one) => one.kind === "atMost" && one.size === size);
    const isOpen = model.inputs.some(({ outlet }) => Fact.symbolsOf(model.fact(outlet)).some((one) => one.key === key));
    if (limit?.kind !== "atMost" || limit.value > MAX_TRIED || !isOpen) return undefined;
    const refused = this.accepted.leastRefusedBy(model, key, limit.value);
    if (refused === undefined) return undefined;
    const change = `${name} = ${refused}`;
    return { change, complaint: `the model cannot run at ${change}, and took ${limit.text}` };
  }
}

/** For each input that holds indices, the requirement with the lowest bound. */
function indexBounds({ requirements }: ModelWithRequirements): Map<string, { below: number; node: string }> {
  const bounds = new Map<string, { below: number; node: string }>();
  for (const limit of requirements) {
    if (limit.kind !== "indices" || typeof limit.below !== "number") continue;
    if (limit.below < (bounds.get(limit.input)?.below ?? Number.POSITIVE_INFINITY)) {
      bounds.set(limit.input, { below: limit.below, node: limit.node });
    }
  }
  return bounds;
}

function* fewerIndices(old: ModelWithRequirements, now: ModelWithRequirements): Iterable<Breach> {
  const oldBounds = indexBounds(old);
  // What an operator that tgc lacks does with its input is unknown, so the old model may have had a bound too.
  const isUnderstood = old.model.nodes.every(({ unsupported }) => unsupported === undefined);
  for (const [input, { below, node }] of indexBounds(now)) {
    const was = oldBounds.get(input)?.below;
    const isNarrower =
      was === undefined ? isUnderstood && old.model.inputs.some(({ name }) => name === input) : below < was;
    if (!isNarrower) continue;
    const before = was === undefined ? "no bound was known" : `they could be up to ${was - 1}`;
    const complaint = `takes fewer values: node ${quote(node)} needs indices below ${below}, and ${before}`;
    yield { ...atTensor("input", input, complaint), detail: `below ${below}` };
  }
}

/** `model` has been analysed by `onOldShapes`, and `accepted` is of the old model. */
export function* narrowedInputs(old: Model, model: Model, accepted: AcceptedSizes): Iterable<Breach> {
  const [before, after] = [old, model].map((one) => ({ model: one, requirements: inputRequirements(one) }));
  yield* new SizeComparison(before, after, accepted).breaches();
  yield* fewerIndices(before, after);
}
