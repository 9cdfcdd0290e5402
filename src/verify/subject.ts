import { analyse } from "../analysis/index.ts";
import { present, TgcError } from "../errors.ts";
import type { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import { storedValue } from "../graph/op.ts";
import { requireSupport, unsupportedNodes } from "../lower/support.ts";
import { compile } from "../runtime/compile.ts";
import { arrangeFeeds, type SessionPort } from "../runtime/feeds.ts";
import type { ENGINES } from "../runtime/options.ts";
import type { Session } from "../runtime/session.ts";
import type { Value } from "../tensor/value.ts";
import type { ComparisonDepth } from "./compare.ts";
import { Evaluator, type RunSettings, Workbench } from "./evaluator.ts";
import type { FeedMap } from "./inputs.ts";
import { GraphTree, Matching } from "./match.ts";
import { fitsOnnxruntime, OnnxruntimeSession, requireFittingPorts } from "./onnxruntime.ts";
import { shareSeeds } from "./randomness.ts";

export type EngineName = (typeof ENGINES)[number] | "onnxruntime";

/** Whether a value can be an output of a model on this engine. */
export const canGive = (engine: EngineName | undefined, fact: Fact): boolean =>
  engine !== "onnxruntime" || fitsOnnxruntime(fact);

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
  /** Whether tgc can run it node by node. Only a model for onnxruntime may have operators that tgc lacks. */
  readonly canBeWatched: boolean;
  private session?: Session;
  private readonly onnxruntime?: OnnxruntimeSession;

  /** With an engine, the whole model is compiled for that engine, as it would be for a user. */
  constructor(
    source: Model,
    readonly engine?: EngineName,
  ) {
    this.model = source.clone().compact();
    analyse(this.model);
    if (engine === "onnxruntime") {
      requireFittingPorts(this.model);
      // It gets the unused nodes too, as it may refuse a model for those.
      this.onnxruntime = new OnnxruntimeSession(source);
    } else requireSupport(this.model);
    this.canBeWatched = unsupportedNodes(this.model).length === 0;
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
      pairing = { matching, depths: shareSeeds(matching, other.engine) };
      this.pairings.set(other, pairing);
    }
    return pairing;
  }

  async run(feeds: FeedMap, settings: RunSettings = { mayUseKernels: true }): Promise<Outcome> {
    const { engine } = this;
    if (!engine) return this.runNodes(feeds, settings);
    // An engine shows no inner values, so a watcher gets a run of its own.
    if (settings.watch && this.canBeWatched) await this.runNodes(feeds, { ...settings, mayUseKernels: true });
    return { outputs: await attempt(() => this.runSession(engine, feeds)), engine, referenceWork: 0 };
  }

  private async runNodes(feeds: FeedMap, settings: RunSettings): Promise<Outcome> {
    const evaluator = new Evaluator(this.bench, settings);
    const outputs = await attempt(() => evaluator.run(this.model, arrangeFeeds(this.ports, feeds)));
    this.work += evaluator.work;
    return { outputs, engine: evaluator.usedKernels ? "wasm" : "reference", referenceWork: evaluator.referenceWork };
  }

  private async runSession(engine: EngineName, feeds: FeedMap): Promise<Value[]> {
    if (engine === "onnxruntime") return present(this.onnxruntime).run(feeds);
    this.session ??= await compile(this.model, { engine });
    const results = await this.session.run(feeds);
    return this.session.outputNames.map((name) => results[name]);
  }

  release(): void {
    this.session?.release();
    this.session = undefined;
    this.onnxruntime?.release();
    this.bench.kernels.release();
  }
}

/** Lends subjects of two models to `use`, and frees them afterwards. The second runs on `engine`, if there is one. */
export async function withSubjects<T>(
  models: readonly [Model, Model],
  use: (original: ComparedModel, other: ComparedModel) => Promise<T>,
  engine?: EngineName,
): Promise<T> {
  const original = new ComparedModel(models[0]);
  const other = new ComparedModel(models[1], engine);
  try {
    return await use(original, other);
  } finally {
    original.release();
    other.release();
  }
}
