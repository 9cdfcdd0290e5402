/** Looks at every sample before the long work begins, as one bad sample would spoil the ranges of all. */
import { InputError, quote, TgcError } from "../errors.ts";
import { progress, quietly } from "../progress.ts";
import { isFloat } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { partsOf } from "../verify/compare.ts";
import type { Sample } from "../verify/fidelity/samples.ts";
import type { ComparedModel } from "../verify/subject.ts";

function holds(value: Value, number: number): boolean {
  if (!(value instanceof Tensor)) return partsOf(value).some((part) => holds(part, number));
  return isFloat(value.dtype) && value.numbers().includes(number);
}

/**
 * Throws if a sample does not fit the model. A NaN may stand for missing data, and an infinity may be a mask, so a sample
 * with one is refused only if the original then gives NaN.
 */
export async function checkSamples(original: ComparedModel, samples: readonly Sample[]): Promise<void> {
  for (const [index, sample] of samples.entries()) {
    progress("checking the samples", index / samples.length);
    const feeds = await sample.read();
    const odd = [NaN, Infinity, -Infinity].flatMap((number) =>
      [...feeds].flatMap(([name, value]) => (holds(value, number) ? [{ name, number }] : [])),
    );
    if (odd.length === 0) continue;
    const { outputs } = await quietly(() => original.run(feeds));
    if (outputs instanceof TgcError || !outputs.some((output) => holds(output, NaN))) continue;
    const [{ name, number }] = odd;
    throw new InputError(
      `sample ${quote(sample.name)}: the input ${quote(name)} holds ${number}, and the model then gives NaN\n` +
        "  mend that sample, or leave it out",
    );
  }
}
