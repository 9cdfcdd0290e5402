/** What the commands that run a model have in common: the engine's options, and the inputs. */
import { Option } from "commander";
import { InputError, quote, TgcError } from "../src/errors.ts";
import { readInputs } from "../src/formats/values/inputs.ts";
import { Fact } from "../src/graph/fact.ts";
import type { Model } from "../src/graph/model.ts";
import { type CompileOptions, ENGINES } from "../src/runtime/options.ts";
import type { Session } from "../src/runtime/session.ts";
import { describeValue, type Value } from "../src/tensor/value.ts";
import { randomInputs } from "../src/verify/inputs.ts";
import { parseCount } from "./specs.ts";
import { note } from "./terminal.ts";

export interface RunOptions extends CompileOptions {
  readonly input?: readonly string[];
  readonly random?: boolean;
  readonly seed?: number;
}

export const inputOption = () =>
  new Option("--input <[name=]path...>", "an .npy, .npz or .pb file, or a test_data_set_N folder");

export const engineOption = () => new Option("--engine <name>", "what runs the model").choices(ENGINES).default("wasm");

export const threadsOption = () =>
  new Option("--threads <count>", "how many threads to use (default: one for each core)").argParser(parseCount);

/** The inputs that are given, and with `random`, made-up ones for the rest. */
export async function gatherFeeds(model: Model, session: Session, options: RunOptions): Promise<Map<string, Value>> {
  const { feeds, notes } = await readInputs(model, options.input ?? []);
  notes.forEach(note);
  if (options.random && session.inputNames.some((name) => !feeds.has(name))) {
    for (const [name, value] of randomInputs(model.analyse(), feeds, options.seed)) {
      note(`made up the input ${quote(name)}: ${describeValue(value)}`);
      feeds.set(name, value);
    }
  }
  const missing = session.inputs.filter(({ name, optional }) => !optional && !feeds.has(name));
  if (missing.length === 0) return feeds;
  const wanted = missing.map(({ name, fact }) => `${quote(name)} (${Fact.format(fact)})`);
  throw new InputError(
    `no value for ${wanted.join(", ")}: give each with --input NAME=PATH, or make them up with --random`,
  );
}

/** Runs once. If that fails, inputs that were made up may be to blame. */
export function runOnce(session: Session, feeds: ReadonlyMap<string, Value>, { random }: RunOptions) {
  return session.run<Value>(feeds).catch((error: unknown) => {
    if (random && error instanceof TgcError) {
      error.message +=
        "\n  made-up inputs may not suit the model: choose sizes with --set, or give values with --input";
    }
    throw error;
  });
}
