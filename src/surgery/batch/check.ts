/** Checks a model with a dynamic batch against the one with a baked batch, by running rows apart and together. */
import * as D from "../../dims/index.ts";
import { present, quote, TgcError } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import { concatenate } from "../../ops/layout/copy.ts";
import { sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Value } from "../../tensor/value.ts";
import type { RunSettings } from "../../verify/evaluator.ts";
import { type FeedMap, randomInputs } from "../../verify/inputs.ts";
import { randomOutputs } from "../../verify/randomness.ts";
import { chooseSizes, maskLinks, possibleLinks, type SizeAssignment } from "../../verify/sizes.ts";
import { attempt, ComparedModel, type Outcome, type Pairing } from "../../verify/subject.ts";
import { Trial } from "../../verify/trial.ts";
import type { Placement } from "./placement.ts";

/** Where the batch is in a model's inputs and outputs. */
export interface BatchPorts {
  readonly baked: number;
  /** The axis, by the input's name. */
  readonly inputs: ReadonlyMap<string, number>;
  readonly outputs: readonly (Placement | undefined)[];
}

export type RowCheck =
  { readonly status: "same" } | { readonly status: "different" | "skipped"; readonly reason: string };

/** `count` of the rows of a value, from `first`. */
function rowsOf(value: Value, placement: Placement, rows: number, first: number, count: number): Value {
  if (!(value instanceof Tensor)) {
    if (value.kind !== "sequence") return value;
    const isByItem = value.items.some((item) => !(item instanceof Tensor));
    const items = isByItem
      ? value.items.slice(first, first + count)
      : value.items.map((item) => rowsOf(item, placement, rows, first, count));
    return { ...value, items };
  }
  const { axis, outer, inner } = placement;
  const each = value.shape[axis] / rows;
  const outside = typeof outer === "number" ? outer : each / D.evaluate(inner, new Map());
  if (!Number.isInteger(each) || !Number.isInteger(outside)) return value;
  const before = sizeOf(value.shape.slice(0, axis)) * outside;
  const split = value.reshape([before, rows, value.size === 0 ? 0 : value.size / before / rows]);
  return split.slice(1, first, count).reshape(value.shape.with(axis, each * count));
}

/** Stands in for the baked model. It runs the rows that it is given among others, and gives back their results. */
class AmongOthers extends ComparedModel {
  /** The feeds of the rows that come before, and of those that come after. */
  neighbours: readonly [before: readonly FeedMap[], after: readonly FeedMap[]] = [[], []];

  constructor(
    model: Model,
    private readonly batch: BatchPorts,
    private readonly scalars: readonly boolean[],
  ) {
    super(model);
  }

  override async run(feeds: FeedMap, settings?: RunSettings): Promise<Outcome> {
    const { baked, inputs, outputs } = this.batch;
    const [before, after] = this.neighbours;
    const together = new Map(feeds);
    for (const [name, axis] of inputs) {
      const oneRow = (other: FeedMap) => (other.get(name) as Tensor).slice(axis, 0, 1);
      together.set(name, concatenate([...before.map(oneRow), feeds.get(name) as Tensor, ...after.map(oneRow)], axis));
    }
    const outcome = await super.run(together, settings);
    if (outcome.outputs instanceof TgcError) return outcome;
    const own = outcome.outputs.map((value, slot) => {
      const placement = outputs[slot];
      if (!placement) return value;
      const part = rowsOf(value, placement, before.length + baked + after.length, before.length, baked);
      return this.scalars[slot] && part instanceof Tensor && part.size === 1 ? part.reshape([]) : part;
    });
    return { ...outcome, outputs: own };
  }
}

/** Rows draw other random numbers in a batch than alone, so only the types of what depends on those can agree. */
class Apart extends ComparedModel {
  override pairWith(other: ComparedModel): Pairing {
    const depths = randomOutputs(this.outline).map((isRandom) => (isRandom ? "type" : "values"));
    return { ...super.pairWith(other), depths };
  }
}

/** The most sets of sizes that are tried for the other dynamic axes. */
const MAX_TRIES = 12;

/** Sizes at which the model may run. The later ones tie axes together in ways that analysis cannot see. */
function* sizesToTry(model: Model): Generator<SizeAssignment> {
  const known = new Map<string, number>();
  yield chooseSizes(model, known);
  const links = [...maskLinks(model, known), ...possibleLinks(model, known)];
  for (const link of links.slice(0, MAX_TRIES)) yield chooseSizes(model, known, undefined, [link]);
}

async function compare(
  apart: Apart,
  together: AmongOthers,
  { inputs }: BatchPorts,
  sizes: SizeAssignment,
): Promise<RowCheck> {
  const shared = [...randomInputs(apart.model, new Map(), 0, { sizes })].filter(([name]) => !inputs.has(name));
  const [a, b, c] = [1, 2, 3].map((seed) => randomInputs(apart.model, new Map(shared), seed, { sizes }));
  const feedsOf = (own: FeedMap) => new Map([...shared, ...own]);
  const runs = [
    [a, [[b], []]],
    [b, [[], [c, a]]],
    [c, [[], []]],
  ] as const;
  for (const [own, neighbours] of runs) {
    together.neighbours = neighbours;
    const { status, reason, outputs } = await new Trial(apart, feedsOf(own), {}).judge(together);
    if (status === "same") continue;
    const slot = outputs.findIndex((output) => output.status === "different");
    return {
      status,
      reason: reason ?? `a row's ${quote(present(apart.model.outputs[slot]).name)} changes with the other rows`,
    };
  }
  return { status: "same" };
}

/** What a comparison without a difference is worth: it says nothing of the values of a random output. */
function agreement({ model, outline }: Apart): RowCheck {
  const random = model.outputs[randomOutputs(outline).indexOf(true)];
  if (!random) return { status: "same" };
  return { status: "skipped", reason: `the output ${quote(random.name)} is random, so its values cannot be compared` };
}

/** The check counts as skipped where the baked model cannot be run on made-up inputs, or has a random output. */
export async function checkRows(baked: Model, batched: Model, ports: BatchPorts): Promise<RowCheck> {
  const apart = await attempt(() => new Apart(baked));
  if (apart instanceof TgcError) return { status: "skipped", reason: apart.message };
  const scalars = apart.model.outputs.map(({ outlet }) => apart.model.fact(outlet).shape?.length === 0);
  const together = new AmongOthers(batched, ports, scalars);
  try {
    let skipped: RowCheck | undefined;
    for (const sizes of sizesToTry(apart.model)) {
      const result = await attempt(() => compare(apart, together, ports, sizes));
      if (result instanceof TgcError) return { status: "skipped", reason: result.message };
      if (result.status === "same") return agreement(apart);
      if (result.status === "different") return result;
      skipped ??= result;
    }
    return present(skipped);
  } finally {
    apart.release();
    together.release();
  }
}
