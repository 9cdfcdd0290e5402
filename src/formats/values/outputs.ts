/** Writes the results of a run, as `-o` names them. */
import { host } from "#host";
import { InputError, quote } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { describeValue, type Value } from "../../tensor/value.ts";
import { writeNpy } from "./npy.ts";
import { writeNpz } from "./npz.ts";
import { writePb } from "./pb.ts";

/** What `path` asks for. It throws if that cannot hold the model's outputs, so call it before a long run too. */
export function outputFormat(path: string, model: Model): "folder" | "npy" | "npz" | "pb" {
  if (/[/\\]$/.test(path) || host.stat(path) === "folder") return "folder";
  const format = (["npy", "npz", "pb"] as const).find((extension) => path.toLowerCase().endsWith(`.${extension}`));
  if (!format)
    throw new InputError(`cannot tell what format ${quote(path)} is to have: end it in .npy, .npz, .pb or /`);
  const count = model.outputs.length;
  if (format === "npz" || count === 1) return format;
  throw new InputError(
    `a .${format} file holds one value, and the model has ${count} outputs: write a .npz or a FOLDER/`,
  );
}

function asArray(name: string, value: Value): Tensor {
  if (value instanceof Tensor) return value;
  throw new InputError(`output ${quote(name)} is a ${describeValue(value)}, which is no NumPy array: write a FOLDER/`);
}

export async function writeOutputs(path: string, model: Model, outputs: ReadonlyMap<string, Value>): Promise<void> {
  const format = outputFormat(path, model);
  const results = model.outputs.map(({ name, type }) => {
    const value = outputs.get(name);
    if (!value) throw new RangeError(`there is no value for the output ${quote(name)}`);
    return { name, type, value };
  });
  if (format === "npz") {
    const arrays = new Map(results.map(({ name, value }) => [name, asArray(name, value)]));
    await host.writeFiles([{ path, chunks: [await writeNpz(arrays)] }]);
    return;
  }
  await host.writeFiles(
    results.map(({ name, type, value }, index) => ({
      path: format === "folder" ? host.join(path, `output_${index}.pb`) : path,
      chunks: [format === "npy" ? writeNpy(asArray(name, value)) : writePb(name, value, type)],
    })),
  );
}
