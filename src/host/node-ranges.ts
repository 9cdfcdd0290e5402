/** Reading a part of an open file. */
import fs from "node:fs";

/** The most bytes in one system call. */
export const STEP = 1 << 30;

/** The result may lie in `spare`. It is shorter than `length` only if the file ends first. */
export function readRange(descriptor: number, offset: number, length: number, spare?: Uint8Array): Uint8Array {
  const bytes = spare?.subarray(0, length) ?? new Uint8Array(length);
  for (let done = 0; done < length; ) {
    const count = fs.readSync(descriptor, bytes, done, Math.min(length - done, STEP), offset + done);
    if (count === 0) return bytes.subarray(0, done);
    done += count;
  }
  return bytes;
}
