/** Models' files, with the sizes that reports give. */
import { existsSync, realpathSync, statSync } from "node:fs";
import { parse } from "node:path";
import { host } from "#host";
import { countWeights } from "../passes/census.ts";
import { InputError, quote } from "../src/errors.ts";
import type { FileProperties } from "../src/formats/onnx/notes.ts";
import { save } from "../src/formats/save.ts";
import type { Model } from "../src/graph/model.ts";
import type { ModelFile } from "../src/report/optimization.ts";
import { STANDARD_INPUT, standardInputLength } from "./standard-input.ts";
import { note } from "./terminal.ts";

/** The files that a model was loaded from. */
export function sourceOf(model: Model, path: string): ModelFile {
  const { origin }: FileProperties = model.properties;
  return {
    path,
    dataFiles: origin?.dataFiles ?? [],
    bytes: origin?.bytes ?? standardInputLength(),
    weightBytes: countWeights(model).bytes,
  };
}

/** A place beside the model for a result that `-o` does not name. */
export function besideModel(path: string, suffix: string): string {
  if (path === STANDARD_INPUT) throw new InputError("the model comes from standard input, so name the output with -o");
  const { name } = parse(path);
  if (!statSync(path).isFile()) throw new InputError(`${quote(path)} is not a plain file, so name the output with -o`);
  return host.beside(path, name + suffix);
}

/** The file beside a model for a changed copy of it. That is never the model itself. */
export function defaultOutput(input: string, suffix: string): string {
  const output = besideModel(input, suffix);
  if (existsSync(output) && realpathSync(output) === realpathSync(input)) {
    throw new InputError(`the default output ${quote(output)} is linked to the input; name the output with -o`);
  }
  return output;
}

export async function write(model: Model, path: string): Promise<ModelFile> {
  const { bytes, files, unneeded } = await save(model, path);
  for (const file of unneeded) {
    note(`${quote(path)} no longer needs ${quote(file)}: delete that file, unless a backup or another model uses it`);
  }
  return { path, dataFiles: files.slice(1), bytes, weightBytes: countWeights(model).bytes };
}

export async function writeText(path: string, text: string): Promise<void> {
  await host.writeFiles([{ path, chunks: [new TextEncoder().encode(text)] }]);
}
