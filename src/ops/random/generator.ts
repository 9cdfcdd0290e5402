/** The source of every random op: the Mersenne Twister MT19937, seeded and read as NumPy's RandomState does. */

const STATE_WORDS = 624;
const SHIFT = 397;

/** Gives doubles spread evenly over [0, 1). */
export type Uniform = () => number;

/** A fraction seeds by its bits, so that 0.1 and 0.2 give different streams. */
const seedWord = (seed: number) => (Number.isInteger(seed) ? seed : new Uint32Array(Float32Array.of(seed).buffer)[0]);

/** Mixes a turn of a loop into a seed. For one seed, no two turns give the same word. */
function withTurn(word: number, turn: number): number {
  const mixed = Math.imul(word ^ (word >>> 16), 0x85ebca6b) + turn + 1;
  return Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35);
}

/** Without a seed, each stream is a new one. With one, there is a stream for each turn of the enclosing loops. */
export function uniformStream(seed = Math.floor(Math.random() * 2 ** 32), turns: readonly number[] = []): Uniform {
  const state = new Uint32Array(STATE_WORDS);
  state[0] = turns.reduce(withTurn, seedWord(seed));
  for (let i = 1; i < STATE_WORDS; i++) state[i] = Math.imul(1812433253, state[i - 1] ^ (state[i - 1] >>> 30)) + i;
  let at = 0;
  const word = () => {
    const next = (at + 1) % STATE_WORDS;
    const joined = (state[at] & 0x80000000) | (state[next] & 0x7fffffff);
    let y = state[(at + SHIFT) % STATE_WORDS] ^ (joined >>> 1) ^ (joined & 1 ? 0x9908b0df : 0);
    state[at] = y;
    at = next;
    y ^= y >>> 11;
    y ^= (y << 7) & 0x9d2c5680;
    y ^= (y << 15) & 0xefc60000;
    return y ^ (y >>> 18);
  };
  return () => ((word() >>> 5) * 2 ** 26 + (word() >>> 6)) / 2 ** 53;
}

/** A draw from the standard normal distribution, by the Box-Muller transform. */
export const normal = (uniform: Uniform): number =>
  Math.sqrt(-2 * Math.log(1 - uniform())) * Math.cos(2 * Math.PI * uniform());
