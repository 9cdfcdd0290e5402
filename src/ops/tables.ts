/** Attributes that hold a trained model or a vocabulary, and so are too large to read on every run. */
import type { Op } from "../graph/op.ts";
import type { Scalar } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { OpContext } from "./context.ts";

/** Remembers the result for each op, so `parse` may read attributes only. */
export function oncePerOp<T extends object>(parse: (op: OpContext) => T): (op: OpContext) => T {
  const parsed = new WeakMap<Op, T>();
  return (op) => {
    const result = parsed.get(op.applied.op) ?? parse(op);
    parsed.set(op.applied.op, result);
    return result;
  };
}

const LIST_TYPES = { ints: "int64", floats: "float32", strings: "string" } as const;

/** The vector in whichever of these attributes has one. They are one list, spelled for different types. */
export function optionalList(op: OpContext, ...names: string[]): Tensor | undefined {
  const lists = names.flatMap((name) => {
    const attribute = op.applied.op.attributes.get(name);
    switch (attribute?.kind) {
      case "tensor":
        return Tensor.from(attribute.value.weight.tensor().data, undefined, attribute.value.weight.dtype);
      case "ints":
      case "floats":
      case "strings":
        return Tensor.from(attribute.value, undefined, LIST_TYPES[attribute.kind]);
      default:
        return [];
    }
  });
  const filled = lists.filter(({ size }) => size > 0);
  if (filled.length > 1) op.fail(`only one of ${names.join(", ")} may be set`);
  return filled[0] ?? lists[0];
}

export const requiredList = (op: OpContext, ...names: string[]): Tensor =>
  optionalList(op, ...names) ?? op.fail(`it needs the attribute ${names.join(" or ")}`);

/** A list that must have `count` numbers. With `fallback`, it may also be absent or empty. */
export function numbersOf(op: OpContext, name: string, count: number, fallback?: number): Float64Array {
  const numbers = Float64Array.from(optionalList(op, name, `${name}_as_tensor`)?.numbers() ?? []);
  if (numbers.length === 0 && fallback !== undefined) return new Float64Array(count).fill(fallback);
  return numbers.length === count ? numbers : op.fail(`${name} has ${numbers.length} values, but needs ${count}`);
}

/** Where each key is in a list. A repeated key has its last place. */
export const positionsOf = (keys: Tensor): Map<Scalar, number> =>
  new Map(Array.from<Scalar, [Scalar, number]>(keys.data, (key, position) => [key, position]));

/** Input 0 is looked up among `keys`, so either both are text or neither is. */
export function checkKeys(op: OpContext, keys: Tensor): void {
  const dtype = op.dtype(0);
  if ((dtype === "string") !== (keys.dtype === "string"))
    op.fail(`its input is ${dtype}, but its keys are ${keys.dtype}`);
}
