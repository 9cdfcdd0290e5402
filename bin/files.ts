/** Models' files, with the sizes that reports give. */
import { statSync } from "node:fs";
import { host } from "#host";
import { countWeights } from "../passes/census.ts";
import type { FileProperties } from "../src/formats/onnx/notes.ts";
import { save } from "../src/formats/save.ts";
import type { Model } from "../src/graph/model.ts";
import type { ModelFile } from "../src/report/optimization.ts";

/** The files that a model was loaded from. Ask before anything is written, as that may replace them. */
export function sourceOf(model: Model, path: string): ModelFile {
  const { origin }: FileProperties = model.properties;
  const files = new Set([origin?.path ?? path, ...(origin?.dataFiles ?? [])]);
  const bytes = [...files].reduce((sum, file) => sum + statSync(file).size, 0);
  return { path, dataFiles: origin?.dataFiles ?? [], bytes, weightBytes: countWeights(model).bytes };
}

export async function write(model: Model, path: string): Promise<ModelFile> {
  const { bytes, files } = await save(model, path);
  return { path, dataFiles: files.slice(1), bytes, weightBytes: countWeights(model).bytes };
}

export const writeText = (path: string, text: string): Promise<void> =>
  host.writeFiles([{ path, chunks: [new TextEncoder().encode(text)] }]);
