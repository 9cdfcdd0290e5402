/** `--input` where it may also name a folder of samples. */
import { host } from "#host";
import { InputError, quote } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import { type Inputs, readInputs } from "./inputs.ts";

const isDataSet = (folder: string) => host.list(folder).some((name) => /^input_\d+\.pb$/.test(name));

/** The ways to read one spec: itself, or each sample in the folder that it names. */
function samplesAt(model: Model, spec: string): string[][] {
  if (host.stat(spec) !== "folder" || isDataSet(spec)) return [[spec]];
  const arraysIn = (folder: string) => host.list(folder).filter((name) => /^[^.].*\.np[yz]$/i.test(name));
  const named = (folder: string) =>
    arraysIn(folder)
      .filter((file) => model.inputs.some(({ name }) => file.slice(0, -".npy".length) === name))
      .map((file) => host.join(folder, file));
  const nested = host
    .list(spec)
    .map((name) => host.join(spec, name))
    .filter((path) => host.stat(path) === "folder")
    .map((folder) => (isDataSet(folder) ? [folder] : named(folder)));
  const own = named(spec).length > 1 ? [named(spec)] : arraysIn(spec).map((file) => [host.join(spec, file)]);
  const samples = [...nested, ...own].filter(({ length }) => length > 0);
  if (samples.length > 0) return samples;
  throw new InputError(
    `the folder ${quote(spec)} holds no sample: no .npy or .npz file, and no test_data_set_N folder`,
  );
}

/** One set of inputs for each sample. The other specs apply to them all. */
export async function readSamples(model: Model, specs: readonly string[]): Promise<Inputs[]> {
  const choices = specs.map((spec) => samplesAt(model, spec));
  const [varied = [[]], ...others] = choices.filter(({ length }) => length > 1);
  if (others.length > 0) throw new InputError("only one --input can be a folder of samples; put them together");
  const samples: Inputs[] = [];
  for (const sample of varied) {
    const paths = choices.flatMap((choice) => (choice === varied ? sample : choice[0]));
    samples.push(await readInputs(model, paths));
  }
  return samples;
}
