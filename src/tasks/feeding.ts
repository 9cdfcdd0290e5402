/** One run of a session, on the inputs that are given and on made-up ones for the rest. */
import { InputError, quote, TgcError } from "../errors.ts";
import { readInputs } from "../formats/values/inputs.ts";
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { OptionTable } from "../options.ts";
import type { Feeds as GivenFeeds } from "../runtime/feeds.ts";
import type { Session } from "../runtime/session.ts";
import { describeValue, type Value } from "../tensor/value.ts";
import { linkedSizes } from "../verify/draws.ts";
import { type FeedMap, randomInputs } from "../verify/inputs.ts";
import { attempt } from "../verify/subject.ts";

export interface FeedOptions {
  /** Files of inputs, each as `PATH` or `NAME=PATH`. */
  readonly input?: readonly string[];
  /** Inputs that are in memory already. */
  readonly feeds?: GivenFeeds;
  /** Makes up the inputs that are not given and have no default. */
  readonly random?: boolean;
  /** The seed of the made-up inputs. The default is 0. */
  readonly seed?: number;
  /** Is told what was done unasked, such as a cast, or an input that was made up. */
  readonly onNote?: (note: string) => void;
}

export const FEED_OPTIONS: OptionTable<FeedOptions> = {
  input: "list",
  feeds: "object",
  random: "boolean",
  seed: "number",
  onNote: "other",
};

export interface FedRun {
  readonly feeds: FeedMap;
  readonly results: Readonly<Record<string, Value>>;
  readonly milliseconds: number;
}

async function timedRun(session: Session, feeds: FeedMap): Promise<FedRun> {
  const missing = session.inputs.filter(({ name, optional }) => !optional && !feeds.has(name));
  if (missing.length > 0) {
    const wanted = missing.map(({ name, fact }) => `${quote(name)} (${Fact.format(fact)})`);
    throw new InputError(
      `no value for ${wanted.join(", ")}: give each with --input NAME=PATH, or make them up with --random`,
    );
  }
  const started = performance.now();
  const results = await session.run<Value>(feeds);
  return { feeds, results, milliseconds: performance.now() - started };
}

/** Feeds one session, as often as it is asked to. */
export class Feeder {
  private analysed?: Model;

  constructor(
    private readonly model: Model,
    private readonly session: Session,
    private readonly options: FeedOptions,
  ) {}

  /** Runs on the files that `specs` name. */
  async run(specs = this.options.input ?? []): Promise<FedRun> {
    const { feeds = {}, random, onNote } = this.options;
    const inMemory = new Map<string, Value>(feeds instanceof Map ? feeds : Object.entries(feeds));
    const { feeds: given, notes } = await readInputs(this.model, specs, inMemory);
    for (const note of notes) onNote?.(note);
    const isComplete = this.session.inputNames.every((name) => given.has(name));
    return random && !isComplete ? this.runFilled(given) : timedRun(this.session, given);
  }

  private async runFilled(given: FeedMap): Promise<FedRun> {
    const { seed, onNote } = this.options;
    this.analysed ??= this.model.clone().analyse();
    const runWith = (made: FeedMap) => attempt(() => timedRun(this.session, new Map([...given, ...made])));
    let made = randomInputs(this.analysed, given, seed);
    let outcome = await runWith(made);
    // Sizes may be tied to each other in a way that only a run shows.
    const sizes = outcome instanceof TgcError && (await linkedSizes(this.analysed, given));
    if (sizes) {
      made = randomInputs(this.analysed, given, seed, { sizes });
      outcome = await runWith(made);
    }
    for (const [name, value] of made) onNote?.(`made up the input ${quote(name)}: ${describeValue(value)}`);
    if (!(outcome instanceof TgcError)) return outcome;
    outcome.message +=
      "\n  made-up inputs may not suit the model: choose sizes with --set, or give values with --input";
    throw outcome;
  }
}
