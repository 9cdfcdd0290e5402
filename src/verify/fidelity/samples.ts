/** The samples on which models are measured. Each is read when it is needed, so one is in memory at a time. */
import { InputError, quote } from "../../errors.ts";
import { readInputs } from "../../formats/values/inputs.ts";
import { findSamples } from "../../formats/values/samples.ts";
import { placed, within } from "../../formats/within.ts";
import type { OptionTable } from "../../options.ts";
import { arrangeFeeds, type Feeds } from "../../runtime/feeds.ts";
import { listNames } from "../../suggest.ts";
import { range } from "../../tensor/shape.ts";
import { describeValue } from "../../tensor/value.ts";
import { type Completion, ordinaryCompletions } from "../draws.ts";
import { type FeedMap, missingInputs } from "../inputs.ts";
import type { ComparedModel } from "../subject.ts";

export interface SampleSources {
  /** Sets of inputs, by name. A function in place of one is called whenever that sample is needed. */
  readonly samples?: readonly (Feeds | (() => Feeds | Promise<Feeds>))[];
  /** Files of inputs, each as `PATH` or `NAME=PATH`. One of them may be a folder of samples. */
  readonly input?: readonly string[];
  /** Of the made-up inputs. 0 by default. */
  readonly seed?: number;
}

export const SAMPLE_SOURCES: OptionTable<SampleSources> = { samples: "list", input: "list", seed: "number" };

export interface Sample {
  readonly name: string;
  read(): Promise<FeedMap>;
}

/** How many samples are made up where none is given. */
const MADE_UP_COUNT = 4;

const MAX_NOTES = 8;

function asMap(feeds: Feeds): FeedMap {
  if (feeds instanceof Map) return feeds;
  if (typeof feeds === "object" && feeds !== null) return new Map(Object.entries(feeds));
  throw new InputError(`a sample must be an object of tensors by input name, not ${quote(String(feeds))}`);
}

export class SampleSet {
  /** Every sample has a value for each input that needs one, of the right type and shape. */
  readonly all: Sample[] = [];
  /** What was done unasked, such as a cast. It grows as samples are read. */
  readonly notes = new Set<string>();
  /** Whether a value has been made up, for a whole sample or for an input that one lacks. */
  isMadeUp = false;
  /** Whether the user has given samples, though they may lack some inputs. */
  hasGivenInputs = false;
  /** By the types and shapes of the inputs that are given. */
  private readonly completions = new Map<string, Completion>();

  private constructor(
    private readonly original: ComparedModel,
    private readonly seed: number,
    private readonly refusal?: (missing: readonly string[]) => Error,
  ) {}

  /** With `refusal`, nothing is made up: it gives the error for a sample that lacks these inputs. */
  static async open(
    original: ComparedModel,
    { samples = [], input = [], seed = 0 }: SampleSources,
    refusal?: (missing: readonly string[]) => Error,
  ): Promise<SampleSet> {
    const set = new SampleSet(original, seed, refusal);
    for (const [index, sample] of samples.entries()) {
      set.add(`${index}`, async () => asMap(typeof sample === "function" ? await sample() : sample));
    }
    if (input.length > 0) set.addFiles(input);
    set.hasGivenInputs = set.all.length > 0;
    if (!set.hasGivenInputs) await set.makeUp();
    // This shows a fault in the samples before any long work, and whether they lack an input.
    await set.all[0].read();
    return set;
  }

  private addFiles(input: readonly string[]): void {
    const { model } = this.original;
    const folder = findSamples(model, input);
    for (const note of folder?.notes ?? []) this.notes.add(note);
    for (const { name, specs } of folder?.samples ?? [{ name: input[0], specs: input }]) {
      this.add(name, async () => {
        const { feeds, notes } = await readInputs(model, specs);
        // A note on each of a thousand files would bury the report.
        if (this.notes.size < MAX_NOTES) for (const note of notes) this.notes.add(note);
        return feeds;
      });
    }
  }

  private async makeUp(): Promise<void> {
    const none: FeedMap = new Map();
    const missing = this.missingFrom(none);
    if (missing.length === 0) return this.add("no inputs", async () => none);
    if (this.refusal) throw this.refusal(missing);
    this.isMadeUp = true;
    const completions = await ordinaryCompletions(this.original, none);
    for (const index of range(Math.max(MADE_UP_COUNT, completions.length))) {
      this.add(`made-up ${index}`, async () => completions[index % completions.length](none, this.seedFor(index)));
    }
  }

  private add(name: string, load: () => Promise<FeedMap>): void {
    const index = this.all.length;
    const { ports } = this.original;
    const place = `sample ${quote(name)}`;
    const read = async () => {
      const given = await load();
      const optional = ports.map((port) => ({ ...port, optional: true }));
      within(
        () => place,
        () => arrangeFeeds(optional, given),
      );
      const feeds = await this.complete(given, index).catch((error: unknown) => {
        throw placed(error, place);
      });
      const values = arrangeFeeds(ports, feeds);
      return new Map(ports.flatMap(({ name }, slot) => (values[slot] ? [[name, values[slot]] as const] : [])));
    };
    this.all.push({ name, read });
  }

  private async complete(given: FeedMap, index: number): Promise<FeedMap> {
    const missing = this.missingFrom(given);
    if (missing.length === 0) return given;
    if (this.refusal) throw this.refusal(missing);
    this.isMadeUp = true;
    this.notes.add(`the samples lack ${listNames(missing)}, for which values are made up`);
    const key = JSON.stringify([...given].map(([name, value]) => [name, describeValue(value)]));
    const completion = this.completions.get(key) ?? (await ordinaryCompletions(this.original, given))[0];
    this.completions.set(key, completion);
    return completion(given, this.seedFor(index));
  }

  private missingFrom(given: FeedMap): string[] {
    const { model } = this.original;
    return missingInputs(model, given).flatMap(({ name, outlet }) => (model.isRead(outlet) ? [name] : []));
  }

  private seedFor(index: number): number {
    return 1009 * this.seed + index;
  }
}
