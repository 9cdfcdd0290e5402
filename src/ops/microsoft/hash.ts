/** MurmurHash3 in its 32-bit form, with which scikit-learn's FeatureHasher and HashingVectorizer are exported. */
import type { Tensor } from "../../tensor/tensor.ts";
import { microsoft, signed } from "./domain.ts";

const rotateLeft = (x: number, bits: number) => (x << bits) | (x >>> (32 - bits));
const scramble = (word: number) => Math.imul(rotateLeft(Math.imul(word, 0xcc9e2d51), 15), 0x1b873593);

/** The hash as a signed integer. */
function murmur3(bytes: Uint8Array, seed: number): number {
  let hash = seed | 0;
  let word = 0;
  for (let at = 0; at < bytes.length; at++) {
    word |= bytes[at] << (8 * (at % 4));
    if (at % 4 < 3) continue;
    hash = (Math.imul(rotateLeft(hash ^ scramble(word), 13), 5) + 0xe6546b64) | 0;
    word = 0;
  }
  hash ^= scramble(word) ^ bytes.length;
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
  return hash ^ (hash >>> 16);
}

/** The bytes of each element: a text's in UTF-8, and a number's as it is stored. */
function keysOf({ data }: Tensor): Uint8Array[] {
  const encoder = new TextEncoder();
  if (Array.isArray(data)) return data.map((text) => encoder.encode(text));
  const size = data.BYTES_PER_ELEMENT;
  return Array.from({ length: data.length }, (_, at) => new Uint8Array(data.buffer, data.byteOffset + at * size, size));
}

export const hashes = microsoft([
  {
    type: "MurmurHash3",
    ...signed(
      "X:K",
      "Y:H",
      { seed: ["int", 0], positive: ["int", 1] },
      { K: "int32 uint32 int64 uint64 float32 float64 string", H: "int32 uint32" },
    ),
    dtypes: (op) => [op.int("positive") === 1 ? "uint32" : "int32"],
    infer: (op) => [op.shape(0)],
    evaluate(op) {
      const seed = op.int("seed");
      const y = op.allocate();
      for (const [at, key] of keysOf(op.tensor(0)).entries()) y.data[at] = murmur3(key, seed);
      return [y];
    },
  },
]);
