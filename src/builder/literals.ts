/** Makes tensors of what people write in their code, and refuses what would be changed on the way. */
import { InputError, quote } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { ScalarLike } from "../tensor/convert.ts";
import { type DType, isDType, isFloat } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";

type Nested = ScalarLike | readonly Nested[];

export type Literal = Tensor | Nested;

export function requireDType(dtype: DType): DType {
  if (isDType(dtype)) return dtype;
  throw new InputError(`${quote(String(dtype))} is not an element type, such as "float32" or "int64"`);
}

export function requireFit(subject: string, wanted: Fact, given: Fact): void {
  if (Fact.conflicts(wanted, given)) {
    throw new InputError(`${subject} is ${Fact.format(wanted)}, but was given ${Fact.format(given)}`);
  }
}

const isScalar = (item: unknown): item is ScalarLike => ["number", "bigint", "boolean", "string"].includes(typeof item);

/** A tensor that shares nothing with the literal. */
export function tensorOf(literal: Literal, dtype?: DType): Tensor {
  if (literal instanceof Tensor) return literal.cast(dtype ?? literal.dtype).copy();
  const shape: number[] = [];
  let items: readonly unknown[] = [literal];
  while (Array.isArray(items[0])) {
    const { length } = items[0];
    if (!items.every((item) => Array.isArray(item) && item.length === length)) {
      throw new InputError(`the lists at depth ${shape.length} differ in length, so they make no tensor`);
    }
    shape.push(length);
    items = items.flat();
  }
  if (!items.every(isScalar)) throw new InputError("expected a Tensor, a number, or nested lists of numbers");
  const type = requireDType(dtype ?? Tensor.from(items.slice(0, 1)).dtype);
  const refuse = (item: ScalarLike): never => {
    throw new InputError(`${type} cannot hold ${typeof item === "string" ? quote(item) : item}`);
  };
  for (const item of items) if ((typeof item === "string") !== (type === "string")) refuse(item);
  const tensor = Tensor.from(items, shape, type);
  if (type !== "string" && !isFloat(type)) {
    for (const [index, item] of items.entries()) if (Number(tensor.storage[index]) !== Number(item)) refuse(item);
  }
  return tensor;
}
