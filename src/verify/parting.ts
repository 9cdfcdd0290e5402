/**
 * Finds the first inner tensor at which two models part, on inputs for which their outputs differ.
 *
 * A tensor may differ harmlessly, as a Conv's result does once a BatchNormalization is folded into it. So a tensor is
 * a suspect only if some path leads from it to an output that differs, through no tensor that agrees.
 */
import { TgcError } from "../errors.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import { isStructural, opName } from "../graph/op.ts";
import { progress } from "../progress.ts";
import { Tensor } from "../tensor/tensor.ts";
import { compareValues, type Gap, type Tolerance } from "./compare.ts";
import type { EvaluatedNode } from "./evaluator.ts";
import type { FeedMap } from "./inputs.ts";
import type { Culprit, TensorPlace } from "./result.ts";
import { attempt, type ComparedModel, canGive, withSubjects } from "./subject.ts";
import { Trial } from "./trial.ts";

/** The most elements of each model that one run gives out. */
const BATCH_ELEMENTS = 2 ** 24;

/** This many suspects are first held against rounding noise, and twice as many each time after. */
const FIRST_SUSPECTS = 4;

/** A tensor of the first model, and one of the second that may stand for it. */
interface TensorPair {
  readonly ours: OutletId;
  readonly theirs: OutletId;
  /** The two are outputs of paired nodes, or one output of the models. Otherwise another shape shows a wrong guess. */
  readonly isSure: boolean;
}

export function placeOf(model: Model, outlet: OutletId): TensorPlace {
  const node = model.node(outlet.node);
  const port = model.outputs.find((output) => output.outlet === outlet);
  return { node: node.label, op: opName(node.op), tensor: port?.name ?? model.outlet(outlet).name ?? node.label };
}

export function figuresOf({ figures }: Gap): Pick<Culprit, "mismatch" | "maxError" | "cosine"> {
  const { mismatch, maxError, cosine } = figures;
  return { mismatch, maxError, cosine };
}

/** A copy of a model that computes just these tensors. */
export function giving(source: Model, outlets: readonly OutletId[]): Model {
  const model = source.clone();
  model.outputs = outlets.map((outlet, index) => ({ name: `compared_${index}`, outlet }));
  return model.compact();
}

/** For each tensor that the first model computes, in their order, its likely counterparts with the likeliest first. */
function pairTensors(original: ComparedModel, other: ComparedModel): Map<OutletId, TensorPair[]> {
  const { matching } = original.pairWith(other);
  const a = original.model;
  const b = other.model;
  const named = new Map(b.nodes.flatMap(({ outputs }) => outputs).map(({ name, id }) => [name, id]));
  const outputs = new Map(a.outputs.map(({ outlet }, slot) => [outlet, b.outputs[slot].outlet]));
  const partnerOf = (id: number) => {
    const partner = matching.partnerOf(a.node(id));
    return partner && b.has(partner) ? partner : undefined;
  };
  const computed = a.order().flatMap((node) => (isStructural(node.op) ? [] : node.outputs));
  return new Map(
    computed.map(({ id: ours, name, successors }) => {
      const sure = [outputs.get(ours), partnerOf(ours.node)?.outputs[ours.slot]?.id];
      const operands = successors.map(({ node, slot, captured }) =>
        captured ? undefined : partnerOf(node)?.inputs[slot],
      );
      const candidates = a.isRead(ours) ? new Set([...sure, named.get(name), ...operands]) : [];
      const pairs = [...candidates]
        .filter((theirs): theirs is OutletId => !!theirs && b.isRead(theirs) && canGive(other.engine, b.fact(theirs)))
        .map((theirs) => ({ ours, theirs, isSure: sure.includes(theirs) }));
      return [ours, pairs];
    }),
  );
}

class PartingSearch {
  private readonly pairs: ReadonlyMap<OutletId, readonly TensorPair[]>;
  private readonly agreeing = new Set<OutletId>();
  /** The tensors that differ from all their counterparts, with what is to be said if one is the culprit. */
  private readonly differing = new Map<OutletId, () => Culprit>();

  constructor(
    private readonly original: ComparedModel,
    private readonly other: ComparedModel,
    private readonly feeds: FeedMap,
    private readonly tolerance: Tolerance,
  ) {
    this.pairs = pairTensors(original, other);
  }

