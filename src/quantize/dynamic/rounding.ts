/** Rounds a matrix to signed bytes. */
import { channelCount, type Filter } from "../../../passes/fold/filters.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { Weight } from "../../tensor/weight.ts";
import type { Compensation } from "../input-means.ts";

const LIMIT = 127;

/** What two neighbours along the sum may add up to, if no kernel is to saturate: see `largestPairPerChannel`. */
const PAIR_LIMIT = 128;

/** So many channels are rounded side by side, which suits the cache in either layout. */
const BLOCK = 64;

/** round(weight / scale), with each channel's errors making up for each other. Zeros stay zeros. */
export function roundBalanced(
  matrix: Filter,
  scales: Float32Array,
  { order, means, gains }: Compensation,
  boundsPairs: boolean,
): Weight {
  const { weight, rows } = matrix;
  const terms = channelCount(matrix, "input");
  const [termStride, channelStride] = rows === "input" ? [scales.length, 1] : [1, terms];
  return Weight.ofRecipe("int8", weight.shape, () => {
    const values = weight.tensor().numbers();
    const bytes = new Int8Array(weight.size);
    const biases = new Float64Array(scales.length);
    for (let first = 0; first < scales.length; first += BLOCK) {
      const end = Math.min(first + BLOCK, scales.length);
      for (const term of order) {
        const toPartner = boundsPairs && (term ^ 1) < terms ? ((term ^ 1) - term) * termStride : 0;
        for (let channel = first; channel < end; channel++) {
          const at = term * termStride + channel * channelStride;
          if (values[at] === 0) continue;
          const exact = values[at] / scales[channel];
          // A byte that is not yet rounded is 0.
          const partner = bytes[at + toPartner];
          const wanted = Math.round(exact - gains[term] * biases[channel]);
          const byte = Math.max(-LIMIT, -PAIR_LIMIT - partner, Math.min(LIMIT, PAIR_LIMIT - partner, wanted));
          bytes[at] = byte;
          biases[channel] += (byte - exact) * means[term];
        }
      }
    }
    return new Tensor("int8", weight.shape, bytes);
  });
}
