/** NumPy's .npz format: a zip archive of .npy files. fflate is loaded on demand, as most runs need none. */
import { InputError, quote } from "../../errors.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { identify } from "../identify.ts";
import { within } from "../within.ts";
import { readNpy, writeNpy } from "./npy.ts";

export const isNpz = (bytes: Uint8Array): boolean => bytes[0] === 0x50 && bytes[1] === 0x4b;

/**
 * A name that would take an unpacked file elsewhere: with a leading or doubled slash, a step of dots, a drive, a
 * backslash or a control character. `dense/BiasAdd:0` is harmless, and is kept so that NumPy finds it by that name.
 */
const PATH_LIKE = /(^|\/)[. ]*\/|^[a-z]:\/|[\\\p{Cc}]/iu;

const percentEncoded = (name: string) => name.replace(/[%/\\:\p{Cc}]/gu, encodeURIComponent);

/** The name that a key stands for. Only what `keyOf` would have encoded is decoded. */
function nameOf(key: string): string {
  const name = key.replace(/%(25|2F|5C|3A|7F|[01][\dA-F]|C2%[89][\dA-F])/g, decodeURIComponent);
  return name !== key && keyOf(name) === key ? name : key;
}

/** The key of an array in the archive. A name that looks like the key of another is encoded too. */
const keyOf = (name: string): string => (PATH_LIKE.test(name) || nameOf(name) !== name ? percentEncoded(name) : name);

/** Deflate shrinks data by at most this factor, so a larger stated size is false, and is never allocated. */
const MAX_RATIO = 1032;

const END_RECORD = 0x06054b50;
const ZIP64_LOCATOR = 0x07064b50;

/** The CRC-32 of each entry, in the order of the archive's directory. fflate neither checks nor reports them. */
function statedChecksums(bytes: Uint8Array, count: number): number[] {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  const word = (at: number) => view.getInt32(at, true);
  let end = bytes.length - 22;
  while (word(end) !== END_RECORD) end--;
  const isZip64 = end >= 20 && word(end - 20) === ZIP64_LOCATOR;
  let entry = view.getUint32(isZip64 ? view.getUint32(end - 12, true) + 48 : end + 16, true);
  return Array.from({ length: count }, () => {
    const checksum = word(entry + 16);
    // The name, the extra field and the comment follow the 46 fixed bytes.
    entry += [28, 30, 32].reduce((size, field) => size + view.getUint16(entry + field, true), 46);
    return checksum;
  });
}

function orDamaged<T>(read: () => T): T {
  try {
    return read();
  } catch (cause) {
    throw new InputError("the archive is truncated or damaged; copy or save it again", { cause });
  }
}

/** Each array by its key. It is unpacked when asked for, so one that nobody needs does no harm. */
export async function readNpz(bytes: Uint8Array): Promise<Map<string, () => Tensor>> {
  const { unzipSync, ZipPassThrough } = await import("fflate");
  const files: string[] = [];
  const checksums = orDamaged(() => {
    unzipSync(bytes, {
      filter({ name, originalSize }) {
        if (originalSize > bytes.length * MAX_RATIO || files.push(name) > bytes.length)
          throw new RangeError("the directory states more than the archive can hold");
        return false;
      },
    });
    return statedChecksums(bytes, files.length);
  });
  const unpack = (file: string, checksum: number) => {
    const contents = unzipSync(bytes, { filter: ({ name }) => name === file })[file];
    const summed = Object.assign(new ZipPassThrough(file), { ondata() {} });
    summed.push(contents, true);
    if (summed.crc !== checksum) throw new RangeError("the checksum does not match");
    return contents;
  };
  const arrays = new Map<string, () => Tensor>();
  for (const [index, file] of files.entries()) {
    const key = nameOf(file.slice(0, -".npy".length));
    const read = () => readNpy(orDamaged(() => unpack(file, checksums[index])));
    if (file.endsWith(".npy")) arrays.set(key, () => within(() => `array ${quote(key)}`, read));
  }
  if (arrays.size === 0) throw new InputError(`it holds no NumPy arrays: the file is ${identify(bytes) ?? "damaged"}`);
  return arrays;
}

export async function writeNpz(arrays: ReadonlyMap<string, Tensor>): Promise<Uint8Array> {
  const { zipSync } = await import("fflate");
  const files = Object.fromEntries([...arrays].map(([name, tensor]) => [`${keyOf(name)}.npy`, writeNpy(tensor)]));
  // A fixed date keeps the bytes the same from run to run.
  return zipSync(files, { level: 0, mtime: new Date(2000, 0, 1) });
}
