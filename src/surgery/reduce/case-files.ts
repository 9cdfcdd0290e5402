/** Writes a test case in ONNX's test layout. */
import { host } from "#host";
import { InputError, quote } from "../../errors.ts";
import type { FileProperties } from "../../formats/onnx/notes.ts";
import { save } from "../../formats/save.ts";
import { writePb } from "../../formats/values/pb.ts";
import type { Model, Port } from "../../graph/model.ts";
import type { Value } from "../../tensor/value.ts";
import type { TestCase } from "./cut.ts";

const MODEL_FILE = /\.(onnx|json)$/i;
const DATA_SET = "test_data_set_0";

export interface CasePaths {
  readonly model: string;
  /** The folder of `input_K.pb` and `output_K.pb`. */
  readonly data: string;
}

/** `target` is the folder of a case, or else the file of its model. */
export function casePaths(target: string): CasePaths {
  if (!MODEL_FILE.test(target)) return { model: host.join(target, "model.onnx"), data: host.join(target, DATA_SET) };
  return { model: target, data: target.replace(MODEL_FILE, ".inputs") };
}

const namesIn = (folder: string) => (host.stat(folder) === "folder" ? host.list(folder) : []);

const valueFilesIn = (folder: string) =>
  namesIn(folder).flatMap((name) => (/^(in|out)put_\d+\.pb$/.test(name) ? host.join(folder, name) : []));

/** Throws if the case could not be written at the end of the search, or would spoil its source or another case. */
export async function requireWritable(target: string, source: Model): Promise<void> {
  const { model, data } = casePaths(target);
  const { origin }: FileProperties = source.properties;
  const identity = host.identityOf(model);
  if (origin && identity !== undefined && identity === host.identityOf(origin.path)) {
    throw new InputError(`cannot write ${quote(model)}: it is the model that is being reduced; name another output`);
  }
  const other = namesIn(target).find((name) => /^test_data_set_\d+$/.test(name) && name !== DATA_SET);
  if (other) throw new InputError(`${quote(target)} holds ${other}, which is of another model; name a new folder`);
  const paths = new Set([model, host.join(data, "input_0.pb"), ...valueFilesIn(data)]);
  await host.writeFiles(
    [...paths].map((path) => ({ path, chunks: [] })),
    { isStillValid: () => false },
  );
}

/** Returns the files, with the model's first. The values of an earlier case at that place are deleted. */
export async function writeCase({ model, feeds, outputs }: TestCase, paths: CasePaths): Promise<string[]> {
  const { origin }: FileProperties = model.properties;
  // The values tell of the weights, so they are no more readable than those.
  const sources = origin ? [origin.path, ...origin.dataFiles] : [];
  const filesOf = (stem: string, ports: readonly Port[], values?: ReadonlyMap<string, Value>) =>
    ports
      .filter(({ name }) => values?.has(name))
      .map(({ name, type }, index) => ({
        path: host.join(paths.data, `${stem}_${index}.pb`),
        chunks: [writePb(name, values?.get(name) as Value, type)],
        sources,
      }));
  const values = [...filesOf("input", model.inputs, feeds), ...filesOf("output", model.outputs, outputs)];
  const written = values.map(({ path }) => path);
  const { files } = await save(model, paths.model);
  await host.writeFiles(values, { obsolete: valueFilesIn(paths.data).filter((path) => !written.includes(path)) });
  return [...files, ...written];
}
