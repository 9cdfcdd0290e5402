/** Bytes that may be too many to hold at once. */
import { Weight } from "../tensor/weight.ts";

/** A weight stands for its raw bytes, and is read only when its turn comes. */
export type BytesOrWeight = Uint8Array | Weight;

const CHUNK = 1 << 24;

export const lengthOf = (parts: readonly BytesOrWeight[]): number =>
  parts.reduce((sum, part) => sum + part.byteLength, 0);

export function* chunksOf(parts: readonly BytesOrWeight[]): Generator<Uint8Array> {
  for (const part of parts) {
    if (part instanceof Weight) yield* part.chunks(CHUNK);
    else yield part;
  }
}

export function joinBytes(parts: readonly BytesOrWeight[]): Uint8Array {
  if (parts.length === 1 && !(parts[0] instanceof Weight)) return parts[0];
  const bytes = new Uint8Array(lengthOf(parts));
  let offset = 0;
  for (const chunk of chunksOf(parts)) {
    bytes.set(chunk, offset);
    offset += chunk.length;
  }
  return bytes;
}

export const sameBytes = (a: Uint8Array, b: Uint8Array): boolean =>
  a.length === b.length && a.every((byte, i) => byte === b[i]);

const encoder = new TextEncoder();
// Inside a model, a byte order mark is a character like any other.
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
const strictDecoder = new TextDecoder("utf-8", { ignoreBOM: true, fatal: true });

export const toUtf8 = (text: string): Uint8Array => encoder.encode(text);
export const fromUtf8 = (bytes: Uint8Array): string => decoder.decode(bytes);

/** The text, or undefined if the bytes are not UTF-8. */
export function exactText(bytes: Uint8Array): string | undefined {
  try {
    return strictDecoder.decode(bytes);
  } catch (error) {
    if (error instanceof TypeError) return undefined;
    throw error;
  }
}
