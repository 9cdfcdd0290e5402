/** NumPy's files, as the library offers them. */
import { host } from "#host";
import { InputError, quote } from "../../errors.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { placed } from "../within.ts";
import { readNpy, writeNpy } from "./npy.ts";
import { isNpz, readNpz, writeNpz } from "./npz.ts";

export type ArraySource = string | URL | Uint8Array | ArrayBuffer | Blob;

/** Given bytes are copied, as a tensor may be a view of them. */
async function decoded<T>(source: ArraySource, decode: (bytes: Uint8Array) => T | Promise<T>): Promise<T> {
  if (typeof source === "string" || source instanceof URL) {
    const bytes = await host.readFile(source);
    try {
      return await decode(bytes);
    } catch (error) {
      throw placed(error, quote(String(source)));
    }
  }
  if (source instanceof Blob) return decode(new Uint8Array(await source.arrayBuffer()));
  if (source instanceof ArrayBuffer) return decode(new Uint8Array(source.slice(0)));
  if (source instanceof Uint8Array) return decode(new Uint8Array(source));
  throw new InputError("expected a file's path, URL, bytes or Blob");
}

function requireTensor(value: unknown, what: string): Tensor {
  if (value instanceof Tensor) return value;
  throw new InputError(`${what} is not a Tensor, and NumPy's files hold nothing else`);
}

/** The array of an .npy file. */
export const loadNpy = (source: ArraySource): Promise<Tensor> => decoded(source, readNpy);

/** The arrays of an .npz file by name, which `session.run` takes as they are. */
export const loadNpz = (source: ArraySource): Promise<Record<string, Tensor>> =>
  decoded(source, async (bytes) => {
    if (!isNpz(bytes)) throw new InputError("not a .npz file; a single array in a .npy file is read with loadNpy");
    const arrays: Record<string, Tensor> = Object.create(null);
    for (const [name, read] of await readNpz(bytes)) arrays[name] = read();
    return arrays;
  });

/** The bytes of an .npy file. */
export const toNpy = (tensor: Tensor): Uint8Array => writeNpy(requireTensor(tensor, "the argument of toNpy"));

/** The bytes of an .npz file. It takes the result of `session.run` as it is. */
export async function toNpz(
  arrays: Readonly<Record<string, Tensor>> | ReadonlyMap<string, Tensor>,
): Promise<Uint8Array> {
  if (typeof arrays !== "object" || arrays === null || arrays instanceof Tensor) {
    throw new InputError("toNpz takes tensors by name, as in { x: tensor }");
  }
  const entries: [string, unknown][] = arrays instanceof Map ? [...arrays] : Object.entries(arrays);
  return writeNpz(new Map(entries.map(([name, value]) => [name, requireTensor(value, quote(name))])));
}
