/** The sets of made-up inputs on which models are compared. */
import { analyse } from "../analysis/index.ts";
import { separateAxes } from "../analysis/inputs.ts";
import * as D from "../dims/index.ts";
import { InputError, InvalidModelError, TgcError } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import { initializerOp } from "../graph/op.ts";
import { isFloat } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { Weight } from "../tensor/weight.ts";
import { domainOf, switchValues } from "./domains.ts";
import { type FeedMap, type InputDistribution, missingInputs, randomInputs, sizesOfFeeds } from "./inputs.ts";
import {
  chooseSizes,
  cornerSizes,
  maskLinks,
  type Preference,
  possibleLinks,
  type SizeAssignment,
  type SizeCondition,
} from "./sizes.ts";
import { ComparedModel } from "./subject.ts";

export interface Draw {
  readonly feeds: FeedMap;
  /**
   * A `first` draw is the most ordinary one for a setting of the switches. A `probe` has extreme values, so it can show a
   * difference but does not show that an output has been seen. One that is `aimed` is to reach a certain node. Either
   * may well not suit the model, so it is no news if the original refuses it.
   * A `spare` is needed only if the draws before it proved too little.
   */
  readonly purpose: "given" | "first" | "ordinary" | "probe" | "aimed" | "spare";
  /** The name of some axes that have different sizes here. */
  readonly unequalAxes?: string;
}

/** Distinct sizes show axes that were mixed up, 1 broadcasts, and large ones reach past windows and clamped slices. */
const SIZES = {
  distinct: (index) => 2 + (index % 6),
  ones: () => 1,
  medium: (index, isBatch) => (isBatch ? 3 : 9 + 2 * (index % 4)),
  large: (index, isBatch) => (isBatch ? 1 : 40 + 8 * (index % 4)),
} satisfies Record<string, Preference>;

/** Wide floats reach the bends of activations, tiny ones show epsilons, and one sign decides a test on a sum. */
const RECIPES: readonly (InputDistribution & { readonly prefer: Preference })[] = [
  { prefer: SIZES.distinct, floats: [-1, 1] },
  { prefer: SIZES.ones, floats: [0, 1], hasFullMasks: true, itemCount: 1 },
  { prefer: SIZES.medium, floats: [-8, 8], integers: [-9, 9], itemCount: 3 },
  { prefer: SIZES.large, floats: [-1, 1], integers: [1, 9], hasFullMasks: true },
  { prefer: SIZES.distinct, floats: [-0.01, 0.01], itemCount: 0 },
  { prefer: SIZES.distinct, floats: [-2, 0], overridesDefaults: true },
];

/** Zeros and ones are where epsilons matter, and very wide floats saturate the activations deep inside a model. */
const PROBES: readonly InputDistribution[] = [
  { onlyFloats: [0, 1, -1] },
  { floats: [-256, 256], integers: [-1000, 1000] },
  { onlyFloats: [0] },
  { onlyFloats: [1] },
];

/** For the axes that share a name: rising sizes, falling sizes, and a 1 that broadcasts on either side. */
const UNEQUAL: readonly Preference[] = [
  (index) => 2 + (index % 6),
  (index) => 7 - (index % 6),
  (index) => (index === 0 ? 1 : 3),
  (index) => (index === 0 ? 3 : 1),
];

/** For models that give NaN or fail on most values, as a logarithm or a division does. */
const SPARES: readonly InputDistribution[] = [
  { floats: [0.1, 0.9], integers: [1, 1], hasFullMasks: true },
  { floats: [1, 3], integers: [1, 3], hasFullMasks: true },
  { floats: [0.1, 0.9], integers: [0, 0], hasFullMasks: true },
];

const MAX_SETTINGS = 16;
const MAX_LINKS = 64;