  async run(): Promise<Culprit | undefined> {
    for (const batch of await this.batches()) await this.compare(batch);
    const confirmed = new Set<OutletId>();
    for (let count = FIRST_SUSPECTS; ; count *= 2) {
      const suspects = this.suspects();
      if (suspects.length === 0 || confirmed.has(suspects[0])) return this.differing.get(suspects[0])?.();
      const next = suspects.slice(0, count).filter((outlet) => !confirmed.has(outlet));
      await this.excuseRounding(next.flatMap((outlet) => this.pairs.get(outlet) ?? []));
      for (const outlet of next) confirmed.add(outlet);
    }
  }

  private async batches(): Promise<TensorPair[][]> {
    const { original } = this;
    const sizes = new Map<OutletId, number>();
    const watch = ({ graph, node, results }: EvaluatedNode) => {
      if (graph !== original.model) return;
      for (const [slot, value] of results.entries())
        if (value instanceof Tensor) sizes.set(node.output(slot), value.size);
    };
    await original.run(this.feeds, { mayUseKernels: true, watch });
    // Each run from here on has kernels of its own, with their own copies of the weights.
    original.release();
    const batches: TensorPair[][] = [];
    let room = 0;
    for (const pair of [...this.pairs.values()].flat()) {
      const size = sizes.get(pair.ours) ?? 0;
      if (batches.length === 0 || size > room) {
        batches.push([]);
        room = BATCH_ELEMENTS;
      }
      batches.at(-1)?.push(pair);
      room -= size;
    }
    return batches;
  }

  /** Lends the two models with these tensors as their outputs. */
  private exposing<T>(pairs: readonly TensorPair[], use: (a: ComparedModel, b: ComparedModel) => Promise<T>) {
    const { original, other } = this;
    progress("looking for the first tensor that differs");
    const a = giving(
      original.model,
      pairs.map(({ ours }) => ours),
    );
    const b = giving(
      other.model,
      pairs.map(({ theirs }) => theirs),
    );
    return withSubjects([a, b], use, other.engine);
  }

  private compare(pairs: readonly TensorPair[]): Promise<void> {
    return this.exposing(pairs, async (a, b) => {
      const { depths } = a.pairWith(b);
      const { outputs: expected } = await a.run(this.feeds);
      if (expected instanceof TgcError) throw expected;
      const { outputs: actual } = await b.run(this.feeds);
      if (actual instanceof TgcError) throw actual;
      for (const [slot, pair] of pairs.entries()) {
        const gap = compareValues(expected[slot], actual[slot], this.tolerance, depths[slot]);
        if (gap.agrees) this.agreeing.add(pair.ours);
        else if (pair.isSure || gap.mismatch === undefined) this.noteDifference(pair, figuresOf(gap));
      }
    });
  }

  private noteDifference({ ours, theirs }: TensorPair, figures: Partial<Culprit>): void {
    if (this.differing.has(ours)) return;
    const { original, other } = this;
    this.differing.set(ours, () => ({
      ...placeOf(original.model, ours),
      counterpart: placeOf(other.model, theirs),
      ...figures,
    }));
  }

  /** Counts as agreeing each tensor that rounding alone moves as far. */
  private async excuseRounding(pairs: readonly TensorPair[]): Promise<void> {
    const { status, reason, outputs } = await this.exposing(pairs, (a, b) =>
      new Trial(a, this.feeds, this.tolerance).judge(b),
    );
    if (status === "different" && reason !== undefined) throw new TgcError(reason);
    for (const [slot, { ours }] of pairs.entries()) if (outputs[slot]?.status !== "different") this.agreeing.add(ours);
  }

  /** In the order in which they are computed. */
  private suspects(): OutletId[] {
    const { model } = this.original;
    const { agreeing, differing } = this;
    const reached = new Set(model.outputs.map(({ outlet }) => outlet).filter((outlet) => differing.has(outlet)));
    for (const outlet of reached) {
      if (!agreeing.has(outlet)) for (const source of model.node(outlet.node).sources()) reached.add(source);
    }
    return [...differing.keys()].filter((outlet) => reached.has(outlet) && !agreeing.has(outlet));
  }
}

/** Undefined if the difference goes away, or a model fails, once its inner tensors are made outputs. */
export async function firstParting(
  original: ComparedModel,
  other: ComparedModel,
  feeds: FeedMap,
  tolerance: Tolerance,
): Promise<Culprit | undefined> {
  const culprit = await attempt(() => new PartingSearch(original, other, feeds, tolerance).run());
  return culprit instanceof TgcError ? undefined : culprit;
}
