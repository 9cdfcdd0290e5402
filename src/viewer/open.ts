/** Opens models in Node, for the server or a saved page. */
import { host } from "#host";
import type { AdaptOptions } from "../../passes/adapt.ts";
import type { TgcError } from "../errors.ts";
import type { FileProperties } from "../formats/onnx/notes.ts";
import type { Model } from "../graph/model.ts";
import { configFor, scopesOf } from "../lint/configs.ts";
import { Inspector } from "./inspect/inspector.ts";
import { ViewedModel } from "./inspect/viewed-model.ts";

/** A model as it has just been read. The viewer changes it. */
export interface ReadModel {
  readonly model: Model;
  /** What `loadWith` passed to its `onFault`. */
  readonly errors: readonly TgcError[];
  readonly options: AdaptOptions;
}

function pathOf({ model }: ReadModel): string | undefined {
  const { origin }: FileProperties = model.properties;
  return origin?.path;
}

/** A size that the second model lacks is no error, as it may be a copy that was saved with the size fixed. */
function viewed(read: ReadModel, sizesMayBeFixed: boolean): ViewedModel {
  const { model, errors, options } = read;
  const path = pathOf(read);
  const adaptation = { ...options, sizesMayBeFixed };
  return ViewedModel.diagnosed(path === undefined ? "model.onnx" : host.baseName(path), model, errors, adaptation);
}

/** The config that `tgc lint` would use for the file. */
async function lintConfigOf(path: string) {
  const scopes = await scopesOf([path], undefined, () => {});
  return configFor(scopes.find(({ files }) => files.length > 0)?.config ?? {}, path);
}

export function inspectorOf(first: ReadModel, second: ReadModel | undefined, showsWeights: boolean): Inspector {
  const path = pathOf(first);
  const lintConfig = path === undefined ? undefined : () => lintConfigOf(path);
  return new Inspector(viewed(first, false), second && viewed(second, true), { showsWeights, lintConfig });
}
