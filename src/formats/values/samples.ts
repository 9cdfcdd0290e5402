/** `--input` where it may also name a folder of samples. */
import { host } from "#host";
import { InputError, quote } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import { listNames } from "../../suggest.ts";
import { type LoadedInputs, readInputs, splitSpec } from "./inputs.ts";

/** The inputs of one run, not yet read. */
export interface Sample {
  /** That of its file without the extension, or that of its folder. */
  readonly name: string;
  /** As `readInputs` takes them. */
  readonly specs: readonly string[];
}

export interface SampleFolder {
  readonly path: string;
  readonly samples: readonly Sample[];
  /** What lies in the folder and is no sample. */
  readonly notes: readonly string[];
}

const ARRAY_FILE = /\.np[yz]$/i;

const visibleIn = (folder: string) => host.list(folder).filter((name) => !name.startsWith("."));

/** The .npy and .npz files of a folder. */
export const arrayFilesIn = (folder: string): string[] => visibleIn(folder).filter((name) => ARRAY_FILE.test(name));

export const stemOf = (file: string): string => file.replace(ARRAY_FILE, "");

/** A model with no inputs has only outputs in its data set. */
const isDataSet = (folder: string) => host.list(folder).some((name) => /^(in|out)put_\d+\.pb$/.test(name));

/** The samples in a folder. With `input`, each file in it is a value for that input. */
function samplesIn(model: Model, path: string, input: string | undefined): SampleFolder {
  const inputNames = new Set(model.inputs.map(({ name }) => name));
  const namedIn = (folder: string) => arrayFilesIn(folder).filter((file) => inputNames.has(stemOf(file)));
  const pathsOf = (folder: string, files: readonly string[]) => files.map((file) => host.join(folder, file));
  // Several files that are named after the inputs make one sample together.
  const together = input === undefined ? namedIn(path) : [];
  const isOneSample = together.length > 1;
  const specsOf = (entry: string): string[] => {
    const own = host.join(path, entry);
    if (ARRAY_FILE.test(entry)) return isOneSample ? [] : [input === undefined ? own : `${input}=${own}`];
    if (input !== undefined || host.stat(own) !== "folder") return [];
    return isDataSet(own) ? [own] : pathsOf(own, namedIn(own));
  };
  const samples: Sample[] = isOneSample ? [{ name: host.baseName(path), specs: pathsOf(path, together) }] : [];
  const others: string[] = [];
  for (const entry of visibleIn(path)) {
    const specs = specsOf(entry);
    if (specs.length > 0) samples.push({ name: stemOf(entry), specs });
    else if (!(isOneSample && together.includes(entry)) && !/\.onnx$/i.test(entry)) others.push(entry);
  }
  if (samples.length === 0) {
    throw new InputError(
      `the folder ${quote(path)} holds no sample: no .npy or .npz file, and no test_data_set_N folder`,
    );
  }
  const notes =
    others.length > 0 ? [`${quote(path)}: these are no samples, and are left out: ${listNames(others)}`] : [];
  return { path, samples, notes };
}

/**
 * The folder of samples among these specs, if there is one. The other specs apply to every sample, and are among the
 * specs of each. Only names are read, and no array.
 */
export function findSamples(model: Model, specs: readonly string[]): SampleFolder | undefined {
  const folders = specs.map((spec) => {
    const { port, path } = splitSpec(model, spec);
    return host.stat(path) === "folder" && !isDataSet(path) ? samplesIn(model, path, port?.name) : undefined;
  });
  const [folder, ...others] = folders.filter((found) => found !== undefined);
  if (others.length > 0) throw new InputError("only one --input can be a folder of samples; put them together");
  const place = folders.indexOf(folder);
  const withShared = ({ name, specs: own }: Sample) => ({ name, specs: specs.toSpliced(place, 1, ...own) });
  return folder && { ...folder, samples: folder.samples.map(withShared) };
}

/** One set of inputs for each sample, all read at once. */
export async function readSamples(model: Model, specs: readonly string[]): Promise<LoadedInputs[]> {
  const folder = findSamples(model, specs);
  const samples: LoadedInputs[] = [];
  for (const sample of folder?.samples ?? [{ specs }]) samples.push(await readInputs(model, sample.specs));
  samples[0].notes.push(...(folder?.notes ?? []));
  return samples;
}
