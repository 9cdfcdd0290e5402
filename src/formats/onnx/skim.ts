/** Reads an ONNX file without its large weights, so that they take no memory until they are needed. */
import type { FileRanges } from "../../host/host.ts";
import { DELIMITED, FIELDS, FIXED32, FIXED64, VARINT } from "./fields.ts";

/** The raw data of an initializer is left in the file if it has at least this many bytes. */
export const LEAST_SKIPPED = 2 ** 14;

const READ_AHEAD = 2 ** 12;
const MAX_VARINT_BYTES = 10;

/** The fields that lead from a model to the raw data of its initializers. */
const PATH = [
  ["Model", "graph"],
  ["Graph", "initializer"],
  ["Tensor", "rawData"],
].map(([message, field]) => [...FIELDS[message].values()].find(({ name }) => name === field)?.id);

/**
 * The file's bytes, with zeros in place of what is skipped. The system gives no memory to pages that are never touched.
 * From any point where the file is not well formed, nothing more is skipped.
 */
export function skim(file: FileRanges): Uint8Array {
  const bytes = new Uint8Array(file.size);
  let filled = 0;
  let position = 0;
  function fillTo(end: number): void {
    if (end <= filled) return;
    const length = Math.min(end + READ_AHEAD, file.size) - filled;
    if (length > 0) bytes.set(file.read(filled, length), filled);
    filled += length;
  }
  /** NaN if there is none. */
  function varint(): number {
    fillTo(position + MAX_VARINT_BYTES);
    for (let value = 0, count = 0; count < MAX_VARINT_BYTES; count++) {
      const byte = bytes[position++];
      value += (byte & 0x7f) * 128 ** count;
      if (byte < 0x80) return value;
    }
    return Number.NaN;
  }
  /** Passes over the fields of a message. Returns false if they are not well formed. */
  function walk(depth: number, end: number): boolean {
    while (position < end) {
      const tag = varint();
      const wire = tag % 8;
      if (wire === VARINT && !Number.isNaN(varint())) continue;
      const length = wire === DELIMITED ? varint() : { [FIXED32]: 4, [FIXED64]: 8 }[wire];
      if (length === undefined || !(position + length <= end)) return false;
      const next = position + length;
      const isOnPath = wire === DELIMITED && Math.floor(tag / 8) === PATH[depth] && length >= LEAST_SKIPPED;
      if (isOnPath && depth === PATH.length - 1) filled = Math.max(filled, next);
      else if (isOnPath && !walk(depth + 1, next)) return false;
      position = next;
    }
    return position === end;
  }
  walk(0, file.size);
  fillTo(file.size);
  return bytes;
}
