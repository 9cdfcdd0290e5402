import type { DType } from "./dtype.ts";
import { Tensor } from "./tensor.ts";

/** An ordered list of values. It keeps its element type even when empty. */
export interface Sequence {
  readonly kind: "sequence";
  readonly dtype?: DType;
  readonly items: readonly Value[];
}

/** A value that may be absent. */
export interface Optional {
  readonly kind: "optional";
  readonly value?: Value;
}

/** Scalars by key, as two vectors of equal length. */
export interface Dictionary {
  readonly kind: "map";
  readonly keys: Tensor;
  readonly values: Tensor;
}

/** Whatever can flow along an edge. */
export type Value = Tensor | Sequence | Optional | Dictionary;

export function describeValue(value: Value): string {
  if (value instanceof Tensor) return value.toString();
  if (value.kind === "sequence") return `sequence of ${value.items.length}`;
  if (value.kind === "map") return `map of ${value.keys.size}`;
  return `optional(${value.value ? describeValue(value.value) : "none"})`;
}

/** A value that shares no memory with this one. */
export function copyValue(value: Value): Value {
  if (value instanceof Tensor) return value.copy();
  if (value.kind === "sequence") return { kind: "sequence", dtype: value.dtype, items: value.items.map(copyValue) };
  if (value.kind === "map") return { ...value, keys: value.keys.copy(), values: value.values.copy() };
  return { ...value, value: value.value && copyValue(value.value) };
}
