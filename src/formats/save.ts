import { host } from "#host";
import { InputError, quote } from "../errors.ts";
import { type Model, requireModel } from "../graph/model.ts";
import { checkOptions } from "../options.ts";
import { progress } from "../progress.ts";
import { chunksOf, joinBytes, lengthOf, type Part } from "./bytes.ts";
import { DataFileWriter } from "./data-files.ts";
import { chooseDataFile, originOf } from "./data-names.ts";
import { encodeJson } from "./json/document.ts";
import { encodeModel } from "./onnx/encode.ts";

export interface Saved {
  /** Of all the files together. */
  readonly bytes: number;
  /** The model's file, then its data file if it has one. */
  readonly files: string[];
}

/** The model as one ONNX file, with every weight inside. */
export const toOnnx = (model: Model): Uint8Array => joinBytes(encodeModel(requireModel(model)));

function fileOf(path: string, parts: readonly Part[]) {
  function* chunks() {
    const length = lengthOf(parts);
    let done = 0;
    for (const chunk of chunksOf(parts)) {
      progress("writing", done / length);
      done += chunk.length;
      yield chunk;
    }
  }
  return { path, chunks: chunks() };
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

/** Writes ONNX or a JSON graph, as the extension says. `target` may be the file that the model was loaded from. */
export async function save(model: Model, target: string | URL, options: Record<string, never> = {}): Promise<Saved> {
  // It has none, but a caller who expects one, such as another tool's, must learn that.
  checkOptions("save", options, {});
  requireModel(model);
  const path = target instanceof URL ? host.resolve(target) : String(target);
  const encode = encoderFor(path);
  const { name, interimName } = await chooseDataFile(model, path);
  progress("writing", 0);
  const data = new DataFileWriter(name);
  const parts = encode(model, data);
  const [modelFile, dataFile] = [fileOf(path, parts), fileOf(host.beside(path, name), data.parts)];
  const files = data.parts.length > 0 ? [modelFile, dataFile] : [modelFile];
  // Waiting for the disk can take longer than optimising, and any file but the source can be made again.
  const how = { durable: originOf(model)?.path === host.resolve(path) };
  // After each rename, the file at `path` is a whole model beside its own data. So data comes before the model that
  // names it, and the old model's data is replaced only while an interim model names another file.
  if (data.parts.length > 0 && interimName !== undefined) {
    const interimData = { ...dataFile, path: host.beside(path, interimName), isInterim: true };
    const interimModel = fileOf(path, encode(model, new DataFileWriter(interimName)));
    await host.writeFiles(
      [interimData, interimModel, { path: dataFile.path, sameAs: interimData }, modelFile],
      options,
    );
  } else {
    await host.writeFiles(files.toReversed(), how);
  }
  return { bytes: lengthOf(parts) + lengthOf(data.parts), files: files.map(({ path }) => path) };
}
