/** Shrinks a model for as long as a test still fails on it. */
import { countOps } from "../../../passes/census.ts";
import { Analysis } from "../../analysis/index.ts";
import { TRUSTED } from "../../analysis/premises.ts";
import { InputError, quote, TgcError } from "../../errors.ts";
import { readInputs } from "../../formats/values/inputs.ts";
import { Fact } from "../../graph/fact.ts";
import { type Model, requireModel } from "../../graph/model.ts";
import { makeOp } from "../../ops/spell.ts";
import { checkOptions, type OptionTable } from "../../options.ts";
import { progress, quietly } from "../../progress.ts";
import type { Feeds } from "../../runtime/feeds.ts";
import { choices, listNames } from "../../suggest.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Value } from "../../tensor/value.ts";
import { linkedSizes } from "../../verify/draws.ts";
import { Workbench } from "../../verify/evaluator.ts";
import { type FeedMap, missingInputs, randomInputs, sizesOfFeeds } from "../../verify/inputs.ts";
import { casePaths, requireWritable, writeCase } from "./case-files.ts";
import { type CommandOptions, CommandTest, type Failure } from "./command.ts";
import type { Cut, TestCase } from "./cut.ts";
import { Recording, unlessFailing } from "./recording.ts";
import { PartSearch } from "./search.ts";

export type { TestCase };

/** A program and its arguments, or a function that says whether a case shows the failure. */
export type FailureTest = readonly string[] | ((testCase: TestCase) => boolean | Promise<boolean>);

export interface ReduceOptions extends CommandOptions {
  /** Files of inputs, each as `PATH` or `NAME=PATH`. Inputs that are not given are made up. */
  readonly input?: readonly string[];
  /** Inputs that are in memory already. */
  readonly feeds?: Feeds;
  /** The seed of the made-up inputs. The default is 0. */
  readonly seed?: number;
  /** Where to write the result: the folder of a case, or a model's file. */
  readonly output?: string;
}

const REDUCE_OPTIONS: OptionTable<ReduceOptions> = {
  input: "list",
  feeds: "object",
  seed: "number",
  output: "string",
  match: "other",
  timeout: "number",
  signal: "object",
};

export interface Reduction extends TestCase {
  /** Bodies and functions count, and constants do not. */
  readonly nodes: { readonly before: number; readonly after: number };
  /** How often the test was run. */
  readonly tries: number;
  /** Whether `signal` ended the search. */
  readonly interrupted: boolean;
  /** How a command fails on the result. */
  readonly failure?: Failure;
  /** What was written, with the model's file first. */
  readonly files: readonly string[];
  readonly notes: readonly string[];
}

const countNodes = (model: Model) => [...countOps(model).values()].reduce((sum, count) => sum + count, 0);

async function completedFeeds(model: Model, options: ReduceOptions, notes: string[]): Promise<FeedMap> {
  const { input = [], feeds = {}, seed } = options;
  const inMemory = new Map<string, Value>(feeds instanceof Map ? feeds : Object.entries(feeds));
  const names = model.inputs.map(({ name }) => name);
  const stray = [...inMemory.keys()].find((name) => !names.includes(name));
  if (stray !== undefined) throw new InputError(`the model has no input ${quote(stray)}${choices(stray, names)}`);
  const { feeds: given, notes: readNotes } = await readInputs(model, input, inMemory);
  notes.push(...readNotes);
  if (missingInputs(model, given).length === 0) return given;
  // A model that tgc cannot run gets the sizes that analysis allows.
  const sizes = await linkedSizes(model, given).catch(() => undefined);
  return new Map([...given, ...randomInputs(model, given, seed, { sizes, hasFullMasks: true })]);
}

async function wholeCase(source: Model, feeds: FeedMap, recording: Recording): Promise<Cut> {
  const ports = recording.graph.outputs;
  const values = await recording.valuesOf(ports.map(({ outlet }) => outlet));
  const outputs = new Map(ports.map(({ name, outlet }) => [name, values.get(outlet) as Value]));
  const isRepeatable = recording.unrepeatable.size === 0 && [...outputs.values()].every(Boolean);
  return { model: source.clone(), feeds, outputs: isRepeatable ? outputs : undefined, madeUp: [] };
}

/** A case that has nothing in common with the model but its versions. */
function unrelatedCase(source: Model): TestCase {
  const opset = source.opsets.get("") ?? 13;
  const model = source.createEmpty({ irVersion: source.irVersion, opsets: [["", opset]] });
  const x = model.addInput("x", Fact.tensor("float32", [1]));
  model.addOutput("y", model.addNode("y", makeOp("Identity", {}, opset), [x]).output());
  const value = Tensor.zeros([1]);
  return { model, feeds: new Map([["x", value]]), outputs: new Map([["y", value]]) };
}

