/**
 * A caller may change a tensor between two runs, so the same object says nothing of its elements. A pinned tensor is
 * made within a run and does not outlive it, so a backend that is fed one twice may use the copy that it already holds.
 */
import { LazyTensor } from "./lazy.ts";
import { Tensor } from "./tensor.ts";
import { copyValue, type Value } from "./value.ts";

class PinnedTensor extends Tensor {
  /** A backend remembers this, and so does not keep the elements alive. */
  readonly identity = {};
}

/** An object that stands for a tensor's elements, if they cannot change. */
export function identityOf(tensor: Tensor): object | undefined {
  if (tensor instanceof PinnedTensor) return tensor.identity;
  const source = LazyTensor.sourceOf(tensor);
  return source?.isFixed ? source : undefined;
}

/** The same value, sharing its memory. A tensor has an identity afterwards. */
export function pinned(value: Value): Value {
  if (!(value instanceof Tensor) || identityOf(value)) return value;
  return new PinnedTensor(value.dtype, value.shape, value.storage, value.strides, value.offset);
}

/** A value that the caller of the run cannot change. */
export const unshared = (value: Value): Value => (value instanceof PinnedTensor ? value : copyValue(value));
