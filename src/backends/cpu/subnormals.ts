/** WebAssembly has no mode that takes subnormal floats for 0, so there they are removed from the weights at load. */
import type { Plan } from "../../plan/plan.ts";
import type { DType } from "../../tensor/dtype.ts";
import { Weight } from "../../tensor/weight.ts";

/** The types that are subnormal where float32 is, by their bytes. Their last two bytes hold a sign and 8 bits of exponent. */
const WIDTHS: Partial<Record<DType, number>> = { float32: 4, bfloat16: 2 };

/** A copy of whole elements, in which each subnormal has become the zero of its sign. */
function flushed(bytes: Uint8Array, width: number): Uint8Array {
  const halves = new Uint16Array(new Uint8Array(bytes).buffer);
  const step = width / 2;
  for (let high = step - 1; high < halves.length; high += step) {
    if ((halves[high] & 0x7f80) !== 0) continue;
    halves[high] &= 0x8000;
    if (step === 2) halves[high - 1] = 0;
  }
  return new Uint8Array(halves.buffer);
}

/** Plans that share a weight must go on sharing it. */
const replacements = new WeakMap<Weight, Weight>();

function withoutSubnormals(weight: Weight): Weight {
  const width = WIDTHS[weight.dtype];
  if (!width) return weight;
  const read = (offset: number, length: number) => flushed(weight.read(offset, length), width);
  const { dtype, shape } = weight;
  // A weight that is computed is computed whole, so it must not be read in chunks.
  const stored = Weight.ofBytes(dtype, shape, read);
  const replacement =
    replacements.get(weight) ?? (weight.isStored ? stored : Weight.ofRecipe(dtype, shape, () => stored.tensor()));
  replacements.set(weight, replacement);
  return replacement;
}

export function withFlushedWeights(plan: Plan): Plan {
  const constants = new Map(plan.constants);
  for (const [buffer, source] of constants)
    if (source instanceof Weight) constants.set(buffer, withoutSubnormals(source));
  return { ...plan, constants };
}
