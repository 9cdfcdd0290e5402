/** Chooses the name of a new data file, so that no other model loses its own. */
import { host } from "#host";
import { TgcError } from "../errors.ts";
import type { Model } from "../graph/model.ts";
import { load, mayBeModel } from "./load.ts";
import type { FileProperties } from "./onnx/notes.ts";

export const originOf = ({ properties }: { properties: FileProperties }) => properties.origin;

/** Enough of a file to tell whether it could be a model. */
const START = 256;

async function dataFilesOf(path: string): Promise<readonly string[]> {
  try {
    const file = await host.openFile(path);
    return (mayBeModel(file.read(0, Math.min(START, file.size))) && originOf(await load(path))?.dataFiles) || [];
  } catch (error) {
    if (error instanceof TgcError) return [];
    throw error;
  }
}

/** Whether another model in the target's folder, such as a copy named `model.onnx.bak`, uses a data file. */
async function isShared(file: string, target: string): Promise<boolean> {
  for (const name of host.list(host.beside(target, "."))) {
    const path = host.beside(target, name);
    const isCandidate = /\.(onnx|json)/i.test(name) && !name.endsWith("data") && path !== target;
    if (isCandidate && (await dataFilesOf(path)).includes(file)) return true;
  }
  return false;
}

/**
 * `<file name>.data`, or a numbered name where that file may belong to another model. If the model being replaced uses
 * the name, an unused one comes with it.
 */
export async function chooseDataFile(model: Model, path: string): Promise<{ name: string; interimName?: string }> {
  const [target, origin] = [host.resolve(path), originOf(model)];
  const isReplaceable = async (file: string) =>
    !(origin?.path !== target && origin?.dataFiles.includes(file)) &&
    (await dataFilesOf(target)).includes(file) &&
    !(await isShared(file, target));
  let replaced: string | undefined;
  for (let number = 0; ; number++) {
    const name = `${host.baseName(path)}${number > 0 ? `.${number}` : ""}.data`;
    const file = host.beside(target, name);
    if (!host.stat(file)) return replaced === undefined ? { name } : { name: replaced, interimName: name };
    if (replaced === undefined && (await isReplaceable(file))) replaced = name;
  }
}
