/** `structuredClone` and `postMessage` keep a tensor's fields and drop its class. This gives the class back. */
import { DTYPES, isDType } from "./dtype.ts";
import { inThisRealm } from "./realm.ts";
import { sizeOf } from "./shape.ts";
import { Tensor } from "./tensor.ts";

type Fields = Pick<Tensor, "dtype" | "shape" | "storage" | "strides" | "offset">;

const areIntegers = (list: unknown) => Array.isArray(list) && list.every(Number.isSafeInteger);

function isLayout({ shape, strides, offset }: Fields): boolean {
  if (![shape, strides, [offset]].every(areIntegers)) return false;
  return shape.length === strides.length && shape.every((extent) => extent >= 0);
}

function isInStorage({ shape, strides, offset, storage }: Fields): boolean {
  let first = offset;
  let last = offset;
  for (const [axis, extent] of shape.entries()) {
    const reach = (extent - 1) * strides[axis];
    if (reach < 0) first += reach;
    else last += reach;
  }
  return first >= 0 && last < storage.length;
}

/** Undefined unless the fields are those of a whole tensor. They are not if its buffer has been transferred, say. */
export function tensorOfClone(clone: unknown): Tensor | undefined {
  const fields = Object(clone) as Fields;
  const { dtype, shape, strides, offset } = fields;
  if (!isDType(dtype) || !isLayout(fields)) return undefined;
  const storage = inThisRealm(fields.storage);
  const Native = DTYPES[dtype].storage;
  if (!(Native ? storage instanceof Native : dtype === "string" && Array.isArray(storage))) return undefined;
  if (sizeOf(shape) === 0) return Tensor.zeros([...shape], dtype);
  if (!isInStorage(fields)) return undefined;
  // `from` also puts right any element that the type cannot hold.
  return Tensor.from(new Tensor(dtype, shape, storage, strides, offset).data, shape, dtype);
}