class Reducer {
  readonly notes: string[] = [];
  private tries = 0;
  private failure?: Failure;
  private readonly command?: CommandTest;
  private readonly test: Exclude<FailureTest, readonly string[]>;

  constructor(
    private readonly source: Model,
    test: FailureTest,
    private readonly options: ReduceOptions,
  ) {
    if (typeof test === "function") {
      if ((options.match ?? options.timeout) !== undefined)
        throw new InputError("match and timeout are for a command, not a function");
      this.test = test;
      return;
    }
    if (!Array.isArray(test))
      throw new InputError("the test must be a function, or a list of a program and its arguments");
    const command = new CommandTest(test, options);
    this.command = command;
    this.test = (testCase) => command.fails(testCase);
  }

  private async fails({ model, feeds, outputs }: TestCase): Promise<boolean> {
    this.options.signal?.throwIfAborted();
    this.tries++;
    return Boolean(await this.test({ model, feeds, outputs }));
  }

  async run(feeds: FeedMap, recording: Recording): Promise<Reduction> {
    const { source, command, notes } = this;
    const { output, signal } = this.options;
    let best = await wholeCase(source, feeds, recording);
    if (!(await this.fails(best)))
      throw new InputError("the test does not fail on the whole model: it must return true there");
    this.failure = command?.latest;
    if (output !== undefined) await requireWritable(output, source);
    const write = async () => (output === undefined ? [] : writeCase(best, casePaths(output)));
    const keepIfFailing = async (cut: Cut) => {
      progress(`reducing: try ${this.tries + 1}, down to ${countNodes(best.model)} nodes`);
      if (!(await this.fails(cut))) return false;
      best = cut;
      this.failure = command?.latest;
      return true;
    };
    let interrupted = false;
    try {
      await this.search(recording, keepIfFailing);
    } catch (error) {
      interrupted = signal?.aborted === true;
      if (!interrupted) {
        const [path] = await write();
        if (path && error instanceof TgcError) error.message += `\n  the smallest model so far is ${quote(path)}`;
        throw error;
      }
    }
    const { madeUp, ...testCase } = best;
    if (madeUp.length > 0) {
      notes.push(`the values of ${listNames(madeUp)} are made up, as they come after a node that tgc cannot run`);
    }
    if (!best.outputs) notes.push("the case has no expected outputs, as tgc cannot run its model, or that is random");
    const nodes = { before: countNodes(source), after: countNodes(best.model) };
    return { ...testCase, nodes, tries: this.tries, interrupted, failure: this.failure, files: await write(), notes };
  }

  private async search(recording: Recording, test: (cut: Cut) => Promise<boolean>): Promise<void> {
    const { command, notes } = this;
    const left = await new PartSearch(recording, test).run();
    if (command?.hasDrifted) {
      notes.push(
        `the failure may be another one now: at first the command printed ${quote(command.first?.message ?? "")}; say what it must print with --match`,
      );
    }
    if (!left) {
      notes.push(
        "no part of the model fails: the failure may need an unused input, weight or function, or the names of the inputs or outputs, or may not come on every run",
      );
    } else if (
      command &&
      left.length === 1 &&
      left[0] === recording.nodes[0] &&
      (await this.fails(unrelatedCase(this.source)))
    ) {
      notes.push("the command fails in the same way on an unrelated model, so check the command, or use --match");
    }
  }
}

/** The smallest part that is found of a model, with inputs, on which the test fails as it does on the whole. */
export async function reduce(source: Model, test: FailureTest, options: ReduceOptions = {}): Promise<Reduction> {
  checkOptions("reduce", options, REDUCE_OPTIONS);
  const reducer = new Reducer(requireModel(source), test, options);
  const root = source.clone();
  unlessFailing(() => quietly(() => new Analysis(root.functions, { premises: TRUSTED, faults: new Map() }).run(root)));
  const feeds = await completedFeeds(root, options, reducer.notes);
  // A workbench looks into the model that it is made for, which here may be faulty. Runs need only the functions.
  const bench = new Workbench(Object.assign(root.createEmpty({}), { functions: root.functions }));
  const context = { root, bench, sizes: sizesOfFeeds(root, feeds), signal: options.signal };
  const given = new Map(root.inputs.map(({ name, outlet }) => [outlet, feeds.get(name)]));
  try {
    return await reducer.run(feeds, new Recording(context, root, given));
  } finally {
    bench.kernels.release();
  }
}
