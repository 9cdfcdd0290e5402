/** NumPy's .npz format: a zip archive of .npy files. fflate is loaded on demand, as most runs need none. */
import type { UnzipFileInfo } from "fflate";
import { InputError, quote } from "../../errors.ts";
import { checkLimit, MAX_NPZ_ARRAYS, MAX_NPZ_BYTES } from "../../limits.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { toUtf8 } from "../bytes.ts";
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

/** What a 32-bit field holds when its value is in the entry's zip64 field instead. */
const IN_ZIP64 = 0xffffffff;

const STORED = 0;
const DEFLATED = 8;

/**
 * The CRC-32 of each entry and where its contents start, in the order of the archive's directory. fflate reports
 * neither, and would search the whole directory for each entry that it unpacks.
 */
function locateEntries(bytes: Uint8Array, count: number): { checksum: number; start: number }[] {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  const short = (at: number) => view.getUint16(at, true);
  const word = (at: number) => view.getUint32(at, true);
  let end = bytes.length - 22;
  while (word(end) !== END_RECORD) end--;
  const isZip64 = end >= 20 && word(end - 20) === ZIP64_LOCATOR;
  let entry = word(isZip64 ? word(end - 12) + 48 : end + 16);
  return Array.from({ length: count }, () => {
    const checksum = word(entry + 16) | 0;
    // The name, the extra fields and the comment follow the 46 fixed bytes.
    const extras = entry + 46 + short(entry + 28);
    let header = word(entry + 42);
    if (header === IN_ZIP64) {
      let extra = extras;
      while (short(extra) !== 1) extra += 4 + short(extra + 2);
      const sizesBefore = [20, 24].filter((field) => word(entry + field) === IN_ZIP64).length;
      header = word(extra + 4 + 8 * sizesBefore);
    }
    entry = extras + short(entry + 30) + short(entry + 32);
    return { checksum, start: header + 30 + short(header + 26) + short(header + 28) };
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
  const { inflateSync, unzipSync, ZipPassThrough } = await import("fflate");
  const files: UnzipFileInfo[] = [];
  const entries = orDamaged(() => {
    unzipSync(bytes, {
      filter(file) {
        if (file.originalSize > bytes.length * MAX_RATIO || files.push(file) > bytes.length)
          throw new RangeError("the directory states more than the archive can hold");
        return false;
      },
    });
    return locateEntries(bytes, files.length);
  });
  const unpack = (index: number) => {
    const { name, size, originalSize, compression } = files[index];
    const { start, checksum } = entries[index];
    if (compression !== STORED && compression !== DEFLATED) throw new RangeError("the compression is not known");
    const packed = bytes.subarray(start, start + size);
    const contents =
      compression === STORED ? new Uint8Array(packed) : inflateSync(packed, { out: new Uint8Array(originalSize) });
    const summed = Object.assign(new ZipPassThrough(name), { ondata() {} });
    summed.push(contents, true);
    if (summed.crc !== checksum) throw new RangeError("the checksum does not match");
    return contents;
  };
  const arrays = new Map<string, () => Tensor>();
  for (const [index, { name: file }] of files.entries()) {
    const name = nameOf(file.slice(0, -".npy".length));
    const read = () => readNpy(orDamaged(() => unpack(index)));
    if (file.endsWith(".npy")) arrays.set(name, () => within(() => `array ${quote(name)}`, read));
  }
  if (arrays.size === 0) throw new InputError(`it holds no NumPy arrays: the file is ${identify(bytes) ?? "damaged"}`);
  return arrays;
}

export async function writeNpz(arrays: ReadonlyMap<string, Tensor>): Promise<Uint8Array> {
  const { zipSync } = await import("fflate");
  // fflate writes no zip64, and past these limits it would write an archive that has lost arrays.
  checkLimit(arrays.size, MAX_NPZ_ARRAYS, `in one .npz file, the count of ${arrays.size} arrays`);
  const entries = [...arrays].map(([name, tensor]) => [`${keyOf(name)}.npy`, writeNpy(tensor)] as const);
  const size = entries.reduce((sum, [file, { length }]) => sum + length + 2 * toUtf8(file).length, 0);
  checkLimit(size, MAX_NPZ_BYTES, `in one .npz file, a size of ${size} bytes`);
  const files = Object.fromEntries(entries);
  // A fixed date keeps the bytes the same from run to run.
  return zipSync(files, { level: 0, mtime: new Date(2000, 0, 1) });
}
