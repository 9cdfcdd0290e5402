/** The discrete Fourier transform of any length, in O(n log n) steps. */

/** Replaces complex values, held as pairs of real and imaginary parts, by y[k] = Σ x[j]·e^(-2πi·jk/n). */
export type FourierTransform = (values: Float64Array) => void;

/** e^(-2πi·turns(j)) for each j below `count`. */
function phases(count: number, turns: (j: number) => number): Float64Array {
  const table = new Float64Array(2 * count);
  for (let j = 0; j < count; j++) {
    const angle = -2 * Math.PI * turns(j);
    table[2 * j] = Math.cos(angle);
    table[2 * j + 1] = Math.sin(angle);
  }
  return table;
}

export function conjugate(values: Float64Array): void {
  for (let i = 1; i < values.length; i += 2) values[i] = -values[i];
}

function multiplyBy(values: Float64Array, factors: Float64Array): void {
  for (let i = 0; i < factors.length; i += 2) {
    const re = values[i];
    values[i] = re * factors[i] - values[i + 1] * factors[i + 1];
    values[i + 1] = re * factors[i + 1] + values[i + 1] * factors[i];
  }
}

/** Stockham's form, for a power of two: each pass halves the transforms into another buffer, which keeps the order. */
function byHalving(n: number): FourierTransform {
  const roots = phases(n >> 1, (j) => j / n);
  const spare = new Float64Array(2 * n);
  return (values) => {
    let [from, to]: Float64Array[] = [values, spare];
    for (let run = 2; run <= n; run *= 2) {
      for (let start = 0; start < n; start += run) {
        for (let a = start, sum = 2 * start; a < start + run; a += 2, sum += 2) {
          const re = from[a] - from[a + n];
          const im = from[a + 1] - from[a + n + 1];
          to[sum] = from[a] + from[a + n];
          to[sum + 1] = from[a + 1] + from[a + n + 1];
          to[sum + run] = re * roots[start] - im * roots[start + 1];
          to[sum + run + 1] = re * roots[start + 1] + im * roots[start];
        }
      }
      [from, to] = [to, from];
    }
    if (from !== values) values.set(from);
  };
}

/** Bluestein: 2jk = j² + k² - (k - j)², so the transform is a convolution, which may be padded to a power of two. */
function byChirp(n: number): FourierTransform {
  const padded = 2 ** Math.ceil(Math.log2(2 * n - 1));
  const chirp = phases(n, (j) => Number(BigInt(j) ** 2n % BigInt(2 * n)) / (2 * n));
  const transform = byHalving(padded);
  const kernel = new Float64Array(2 * padded);
  const work = new Float64Array(2 * padded);
  for (let j = 1 - n; j < n; j++) {
    const at = 2 * ((j + padded) % padded);
    kernel[at] = chirp[2 * Math.abs(j)] / padded;
    kernel[at + 1] = -chirp[2 * Math.abs(j) + 1] / padded;
  }
  transform(kernel);
  return (values) => {
    work.fill(0).set(values);
    multiplyBy(work, chirp);
    transform(work);
    multiplyBy(work, kernel);
    conjugate(work);
    transform(work);
    conjugate(work);
    multiplyBy(work, chirp);
    values.set(work.subarray(0, 2 * n));
  };
}

export const fourierTransform = (n: number): FourierTransform => ((n & (n - 1)) === 0 ? byHalving(n) : byChirp(n));
