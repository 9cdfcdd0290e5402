/** NumPy's .npz format: a zip archive of .npy files. fflate is loaded on demand, as most runs need none. */
import { InputError, quote } from "../../errors.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { identify } from "../identify.ts";
import { within } from "../within.ts";
import { readNpy, writeNpy } from "./npy.ts";

export const isNpz = (bytes: Uint8Array): boolean => bytes[0] === 0x50 && bytes[1] === 0x4b;

/** Deflate shrinks data by at most this factor, so a larger stated size is false, and is never allocated. */
const MAX_RATIO = 1032;

/** Each array by its key. It is unpacked when asked for, so one that nobody needs does no harm. */
export async function readNpz(bytes: Uint8Array): Promise<Map<string, () => Tensor>> {
  const { unzipSync } = await import("fflate");
  const damaged = (cause?: unknown) => new InputError("the archive is truncated or damaged", { cause });
  const unzip = (wanted: (name: string) => boolean) => {
    let entries = 0;
    try {
      return unzipSync(bytes, {
        filter({ name, originalSize }) {
          if (originalSize > bytes.length * MAX_RATIO || ++entries > bytes.length) throw damaged();
          return wanted(name);
        },
      });
    } catch (cause) {
      throw damaged(cause);
    }
  };
  const arrays = new Map<string, () => Tensor>();
  unzip((file) => {
    const key = file.slice(0, -".npy".length);
    const read = () => readNpy(unzip((name) => name === file)[file]);
    if (file.endsWith(".npy")) arrays.set(key, () => within(() => `array ${quote(key)}`, read));
    return false;
  });
  if (arrays.size === 0) throw new InputError(`it holds no NumPy arrays: the file is ${identify(bytes) ?? "damaged"}`);
  return arrays;
}

export async function writeNpz(arrays: ReadonlyMap<string, Tensor>): Promise<Uint8Array> {
  const { zipSync } = await import("fflate");
  const files = Object.fromEntries([...arrays].map(([key, tensor]) => [`${key}.npy`, writeNpy(tensor)]));
  // A fixed date keeps the bytes the same from run to run.
  return zipSync(files, { level: 0, mtime: new Date(2000, 0, 1) });
}