/** Values for the inputs that may choose a branch: every combination, or else each value at least once. */
function switchSettings(model: Model, given: FeedMap): FeedMap[] {
  const switches = missingInputs(model, given).flatMap((port) => {
    const fact = model.fact(port.outlet);
    const shape = fact.shape?.map(() => 1);
    const values = switchValues(fact, domainOf(model, port));
    return values.length > 0 ? [values.map((x) => [port.name, Tensor.from([x], shape, fact.dtype)] as const)] : [];
  });
  const combinations = switches.reduce((count, { length }) => count * length, 1);
  const length = Math.max(Math.min(combinations, MAX_SETTINGS), ...switches.map(({ length }) => length));
  return Array.from({ length }, (_, number) => {
    let rest = number;
    return new Map(
      switches.map((values) => {
        const value = values[(combinations > length ? number : rest) % values.length];
        rest = Math.floor(rest / values.length);
        return value;
      }),
    );
  });
}

/** A copy in which analysis knows the switches, and so which branches are taken. */
function withSetting(source: Model, setting: FeedMap): Model {
  if (setting.size === 0) return source;
  const model = source.clone();
  for (const { name, outlet } of model.inputs) {
    const value = setting.get(name);
    if (!(value instanceof Tensor)) continue;
    model.node(outlet.node).op = initializerOp({ weight: Weight.of(value) });
    Object.assign(model.outlet(outlet), { fact: Fact.unknown, given: undefined });
  }
  model.inputs = model.inputs.filter(({ name }) => !setting.has(name));
  try {
    analyse(model);
    return model;
  } catch (error) {
    // The runs will name the node that objects to this setting.
    if (error instanceof InvalidModelError) return source;
    throw error;
  }
}

/** What has to hold besides the requirements, found by trial: a mask as long as the cache and the text, for one. */
async function findLinks(
  original: ComparedModel,
  model: Model,
  fixed: FeedMap,
  known: SizeAssignment,
): Promise<SizeCondition[]> {
  const runs = async (prefer: Preference, links: SizeCondition[]) => {
    const flavour = { ...SPARES[0], sizes: chooseSizes(model, known, prefer, links) };
    const feeds = new Map([...fixed, ...randomInputs(original.model, fixed, 0, flavour)]);
    return Array.isArray((await original.run(feeds)).outputs);
  };
  const firstToSuit = async (links: Iterable<SizeCondition>) => {
    let tried = 0;
    for (const link of links) {
      if (++tried > MAX_LINKS) break;
      // One set of sizes could suit the model by chance.
      if ((await runs(SIZES.distinct, [link])) && (await runs(SIZES.medium, [link]))) return [link];
    }
    return undefined;
  };
  // A mask that is too short may still run, with part of the cache unread. So its ties are tried in any case.
  const ofMask = await firstToSuit(maskLinks(model, known));
  if (ofMask || possibleLinks(model, known).next().done || (await runs(SIZES.distinct, []))) return ofMask ?? [];
  return (await firstToSuit(possibleLinks(model, known))) ?? [];
}

/** Small sizes with a tie that only trial shows. Undefined where the model needs none, or none helps. */
export async function linkedSizes(source: Model, given: FeedMap): Promise<SizeAssignment | undefined> {
  const subject = new ComparedModel(source);
  const known = sizesOfFeeds(subject.model, given);
  const links = await findLinks(subject, subject.model, given, known).finally(() => subject.release());
  return links.length > 0 ? chooseSizes(subject.model, known, SIZES.distinct, links) : undefined;
}

/** A way to make up the inputs that a sample lacks. */
export type Completion = (given: FeedMap, seed: number) => FeedMap;

/**
 * Ways to complete inputs like the `given` ones with ordinary values at a fair size: one for each setting of the switches
 * at which the model runs and gives no NaN. Throws if there is none.
 */
export async function ordinaryCompletions(original: ComparedModel, given: FeedMap): Promise<Completion[]> {
  const source = original.model;
  const known = sizesOfFeeds(source, given);
  const hasNaN = (value: Value) => value instanceof Tensor && isFloat(value.dtype) && value.numbers().includes(NaN);
  const recipes = [SIZES.large, SIZES.distinct].flatMap((prefer) =>
    [{ hasFullMasks: true }, ...SPARES].map((flavour) => ({ ...flavour, prefer })),
  );
  const completions: Completion[] = [];
  let firstFailure: string | undefined;
  for (const setting of switchSettings(source, given)) {
    const model = withSetting(source, setting);
    const links = await findLinks(original, model, new Map([...given, ...setting]), known);
    for (const recipe of recipes) {
      const flavour = { ...recipe, sizes: chooseSizes(model, known, recipe.prefer, links) };
      const complete: Completion = (feeds, seed) => {
        const fixed = new Map([...feeds, ...setting]);
        return new Map([...fixed, ...randomInputs(source, fixed, seed, flavour)]);
      };
      const { outputs } = await original.run(complete(given, 0));
      if (outputs instanceof TgcError || outputs.some(hasNaN)) {
        firstFailure ??= outputs instanceof TgcError ? outputs.message : "an output holds NaN";
        continue;
      }
      completions.push(complete);
      break;
    }
  }
  if (completions.length > 0) return completions;
  throw new InputError(`made-up inputs do not suit the model: ${firstFailure}\n  give samples with --input`);
}

