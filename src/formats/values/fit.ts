/** Brings a value from a file to the type that a model's input declares. */
import { InputError } from "../../errors.ts";
import type { DeclaredType } from "../../graph/declared.ts";
import { type DType, isFloat, type Scalar } from "../../tensor/dtype.ts";
import { SMALL_FLOATS } from "../../tensor/small-floats.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { describeValue, type Value } from "../../tensor/value.ts";

/** A float may round to another float. Every other cast has to keep each value. */
function castSafely(tensor: Tensor, dtype: DType): Tensor {
  if (tensor.dtype === "string" || dtype === "string") {
    throw new InputError(`it holds ${tensor.dtype} values, but the model takes ${dtype}`);
  }
  const result = tensor.cast(dtype);
  const [before, after]: ArrayLike<Scalar>[] = [tensor.data, result.data];
  const mayRound = isFloat(tensor.dtype) && isFloat(dtype);
  // A type without infinities hides an overflow by saturating.
  const limit = dtype === "float4_e2m1fn" ? (SMALL_FLOATS[dtype]?.max ?? 0) : Number.MAX_VALUE;
  for (let i = 0; i < before.length; i++) {
    const [from, to] = [before[i], after[i]];
    const isSame = (from <= to && from >= to) || Object.is(from, to);
    if (isSame || (mayRound && Number.isFinite(to) && Math.abs(Number(from)) <= limit)) continue;
    throw new InputError(
      `it holds ${tensor.dtype} values and the model takes ${dtype}, which cannot hold ${from} (element ${i})`,
    );
  }
  return result;
}

/** `onCast` hears of each change of element type. Shapes are left for the session to check. */
export function fitValue(
  value: Value,
  type: DeclaredType | undefined,
  onCast: (from: DType, to: DType) => void,
): Value {
  const cast = (tensor: Tensor, dtype = tensor.dtype) => {
    if (dtype === tensor.dtype) return tensor;
    onCast(tensor.dtype, dtype);
    return castSafely(tensor, dtype);
  };
  const fitItem = (item: Value) => fitValue(item, type?.element, onCast);
  if (!type?.kind) return value;
  if (value instanceof Tensor) {
    if (type.kind === "optional") return { kind: "optional", value: fitItem(value) };
    if (type.kind === "tensor" || type.kind === "sparse") return cast(value, type.dtype);
    throw new InputError(`it holds ${describeValue(value)}, but the model takes a ${type.kind}: give it as a .pb file`);
  }
  if (value.kind === "optional") return { ...value, value: value.value && fitItem(value.value) };
  if (value.kind === "map") {
    return { ...value, keys: cast(value.keys, type.dtype), values: cast(value.values, type.element?.dtype) };
  }
  const items = value.items.map(fitItem);
  return { ...value, items, dtype: items[0] instanceof Tensor ? items[0].dtype : value.dtype };
}
