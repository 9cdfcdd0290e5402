/** Sorts dropped files into models and their data files. */
import { InputError, quote, TgcError } from "../../errors.ts";
import { inside } from "../../formats/data-files.ts";
import { decodeFile, loadWith } from "../../formats/load.ts";
import { locationsOf } from "../../formats/onnx/contents.ts";
import { skim } from "../../formats/onnx/skim.ts";
import { tensorsIn } from "../../formats/onnx/wire.ts";
import { within } from "../../formats/within.ts";
import type { FileRanges } from "../../host/host.ts";
import { ViewedModel } from "../inspect/viewed-model.ts";
import type { ChosenModel, GivenFile } from "./messages.ts";

export type OpenFile = (file: File) => FileRanges;

/** The most bytes that ONNX allows in one file. */
const MAX_MODEL_BYTES = 2 ** 31;

const MAX_NAMED = 5;

const baseName = (path: string) => path.slice(path.lastIndexOf("/") + 1);
const folderOf = (path: string) => path.slice(0, path.lastIndexOf("/") + 1);
const endsIn = (path: string, end: string) => `/${path}`.endsWith(`/${end}`);

/** The files that are likely to be models. A folder holds others too, such as a tokenizer's JSON. */
function modelsAmong(files: readonly GivenFile[], open: OpenFile): GivenFile[] {
  const named = (ending: RegExp) => files.filter(({ path }) => ending.test(path));
  const onnx = named(/\.onnx$/i);
  if (onnx.length > 0) return onnx;
  return named(/\.json$/i).filter((given) => {
    try {
      return Boolean(choose(given, open));
    } catch (error) {
      if (error instanceof TgcError) return false;
      throw error;
    }
  });
}

/** Throws if the file is no model. */
function choose({ path, file }: GivenFile, open: OpenFile): ChosenModel {
  const locations = within(
    () => quote(path),
    () => {
      if (file.size >= MAX_MODEL_BYTES) throw new InputError("not a model: it is over ONNX's limit of 2 GB");
      return locationsOf(tensorsIn("Model", decodeFile(skim(open(file)))));
    },
  );
  return { path, file, data: new Map(locations.map((location) => [inside(location) ?? location, undefined])) };
}

const missingOf = ({ data }: ChosenModel) => [...data].flatMap(([location, file]) => (file ? [] : [location]));

/**
 * Gives a model the files that are for its `wanted` locations, and takes those out of `files`. People leave out folders,
 * so a file fits if its path and the location end alike. It is taken only if no other file and no other location could
 * be meant, as the wrong weights are worse than none.
 */
function withData(model: ChosenModel, wanted: readonly string[], files: Set<GivenFile>): ChosenModel {
  const data = new Map(model.data);
  const namesakes = new Map<string, GivenFile[]>();
  for (const given of files)
    namesakes.set(baseName(given.path), [...(namesakes.get(baseName(given.path)) ?? []), given]);
  /** The locations that a file may be for: the longest that its path ends in, or else each that ends in its path. */
  const meaningsOf = ({ path }: GivenFile) => {
    const steps = path.split("/");
    const whole = steps.map((_, at) => steps.slice(at).join("/")).find((end) => data.has(end));
    return whole === undefined ? wanted.filter((location) => endsIn(location, path)) : [whole];
  };
  for (const location of wanted) {
    const fitting = (namesakes.get(baseName(location)) ?? []).filter((given) => meaningsOf(given).includes(location));
    const exact = fitting.filter(({ path }) => path === folderOf(model.path) + location);
    const [only, rival] = exact.length > 0 ? exact : fitting;
    if (!only || rival || meaningsOf(only).length > 1) continue;
    data.set(location, only.file);
    files.delete(only);
  }
  return { ...model, data };
}

/** A model takes data only from its own folder and below, as a folder beside it may hold another model's. */
function withDataBeside(model: ChosenModel, files: readonly GivenFile[]): ChosenModel {
  const folder = folderOf(model.path);
  const byPath = new Map(files.map(({ path, file }) => [path, file]));
  const data = new Map([...model.data.keys()].map((location) => [location, byPath.get(folder + location)]));
  const placed = { ...model, data };
  const used = new Set(data.values());
  // Files that were picked one by one have no folder, and a folder of data may have been dropped with the model.
  const loose = folder === "" ? files.filter(({ file }) => !used.has(file)) : [];
  return withData(placed, missingOf(placed), new Set(loose));
}

/** The open models with the files as their data. Undefined if none of the files is such. */
function withLaterData(models: readonly ChosenModel[], files: readonly GivenFile[]): ChosenModel[] | undefined {
  const left = new Set(files);
  // A file that is given again replaces the earlier one, which may have been cut short.
  const replaces = models.length === 1 && missingOf(models[0]).length === 0;
  const supplied = models.map((model) => withData(model, replaces ? [...model.data.keys()] : missingOf(model), left));
  return left.size < files.length ? supplied : undefined;
}

/** The models to show once these files have been given. With `compare`, the first of the `earlier` ones stays. */
export function select(
  earlier: readonly ChosenModel[],
  files: readonly GivenFile[],
  compare: boolean,
  open: OpenFile,
): ChosenModel[] {
  if (files.length === 0) throw new InputError("there is no file there: give an .onnx file or a JSON graph");
  if (compare && earlier.length === 0) throw new InputError("to compare two models, give both files at once");
  const most = compare ? 1 : 2;
  const found = modelsAmong(files, open).sort((a, b) => a.path.localeCompare(b.path, "en", { numeric: true }));
  const supplied = found.length === 0 || found.length > most ? withLaterData(earlier, files) : undefined;
  if (supplied) return supplied;
  if (found.length > most) {
    const names = found.slice(0, MAX_NAMED).map(({ path }) => quote(path));
    throw new InputError(
      `there are ${found.length} models (${names.join(", ")}${found.length > MAX_NAMED ? ", …" : ""}): ` +
        "give one by itself, and then the folder if it needs data files",
    );
  }
  const missing = earlier.flatMap(missingOf).map(quote);
  try {
    // Where no name marks a model, reading the first file tells what it is.
    const chosen = (found.length > 0 ? found : [files[0]]).map((given) => withDataBeside(choose(given, open), files));
    return compare ? [earlier[0], ...chosen] : chosen;
  } catch (error) {
    if (!(error instanceof TgcError) || found.length > 0 || missing.length === 0) throw error;
    throw new InputError(
      `the open model needs ${missing.slice(0, MAX_NAMED).join(", ")}, and no file given is clearly that: give the folder that holds the model`,
    );
  }
}

/** Reads a model. Its large weights stay in their files until they are asked for. */
export async function openChosen({ path, file, data }: ChosenModel, open: OpenFile): Promise<ViewedModel> {
  const openFiles = new Map(
    [...data].flatMap(([location, given]) => (given ? [[location, open(given)] as const] : [])),
  );
  const errors: TgcError[] = [];
  const options = { openFiles, onFault: (error: TgcError) => errors.push(error) };
  const ranges = open(file);
  // Only a model with a path is skimmed, but its missing data files would be looked for beside that path.
  const model = await (openFiles.size === data.size
    ? loadWith(`file:///dropped/${encodeURIComponent(baseName(path))}`, { ...options, file: ranges, skims: true })
    : loadWith(ranges.read(0, ranges.size), options));
  return ViewedModel.diagnosed(baseName(path), model, errors);
}