/** Inputs in which axes that only share a name differ in size, one name at a time. The other axes keep their `sizes`. */
function* unequalInputs(source: Model, fixed: FeedMap, sizes: SizeAssignment, seed: number): Generator<Draw> {
  const { facts, fileNames } = separateAxes(source);
  const shared = new Set([...fileNames].filter(([symbol, name]) => symbol !== name).map(([, name]) => name));
  if (shared.size === 0) return;
  const model = source.clone();
  for (const [slot, { outlet }] of model.inputs.entries()) model.setFact(outlet, facts[slot]);
  analyse(model);
  const keyOf = (name: string) => (D.asSymbol(D.symbol(name)) as D.DimSymbol).key;
  for (const name of shared) {
    const symbols = [...fileNames.keys()].filter((symbol) => fileNames.get(symbol) === name).map(keyOf);
    const known = new Map(sizes);
    for (const [symbol, fileName] of fileNames) known.set(keyOf(symbol), sizes.get(keyOf(fileName)) ?? 1);
    for (const key of symbols) known.delete(key);
    for (const [key, size] of sizesOfFeeds(model, fixed)) known.set(key, size);
    const tried = new Set<string>();
    for (const prefer of UNEQUAL) {
      const chosen = chooseSizes(model, known, prefer);
      const extents = symbols.map((key) => chosen.get(key));
      if (new Set(extents).size === 1 || tried.has(extents.join())) continue;
      tried.add(extents.join());
      const made = randomInputs(model, fixed, seed, { sizes: chosen, hasFullMasks: true });
      yield { feeds: new Map([...fixed, ...made]), purpose: "probe", unequalAxes: name };
    }
  }
}

/** Completes the `given` inputs of a model in several ways. */
export async function* draws(original: ComparedModel, given: FeedMap, seed: number): AsyncGenerator<Draw> {
  const source = original.model;
  if (missingInputs(source, given).length === 0) return yield { feeds: given, purpose: "given" };
  const known = sizesOfFeeds(source, given);
  let count = 0;
  const draw = (fixed: FeedMap, flavour: InputDistribution, purpose: Draw["purpose"]): Draw => ({
    feeds: new Map([...fixed, ...randomInputs(source, fixed, seed * 1009 + count++, flavour)]),
    purpose,
  });
  const settings: { fixed: FeedMap; sizesFor(prefer: Preference): SizeAssignment }[] = [];
  for (const setting of switchSettings(source, given)) {
    const [fixed, model] = [new Map([...given, ...setting]), withSetting(source, setting)];
    const links = await findLinks(original, model, fixed, known);
    const sizesFor = (prefer: Preference) => chooseSizes(model, known, prefer, links);
    for (const recipe of RECIPES) {
      yield draw(fixed, { ...recipe, sizes: sizesFor(recipe.prefer) }, recipe === RECIPES[0] ? "first" : "ordinary");
    }
    for (const sizes of cornerSizes(model, known, SIZES.distinct, links)) yield draw(fixed, { sizes }, "ordinary");
    const sizes = sizesFor(SIZES.distinct);
    yield* unequalInputs(source, fixed, sizes, seed);
    for (const probe of PROBES) yield draw(fixed, { ...probe, sizes }, "probe");
    settings.push({ fixed, sizesFor });
  }
  for (const prefer of Object.values(SIZES)) {
    for (const { fixed, sizesFor } of settings) {
      const sizes = sizesFor(prefer);
      for (const spare of SPARES) yield draw(fixed, { ...spare, sizes }, "spare");
    }
  }
}
