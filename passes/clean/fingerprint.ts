import type { Weight } from "../../src/tensor/weight.ts";

/** A weight of up to this many bytes is hashed whole. Of a larger one, only its start, middle and end are. */
const WHOLE = 16384;
const WINDOW = 64;

const fingerprints = new WeakMap<Weight, string>();

/** FNV-1a. */
function hash(bytes: Uint8Array): number {
  let state = 0x811c9dc5;
  for (let i = 0; i < bytes.length; i++) state = Math.imul(state ^ bytes[i], 0x01000193);
  return state;
}

function sample(weight: Weight): unknown[] {
  if (weight.dtype === "string") return Array.from<unknown>(weight.tensor().data.slice(0, WINDOW));
  if (weight.byteLength <= WHOLE) return [hash(weight.read())];
  const read = weight.reader();
  const last = weight.byteLength - WINDOW;
  return [0, Math.floor(last / 2), last].map((at) => hash(read(at, WINDOW)));
}

/** The same for equal weights, and seldom the same for others. */
export function fingerprint(weight: Weight): string {
  const text = fingerprints.get(weight) ?? `${weight.dtype}[${weight.shape}]${sample(weight)}`;
  fingerprints.set(weight, text);
  return text;
}
