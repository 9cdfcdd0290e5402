const BLOCK_WORDS = 1024;

/** A smaller array has few pages to save. */
const MIN_BYTES = 2 ** 20;

function isZero(words: Int32Array, start: number): boolean {
  for (let i = start; i < start + BLOCK_WORDS; i += 4) {
    if ((words[i] | words[i + 1] | words[i + 2] | words[i + 3]) !== 0) return false;
  }
  return true;
}

/** Copies bytes into an array of zeros, without writing to its pages where they are zeros too. */
export function copyIntoZeros(from: Uint8Array, into: Uint8Array): void {
  let start = 0;
  if (from.length >= MIN_BYTES && from.byteOffset % 4 === 0) {
    const words = new Int32Array(from.buffer, from.byteOffset, Math.floor(from.length / 4));
    for (let word = 0; word + BLOCK_WORDS <= words.length; word += BLOCK_WORDS) {
      if (!isZero(words, word)) continue;
      if (start < 4 * word) into.set(from.subarray(start, 4 * word), start);
      start = 4 * (word + BLOCK_WORDS);
    }
  }
  into.set(start === 0 ? from : from.subarray(start), start);
}
