/** The numbers with which every backend approximates functions in float32. Coefficients go from the constant term up. */

/** ln 2 in two parts. The first has few enough bits that its product with an exponent is exact. */
export const LN2_HIGH = 355 / 512;
export const LN2_LOW = Math.LN2 - LN2_HIGH;

/** (e^r - 1 - r) / r², fitted on |r| <= ln 2 / 2. */
export const EXP_REMAINDER = [0.5, 0.1666654, 0.04166635, 0.008366778, 0.0013941134];

/** (e^a - 1 - a - a²/2) / a³, as Taylor's series. */
export const EXP_TAIL = [1 / 6, 1 / 24, 1 / 120, 1 / 720, 1 / 5040, 1 / 40320];

/** (2 atanh s - 2s) / s³, in powers of s². */
export const ATANH_REMAINDER = [2 / 3, 2 / 5, 2 / 7, 2 / 9, 2 / 11];

/** The bits of 1/2π in words of 64, from the word before the binary point. */
export const TURNS_PER_RADIAN = [0n, 0x28be60db9391054an, 0x7f09d5f47d4d3770n, 0x36d8a5664f10e410n];

/** sin(r) / r and cos(r) in powers of r², for |r| <= π/4. */
export const SINE = [1, -1 / 6, 1 / 120, -1 / 5040, 1 / 362880];
export const COSINE = [1, -1 / 2, 1 / 24, -1 / 720, 1 / 40320];

/** x P(x²) / Q(x²), held to ±1. From `limit` on, ±1 is the nearest float to the function, and is given exactly. */
export interface Sigmoidal {
  readonly limit: number;
  readonly p: readonly number[];
  readonly q: readonly number[];
}

export const ERF: Sigmoidal = {
  limit: 3.9192,
  p: [1.1283791, 0.18966731, 0.05266815, 0.0037383677, 0.00028506276, 2.0664709e-6],
  q: [1, 0.50142103, 0.11381916, 0.014914321, 0.0011573816, 3.8270024e-5],
};

export const TANH: Sigmoidal = {
  limit: 9.0109,
  p: [1, 0.13381028, 0.003495591, 2.0609124e-5, 1.3354715e-8],
  q: [1, 0.46714345, 0.025876993, 0.00032856394, 7.7765816e-7],
};
