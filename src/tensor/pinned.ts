/**
 * A caller may change a tensor between two runs, so the same object says nothing of its elements. A pinned tensor is
 * made within a run and does not outlive it, so a backend that is fed one twice may use the copy that it already holds.
 */
import { LazyTensor } from "./lazy.ts";
import { Tensor } from "./tensor.ts";
import type { Value } from "./value.ts";

const identities = new WeakMap<Tensor, object>();

/** An object that stands for a tensor's elements, if they cannot change. It does not keep a pinned tensor alive. */
export function identityOf(tensor: Tensor): object | undefined {
  const source = LazyTensor.sourceOf(tensor);
  return source?.isFixed ? source : identities.get(tensor);
}

/** The same value, sharing its memory. A tensor has an identity afterwards. */
export function pinned(value: Value): Value {
  if (!(value instanceof Tensor) || identityOf(value)) return value;
  const twin = new Tensor(value.dtype, value.shape, value.storage, value.strides, value.offset);
  identities.set(twin, {});
  return twin;
}
