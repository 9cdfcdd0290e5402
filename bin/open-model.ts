/** Loads the model that a command names, and parses the options that every command shares. */
import { host } from "#host";
import { type AdaptOptions, adaptInPlace, sizeNames } from "../passes/adapt.ts";
import { InputError, quote } from "../src/errors.ts";
import { loadWith } from "../src/formats/load.ts";
import type { OnFault } from "../src/formats/onnx/import.ts";
import { placed } from "../src/formats/within.ts";
import type { Fact } from "../src/graph/fact.ts";
import type { Model } from "../src/graph/model.ts";
import { modelIn } from "../src/runtime/prepared/manifest.ts";
import { parseFact, parseNames, parseSizes, splitFact } from "./specs.ts";
import { readStandardInput, STANDARD_INPUT } from "./standard-input.ts";
import { note } from "./terminal.ts";

export interface OpenModelOptions {
  readonly set?: readonly string[];
  readonly inputFact?: readonly string[];
  readonly inputs?: readonly string[];
  readonly outputs?: readonly string[];
  readonly freezeInitializers?: boolean;
  readonly tieAxes?: boolean;
  readonly json?: boolean;
  /** A size in `set` that the model lacks is no error, as in a copy that was saved with it fixed. */
  readonly sizesMayBeFixed?: boolean;
  /** Leaves the weights inside a large file there, to be read on demand. */
  readonly skims?: boolean;
}

const modelInFolder = (path: string) => (path === STANDARD_INPUT ? undefined : modelIn(host.resolve(path)));

/** The path, if it is that of a prepared folder whose code suits the model that the options ask for. */
export function preparedFolder(path: string, options: OpenModelOptions): string | undefined {
  if (modelInFolder(path) === undefined) return undefined;
  const { set, inputFact, inputs, outputs, freezeInitializers, tieAxes } = options;
  if (![set, inputFact, inputs, outputs, freezeInitializers, tieAxes].some(Boolean)) return path;
  note(`the code in ${quote(path)} is not used, as the options change the model`);
  return undefined;
}

/** The model as its file has it, which may be in a prepared folder. `onFault` is as for `loadWith`. */
export async function readModel(path: string, onFault?: OnFault, skims?: boolean): Promise<Model> {
  if (path !== STANDARD_INPUT) return loadWith(modelInFolder(path) ?? path, { onFault, skims });
  const bytes = await readStandardInput();
  return loadWith(bytes, { onFault }).catch((error: unknown) => {
    throw placed(error, "standard input");
  });
}

function onceEach<T>(option: string, entries: readonly (readonly [string, T])[]): Map<string, T> {
  const values = new Map(entries);
  const clash = entries.find(([name, value]) => values.get(name) !== value);
  if (clash) throw new InputError(`${option} gives ${quote(clash[0])} two different values; keep one`);
  return values;
}

function parseCut(model: Model, option: string, texts: readonly string[] | undefined): string[] | undefined {
  if (!texts) return undefined;
  const tensors = [...model.inputs, ...model.outputs, ...model.nodes.flatMap((node) => node.outputs)];
  const known = new Set([...tensors, ...model.nodes].flatMap(({ name }) => name || []));
  return texts.flatMap((text) => parseNames(option, text, known));
}

/** The options as the library takes them. A model's names are free text, so they settle how an option is parsed. */
export function parseModelOptions(model: Model, options: OpenModelOptions): AdaptOptions {
  const { set = [], inputFact = [], freezeInitializers, tieAxes } = options;
  const facts = [...onceEach("--input-fact", inputFact.map(splitFact))];
  const sizes = set.flatMap((text) => parseSizes(text, sizeNames(model)));
  return {
    sizes: onceEach("--set", sizes),
    inputFacts: new Map(facts.map(([name, text]) => [name, (current: Fact) => parseFact(name, text, current)])),
    inputs: parseCut(model, "--inputs", options.inputs),
    outputs: parseCut(model, "--outputs", options.outputs),
    freezeInitializers,
    tieAxes,
  };
}

/** Without options the model stays as the file has it, and is not analysed. */
export async function openModel(path: string, options: OpenModelOptions): Promise<Model> {
  const model = await readModel(path, undefined, options.skims);
  return adaptInPlace(model, { ...parseModelOptions(model, options), sizesMayBeFixed: options.sizesMayBeFixed });
}
