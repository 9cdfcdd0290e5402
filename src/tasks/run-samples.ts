/** Runs a model on each sample of a folder. It is compiled once, and one sample is in memory at a time. */
import { host } from "#host";
import { InputError, quote, TgcError } from "../errors.ts";
import { writeOutputs } from "../formats/values/outputs.ts";
import { arrayFilesIn, findSamples, type Sample, type SampleFolder, stemOf } from "../formats/values/samples.ts";
import { type Model, requireModel } from "../graph/model.ts";
import { checkOptions } from "../options.ts";
import { progress } from "../progress.ts";
import { listNames } from "../suggest.ts";
import { Tensor } from "../tensor/tensor.ts";
import { readExpectation } from "../verify/expected.ts";
import { attempt } from "../verify/subject.ts";
import { Feeder } from "./feeding.ts";
import { type RunResult, resultOf, SHARED_RUN_OPTIONS, type SharedRunOptions } from "./run.ts";
import { sessionFor } from "./session.ts";

export interface SampleOptions extends SharedRunOptions {
  /** The folder of samples, and any files that every sample shares. */
  readonly input: readonly string[];
  /** The folder in which to save each sample's outputs, as NAME.npz. */
  readonly output?: string;
  /** The folder that holds each sample's expected arrays, as NAME.npz or NAME.npy. */
  readonly expect?: string;
}

/** A sample that could not be run has an `error`, and no outputs. */
export interface SampleResult extends Partial<RunResult> {
  readonly name: string;
  /** Its place among the samples, from 1, and how many there are. */
  readonly number: number;
  readonly total: number;
  /** Where its outputs were saved. */
  readonly path?: string;
  readonly error?: TgcError;
}

function requireDistinct(folder: string, names: readonly string[]): void {
  const seen = new Set<string>();
  for (const name of names) {
    if (seen.has(name)) throw new InputError(`${quote(folder)} has two entries named ${quote(name)}; rename one`);
    seen.add(name);
  }
}

function checkOutputFolder({ path }: SampleFolder, { output, expect }: SampleOptions): void {
  if (output === undefined) return;
  const found = host.stat(output);
  if (output === "" || found === "file" || (!found && /\.(np[yz]|pb)$/i.test(output))) {
    throw new InputError(`each sample has outputs of its own, so -o must name a folder, not ${quote(output)}`);
  }
  const realOf = (folder: string) => host.realPath(host.resolve(folder));
  const isRead = (folder?: string) => folder !== undefined && realOf(folder) === realOf(output);
  if (isRead(path) || isRead(expect)) {
    throw new InputError(`the outputs would take the place of the files in ${quote(output)}; name another folder`);
  }
}

/** The file of expected arrays for each sample. Samples and files must pair up, or something would go unchecked. */
function expectedFiles(folder: string, { path, samples }: SampleFolder): Map<string, string> {
  if (host.stat(folder) !== "folder") {
    throw new InputError(`${quote(folder)} is no folder: with samples, --expect names a folder with NAME.npz for each`);
  }
  const files = arrayFilesIn(folder);
  requireDistinct(folder, files.map(stemOf));
  const names = new Set(samples.map(({ name }) => name));
  const strays = files.filter((file) => !names.has(stemOf(file)));
  if (strays.length > 0) throw new InputError(`${quote(path)} has no sample for the expected ${listNames(strays)}`);
  return new Map(files.map((file) => [stemOf(file), host.join(folder, file)]));
}

/** A sample's expected arrays may name inner tensors too. Those of the first are taken to be those of all. */
async function innerNames(model: Model, files: Iterable<string>, ignore: SampleOptions["ignore"]): Promise<string[]> {
  for (const file of files) {
    const expectation = await attempt(() => readExpectation(model, file, ignore));
    if (!(expectation instanceof TgcError)) return expectation.names;
  }
  return [];
}

/** Saves a sample's outputs, and gives their path. NumPy has no sequence or map, so those go to a folder of .pb files. */
async function saveOutputs(model: Model, folder: string, name: string, { outputs }: RunResult): Promise<string> {
  const isArrays = [...outputs.values()].every((value) => value instanceof Tensor);
  const path = isArrays ? host.join(folder, `${name}.npz`) : `${host.join(folder, name)}/`;
  await writeOutputs(path, model, outputs);
  return path;
}

/** As `runSamples`, for a folder that has been found. */
export async function* runFolder(
  model: Model,
  folder: SampleFolder,
  options: SampleOptions,
): AsyncGenerator<SampleResult> {
  const { output, expect, ignore } = options;
  const { samples } = folder;
  requireDistinct(
    folder.path,
    samples.map(({ name }) => name),
  );
  checkOutputFolder(folder, options);
  const files = expect === undefined ? undefined : expectedFiles(expect, folder);
  for (const note of folder.notes) options.onNote?.(note);
  const shown = await innerNames(model, files?.values() ?? [], ignore);
  const session = await sessionFor(model, shown, options);
  const feeder = new Feeder(model, session, options);

  async function run({ name, specs }: Sample): Promise<RunResult> {
    const file = files?.get(name);
    if (expect !== undefined && !file)
      throw new InputError(`${quote(expect)} has no ${quote(`${name}.npz`)} to expect`);
    const expectation = file ? await readExpectation(model, file, ignore) : undefined;
    const { results } = await feeder.run(specs);
    return resultOf(model, results, expectation?.compare(results, options));
  }

  try {
    for (const [index, sample] of samples.entries()) {
      progress("running samples", index / samples.length);
      const { name } = sample;
      const place = { name, number: index + 1, total: samples.length };
      const outcome = await attempt(() => run(sample));
      if (outcome instanceof TgcError) {
        const stale = output === undefined ? undefined : host.join(output, `${name}.npz`);
        if (stale && host.stat(stale)) outcome.message += `\n  ${quote(stale)} is left from an earlier run`;
        yield { ...place, error: outcome };
      } else {
        // A failure to write, such as a full disk, is not the sample's fault, so it ends the whole run.
        const path = output === undefined ? undefined : await saveOutputs(model, output, name, outcome);
        yield { ...place, ...outcome, path };
      }
    }
  } finally {
    session.release();
  }
}

/** Gives the result of each sample as it is run. A sample that cannot be read or run does not stop the others. */
export async function* runSamples(model: Model, options: SampleOptions): AsyncGenerator<SampleResult> {
  checkOptions("runSamples", options, { ...SHARED_RUN_OPTIONS, output: "string", expect: "string" });
  const folder = findSamples(requireModel(model), options.input ?? []);
  if (!folder) throw new InputError("runSamples needs a folder of samples in its option input");
  yield* runFolder(model, folder, options);
}
