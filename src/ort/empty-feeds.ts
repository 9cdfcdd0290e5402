/**
 * onnxruntime's Concat passes over an empty part, whatever its other sizes. Programs rely on that: one may give 0 for
 * every dynamic axis of an empty key-value cache, the batch included.
 */
import type { SessionPort } from "../runtime/feeds.ts";
import { Tensor } from "../tensor/tensor.ts";

/**
 * The feeds, with each 0 of an empty one replaced by the size that a full one has for the axis of that name. A feed
 * changes only if it stays empty. Undefined if none does. They are copies, as the caller may reuse its buffers before
 * these are run.
 */
export function withEmptyFeedsSized(
  inputs: readonly SessionPort[],
  feeds: ReadonlyMap<string, Tensor>,
): Map<string, Tensor> | undefined {
  if (![...feeds.values()].some(({ size }) => size === 0)) return undefined;
  const fed = inputs.flatMap(({ name, declaredShape = [] }) => {
    const tensor = feeds.get(name);
    return tensor?.rank === declaredShape.length ? [{ name, declaredShape, tensor }] : [];
  });
  const sizes = new Map<string | number, number>();
  for (const { declaredShape, tensor } of fed.filter(({ tensor }) => tensor.size > 0)) {
    for (const [axis, dim] of declaredShape.entries()) {
      if (typeof dim === "string" && dim !== "") sizes.set(dim, tensor.shape[axis]);
    }
  }
  const changes = fed.flatMap(({ name, declaredShape, tensor }) => {
    const shape = tensor.shape.map((size, axis) => size || (sizes.get(declaredShape[axis]) ?? 0));
    const differs = shape.some((size, axis) => size !== tensor.shape[axis]);
    return differs && shape.includes(0) ? [[name, Tensor.zeros(shape, tensor.dtype)] as const] : [];
  });
  if (changes.length === 0) return undefined;
  return new Map([...Array.from(feeds, ([name, tensor]) => [name, tensor.copy()] as const), ...changes]);
}
