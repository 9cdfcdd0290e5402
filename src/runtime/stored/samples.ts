/** A sample says enough of a run's inputs to lower the same variant again, and holds none of their data. */
import { type InputValues, isSwitch } from "../../plan/sizes.ts";
import type { DType } from "../../tensor/dtype.ts";
import type { Shape } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Value } from "../../tensor/value.ts";
import type { SessionPort } from "../feeds.ts";
import type { Ports } from "../session.ts";

/** `value` is that of a switch. */
type SampleInput =
  | { readonly dtype: DType; readonly shape: Shape; readonly value?: number }
  | { readonly kind: Exclude<Value, Tensor>["kind"] };

export interface Sample {
  readonly inputs: readonly (SampleInput | undefined)[];
  /** False for a run that a speculative plan has failed. */
  readonly mayAssume: boolean;
}

function sampleInput(value: Value): SampleInput {
  if (!(value instanceof Tensor)) return { kind: value.kind };
  const { dtype, shape } = value;
  return { dtype, shape: [...shape], value: isSwitch({ dtype, shape }) ? Number(value.get()) : undefined };
}

export const sampleOf = (inputs: InputValues, mayAssume: boolean): Sample => ({
  inputs: inputs.map((value) => value && sampleInput(value)),
  mayAssume,
});

/**
 * The first step of a generator, as transformers.js feeds it. That gives 0 for each dynamic axis of an empty cache, and
 * for its batch too unless the axis is named `batch_size`. Undefined for a model that has no such cache.
 */
export function emptyCacheSample({ inputs, inputNames }: Ports): Sample | undefined {
  const isCache = (name: string) => name.startsWith("past");
  const hasEmptyBatch = ({ name, declaredShape: [batch] = [] }: SessionPort) =>
    isCache(name) && typeof batch === "string" && batch !== "batch_size";
  if (!inputs.some(hasEmptyBatch) || !inputs.every(({ fact }) => fact.dtype && fact.shape)) return undefined;
  const feedOf = ({ name, fact: { dtype, shape = [] } }: SessionPort) => {
    const sizes = shape.map((size) => (typeof size === "number" ? size : isCache(name) ? 0 : 1));
    return inputNames.includes(name) ? Tensor.zeros([], dtype).broadcastTo(sizes) : undefined;
  };
  return sampleOf(inputs.map(feedOf), true);
}

function standIn(input: SampleInput): Value {
  if ("kind" in input) return input as Value;
  const { dtype, shape, value } = input;
  return value === undefined ? Tensor.zeros([], dtype).broadcastTo(shape) : Tensor.from([value], shape, dtype);
}

/** Values that choose the sample's variant. They take no memory, and are not fit to be run. */
export const standIns = ({ inputs }: Sample): InputValues => inputs.map((input) => input && standIn(input));
