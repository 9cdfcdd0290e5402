/** Between onnxruntime's tensors and tgc's. Elements are shared wherever both hold them the same way. */
import { Tensor as OrtTensor } from "onnxruntime-common";
import { InputError, quote, UnsupportedError } from "../errors.ts";
import { tensorFromBytes, tensorToBytes } from "../tensor/bytes.ts";
import { type Elements, isDType, isNarrow } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import { describeValue, type Value } from "../tensor/value.ts";

/**
 * A feed is known by its fields, as it may come from another copy of onnxruntime-common. onnxruntime does not check the
 * shape of a scalar input, and programs rely on that: `new Tensor("int64", [16000n])` has one axis.
 */
export function fromOrt(name: string, feed: OrtTensor, isScalar: boolean): Tensor {
  if (!isDType(feed?.type) || !Array.isArray(feed.dims)) {
    throw new InputError(`the feed ${quote(name)} is not a Tensor: make one with new Tensor(type, data, dims)`);
  }
  const { type, data } = feed;
  const dims = isScalar && feed.dims.every((size) => size === 1) ? [] : feed.dims;
  if (Array.isArray(data) || !isNarrow(type)) return Tensor.from(data, dims, type);
  return tensorFromBytes(type, dims, new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
}

/** float16 is given as its bits, and 4-bit integers two to a byte. */
function dataOf(tensor: Tensor) {
  if (!isNarrow(tensor.dtype)) return tensor.data;
  const bytes = tensorToBytes(tensor);
  return tensor.dtype === "float16" ? new Uint16Array(bytes.buffer, bytes.byteOffset, tensor.size) : bytes;
}

const ORT_TYPES = /^(float(16|32|64)|u?int(4|8|16|32|64)|bool|string)$/;

export function toOrt(name: string, value: Value): OrtTensor {
  if (!(value instanceof Tensor) && value.kind === "optional" && value.value) return toOrt(name, value.value);
  if (!(value instanceof Tensor) || !ORT_TYPES.test(value.dtype)) {
    throw new UnsupportedError(
      `the output ${quote(name)} is ${describeValue(value)}, which onnxruntime's Tensor cannot hold: fetch only the other outputs, or use compile from "tgc"`,
    );
  }
  return new OrtTensor(value.dtype as OrtTensor.Type, dataOf(value) as OrtTensor.DataType, [...value.shape]);
}

/** Copies a result into the tensor that the caller set aside for it. */
export function writeInto(name: string, target: OrtTensor, result: OrtTensor): OrtTensor {
  const [given, needed] = [target, result].map(({ type, dims }) => `${type}[${dims.join(", ")}]`);
  if (given !== needed) throw new InputError(`the output ${quote(name)} is ${needed}, but its fetch is ${given}`);
  const [to, from]: Elements[] = [target.data, result.data];
  for (let i = 0; i < from.length; i++) to[i] = from[i];
  return target;
}
