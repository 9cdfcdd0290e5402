import { host } from "#host";
import { InputError, quote, TgcError } from "../errors.ts";
import { type Model, requireModel } from "../graph/model.ts";
import { chunksOf, joinBytes, lengthOf } from "./bytes.ts";
import { DataFileWriter } from "./data-files.ts";
import { encodeJson } from "./json/document.ts";
import { load } from "./load.ts";
import { encodeModel } from "./onnx/encode.ts";
import type { FileProperties } from "./onnx/notes.ts";

export interface Saved {
  /** Of all the files together. */
  readonly bytes: number;
  /** The model's file, then its data file if it has one. */
  readonly files: string[];
}

/** The model as one ONNX file, with every weight inside. */
export const toOnnx = (model: Model): Uint8Array => joinBytes(encodeModel(requireModel(model)));

const originOf = ({ properties }: { properties: FileProperties }) => properties.origin;

async function dataFilesOf(path: string): Promise<readonly string[]> {
  try {
    return (host.stat(path) === "file" && originOf(await load(path))?.dataFiles) || [];
  } catch (error) {
    if (error instanceof TgcError) return [];
    throw error;
  }
}

/** `<file name>.data`, or a numbered name where that file may belong to another model. */
async function dataFileName(model: Model, path: string): Promise<string> {
  const [target, origin] = [host.resolve(path), originOf(model)];
  let replaceable: readonly string[] | undefined;
  for (let number = 0; ; number++) {
    const name = `${host.baseName(path)}${number > 0 ? `.${number}` : ""}.data`;
    const file = host.beside(target, name);
    if (!host.stat(file)) return name;
    if (origin?.path !== target && origin?.dataFiles.includes(file)) continue;
    replaceable ??= await dataFilesOf(target);
    if (replaceable.includes(file)) return name;
  }
}

const ENCODERS = new Map([
  ["onnx", encodeModel],
  ["json", encodeJson],
]);

/** Writes ONNX or a JSON graph, as the extension says. `path` may be the file that the model was loaded from. */
export async function save(model: Model, path: string): Promise<Saved> {
  requireModel(model);
  const encode = ENCODERS.get(path.slice(path.lastIndexOf(".") + 1).toLowerCase());
  if (!encode) throw new InputError(`cannot tell what format ${quote(path)} is to have: end it in .onnx or .json`);
  const dataFile = new DataFileWriter(await dataFileName(model, path));
  const files = [{ path, parts: encode(model, dataFile) }];
  if (dataFile.parts.length > 0) files.push({ path: host.beside(path, dataFile.location), parts: dataFile.parts });
  // The model comes last, so that it never names a data file that is not there yet.
  await host.writeFiles(files.map(({ path, parts }) => ({ path, chunks: chunksOf(parts) })).reverse());
  return { bytes: lengthOf(files.flatMap(({ parts }) => parts)), files: files.map(({ path }) => path) };
}
