/** What the commands that run a model have in common: the engine's options, and the inputs. */
import { Option } from "commander";
import { InputError, quote, TgcError } from "../src/errors.ts";
import { readInputs } from "../src/formats/values/inputs.ts";
import { Fact } from "../src/graph/fact.ts";
import type { Model } from "../src/graph/model.ts";
import { type CompileOptions, ENGINES } from "../src/runtime/options.ts";
import type { Session } from "../src/runtime/session.ts";
import { describeValue, type Value } from "../src/tensor/value.ts";
import { linkedSizes } from "../src/verify/draws.ts";
import { type Feeds, randomInputs } from "../src/verify/inputs.ts";
import { attempt } from "../src/verify/subject.ts";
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

function requireAll(session: Session, feeds: Feeds): void {
  const missing = session.inputs.filter(({ name, optional }) => !optional && !feeds.has(name));
  if (missing.length === 0) return;
  const wanted = missing.map(({ name, fact }) => `${quote(name)} (${Fact.format(fact)})`);
  throw new InputError(
    `no value for ${wanted.join(", ")}: give each with --input NAME=PATH, or make them up with --random`,
  );
}

/** Runs once on the inputs that are given, and with `random`, on made-up ones for the rest. */
export async function runFirst(model: Model, session: Session, options: RunOptions) {
  const { feeds: given, notes } = await readInputs(model, options.input ?? []);
  notes.forEach(note);
  const runWith = async (made: Feeds) => {
    const feeds = new Map([...given, ...made]);
    requireAll(session, feeds);
    const started = performance.now();
    const results = await session.run<Value>(feeds);
    return { feeds, results, milliseconds: performance.now() - started };
  };
  if (!options.random || session.inputNames.every((name) => given.has(name))) return runWith(new Map());

  let made = randomInputs(model.analyse(), given, options.seed);
  let outcome = await attempt(() => runWith(made));
  const sizes = outcome instanceof TgcError && (await linkedSizes(model, given));
  if (sizes) {
    made = randomInputs(model, given, options.seed, { sizes });
    outcome = await attempt(() => runWith(made));
  }
  for (const [name, value] of made) note(`made up the input ${quote(name)}: ${describeValue(value)}`);
  if (!(outcome instanceof TgcError)) return outcome;
  outcome.message += "\n  made-up inputs may not suit the model: choose sizes with --set, or give values with --input";
  throw outcome;
}
