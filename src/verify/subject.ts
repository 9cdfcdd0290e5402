import { analyse } from "../analysis/index.ts";
import { TgcError } from "../errors.ts";
import type { Model } from "../graph/model.ts";
import { storedValue } from "../graph/op.ts";
import { requireSupport } from "../lower/support.ts";
import { compile } from "../runtime/compile.ts";
import { arrangeFeeds, type SessionPort } from "../runtime/feeds.ts";
import type { ENGINES } from "../runtime/options.ts";
import type { Session } from "../runtime/session.ts";
import type { Value } from "../tensor/value.ts";
import type { ComparisonDepth } from "./compare.ts";
import { Evaluator, type RunSettings, Workbench } from "./evaluator.ts";
import type { FeedMap } from "./inputs.ts";
import { GraphTree, Matching } from "./match.ts";
import { shareSeeds } from "./randomness.ts";

export type EngineName = (typeof ENGINES)[number];

/** Gives a fault of the model or its inputs in place of the result. A bug is still thrown. */
export async function attempt<T>(action: () => T | Promise<T>): Promise<T | TgcError> {
  try {
    return await action();
  } catch (error) {
    if (error instanceof TgcError) return error;
    throw error;
  }
}

export interface Outcome {
  /** The outputs in order, or why there are none. */
  readonly outputs: readonly Value[] | TgcError;
  readonly engine: EngineName;
  /** What the run would cost on the reference interpreter alone. */
  readonly referenceWork: number;
}

export interface Pairing {
  readonly matching: Matching;
  /** How much of each output can be compared. */
  readonly depths: readonly ComparisonDepth[];
}

/** A model under comparison. */
export class ComparedModel {
  /** An analysed copy. */
  readonly model: Model;
  readonly bench: Workbench;
  readonly outline: GraphTree;
  /** What all its runs have cost, in the units of `Evaluator`. Unlike a time, it is the same on every machine. */
  work = 0;
  readonly ports: readonly SessionPort[];
  private readonly pairings = new WeakMap<ComparedModel, Pairing>();
  private session?: Session;

  /** With an engine, the whole model is compiled for that engine, as it would be for a user. */
  constructor(
    source: Model,
    readonly engine?: EngineName,
  ) {
    this.model = source.clone().compact();
    analyse(this.model);
    requireSupport(this.model);
    this.bench = new Workbench(this.model);
    this.outline = new GraphTree(this.model, this.bench.innerGraphs);
    this.ports = this.model.inputs.map(({ name, outlet }) => ({
      name,
      fact: this.model.fact(outlet),
      optional: storedValue(this.model.node(outlet.node).op) !== undefined || !this.model.isRead(outlet),
    }));
  }

  /** Pairs the nodes of this model with those of another, and makes their random ops draw the same numbers. */
  pairWith(other: ComparedModel): Pairing {
    let pairing = this.pairings.get(other);
    if (!pairing) {
      const matching = new Matching(this.outline, other.outline);
      pairing = { matching, depths: shareSeeds(matching, other.engine !== undefined) };
      this.pairings.set(other, pairing);
    }
    return pairing;
  }

  async run(feeds: FeedMap, settings: RunSettings = { mayUseKernels: true }): Promise<Outcome> {
    const { engine, model } = this;
    if (engine) return { outputs: await attempt(() => this.runSession(engine, feeds)), engine, referenceWork: 0 };
    const evaluator = new Evaluator(this.bench, settings);
    const outputs = await attempt(() => evaluator.run(model, arrangeFeeds(this.ports, feeds)));
    this.work += evaluator.work;
    return { outputs, engine: evaluator.usedKernels ? "wasm" : "reference", referenceWork: evaluator.referenceWork };
  }

  private async runSession(engine: EngineName, feeds: FeedMap): Promise<Value[]> {
    this.session ??= await compile(this.model, { engine });
    const results = await this.session.run(feeds);
    return this.session.outputNames.map((name) => results[name]);
  }

  release(): void {
    this.session?.release();
    this.session = undefined;
    this.bench.kernels.release();
  }
}
