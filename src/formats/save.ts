import { host } from "#host";
import { InputError, quote } from "../errors.ts";
import { type Model, requireModel } from "../graph/model.ts";
import type { FileToRepeat, FileToWrite } from "../host/host.ts";
import { checkOptions } from "../options.ts";
import { progress } from "../progress.ts";
import { type BytesOrWeight, chunksOf, joinBytes, lengthOf } from "./bytes.ts";
import { DataFileWriter } from "./data-files.ts";
import { Destination } from "./destination.ts";
import { encodeJson } from "./json/document.ts";
import { encodeModel } from "./onnx/encode.ts";
import type { FileProperties } from "./onnx/notes.ts";

export interface Saved {
  /** Of all the files together. */
  readonly bytes: number;
  /** The model's file, then its data file if it has one. */
  readonly files: string[];
  /** The data files of the model that was replaced, if they were kept because a backup or a link may need them. */
  readonly unneeded: string[];
}

/** The model as one ONNX file, with every weight inside. */
export const toOnnx = (model: Model): Uint8Array => joinBytes(encodeModel(requireModel(model)));

function* withProgress(parts: readonly BytesOrWeight[]): Generator<Uint8Array> {
  const length = lengthOf(parts);
  let done = 0;
  for (const chunk of chunksOf(parts)) {
    progress("writing", done / length);
    done += chunk.length;
    yield chunk;
  }
}

const ENCODERS = new Map([
  ["onnx", encodeModel],
  ["json", encodeJson],
]);

/** It throws if the extension names no format, so call it before long work too. */
export function encoderFor(path: string) {
  const encode = ENCODERS.get(path.slice(path.lastIndexOf(".") + 1).toLowerCase());
  if (encode) return encode;
  throw new InputError(`cannot tell what format ${quote(path)} is to have: end it in .onnx or .json`);
}

/** Undefined, with nothing written, if the plan that it started with is out of date by the end. */
async function saveAsPlanned(model: Model, path: string, destination: Destination): Promise<Saved | undefined> {
  const encode = encoderFor(path);
  const { origin }: FileProperties = model.properties;
  const plan = destination.plan();
  const { name, interimName, disposable, kept } = plan;
  const beside = (name: string) => host.beside(path, name);
  progress("writing", 0);
  const data = new DataFileWriter(name);
  const parts = encode(model, data);
  const hasData = data.parts.length > 0;

  const sources = origin ? [origin.path, ...origin.dataFiles] : [];
  const modelFile = (contents: readonly BytesOrWeight[]): FileToWrite => ({
    path,
    chunks: withProgress(contents),
    sources,
    mayReplace: origin?.path,
  });
  const dataFile: FileToWrite = {
    path: beside(interimName ?? name),
    chunks: withProgress(data.parts),
    predecessors: [...disposable, ...kept].map(beside),
    sources: [...sources, path],
  };
  // After each rename, the file at `path` is a whole model beside its own data. So data comes before the model that
  // names it, and the old model's data is replaced only while an interim model names another file.
  const files: (FileToWrite | FileToRepeat)[] = hasData ? [dataFile] : [];
  const obsolete = disposable.filter((old) => !hasData || old !== name).map(beside);
  if (hasData && interimName !== undefined) {
    files.push(modelFile(encode(model, new DataFileWriter(interimName))), { path: beside(name), sameAs: dataFile });
    obsolete.push(dataFile.path);
  }
  files.push(modelFile(parts));

  const isWritten = await host.writeFiles(files, {
    // Waiting for the disk can take longer than optimising, and any file but the source can be made again.
    durable: destination.isSource,
    obsolete,
    isStillValid: () => JSON.stringify(destination.plan()) === JSON.stringify(plan),
  });
  if (!isWritten) return undefined;
  // Where the target was only a link to the source, the source lives on, and needs its data.
  const isSourceGone = origin && host.identityOf(origin.path) === host.identityOf(path);
  return {
    bytes: lengthOf(parts) + lengthOf(data.parts),
    files: hasData ? [path, beside(name)] : [path],
    unneeded: kept.map(beside).filter((file) => isSourceGone || !destination.isSourceData(file)),
  };
}

/** Writes ONNX or a JSON graph, as the extension says. `target` may be the file that the model was loaded from. */
export async function save(model: Model, target: string | URL, options: Record<string, never> = {}): Promise<Saved> {
  // It has none, but a caller who expects one, such as another tool's, must learn that.
  checkOptions("save", options, {});
  requireModel(model);
  const path = target instanceof URL ? host.resolve(target) : String(target);
  encoderFor(path);
  const { origin }: FileProperties = model.properties;
  const destination = new Destination(path, origin);
  // Another writer to the same target may change the folder while the data is written.
  for (;;) {
    const saved = await saveAsPlanned(model, path, destination);
    if (saved) return saved;
  }
}
