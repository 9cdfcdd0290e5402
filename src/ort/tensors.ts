/** Between onnxruntime's tensors and tgc's. Elements are shared wherever both hold them the same way. */
import type { Tensor as OrtTensor } from "onnxruntime-common";
import { InputError, quote, UnsupportedError } from "../errors.ts";
import { tensorFromBytes, tensorToBytes } from "../tensor/bytes.ts";
import { byteLengthOf, type DType, type Elements, isDType, isNarrow } from "../tensor/dtype.ts";
import { fixedBytes, LazyTensor } from "../tensor/lazy.ts";
import { type Shape, sameShape, sizeOf } from "../tensor/shape.ts";
import { Tensor } from "../tensor/tensor.ts";
import { describeValue, type Value } from "../tensor/value.ts";
import { lazyOrtTensorOf, ortTensorOf, unreadTensorOf } from "./results.ts";

/** `data` is a getter of the class, so a tensor that went through `structuredClone` has only the field behind it. */
function dataOf(role: "feed" | "fetch", name: string, tensor: OrtTensor): OrtTensor.DataType {
  const data = tensor.data ?? (tensor as { cpuData?: OrtTensor.DataType }).cpuData;
  if (data?.length !== undefined) return data;
  throw new InputError(`the ${role} ${quote(name)} has no data: make a tensor with new Tensor(type, data, dims)`);
}

/** onnxruntime does not check the shape of a scalar input, and programs rely on that: `new Tensor("int64", [16000n])` has one axis. */
export const shapeOfFeed = ({ dims }: OrtTensor, isScalar: boolean): Shape =>
  isScalar && dims.every((size) => size === 1) ? [] : dims;

/** A feed is known by its fields, as it may come from another copy of onnxruntime-common. */
export function fromOrt(name: string, feed: OrtTensor, isScalar: boolean): Tensor {
  if (!isDType(feed?.type) || !Array.isArray(feed.dims)) {
    throw new InputError(`the feed ${quote(name)} is not a Tensor: make one with new Tensor(type, data, dims)`);
  }
  const { type } = feed;
  const dims = shapeOfFeed(feed, isScalar);
  const unread = unreadTensorOf(feed);
  if (unread?.dtype === type && sameShape(unread.shape, dims)) return unread;
  const data = dataOf("feed", name, feed);
  if (data.length === 0 && sizeOf(dims) > 0)
    throw new InputError(`the data of the feed ${quote(name)} is empty: its buffer may have been transferred`);
  if (Array.isArray(data) || !isNarrow(type)) return Tensor.from(data, dims, type);
  const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  // Decoding says what is wrong with data of another length.
  if (bytes.length !== byteLengthOf(type, sizeOf(dims))) return tensorFromBytes(type, dims, bytes);
  return new LazyTensor(type, [...dims], { bytes: () => bytes, isFixed: false });
}

const ORT_TYPES = /^(float(16|32|64)|u?int(4|8|16|32|64)|bool|string)$/;

/**
 * A lazy result that is fed again and again stays on the device, as an encoder's keys do while its decoder generates.
 * It may be fed to any session, so every result is lazy, unless it is so small that a copy costs no more.
 */
const MIN_LAZY_SIZE = 2 ** 10;

/** Whether a tensor and its bytes share their memory, so that going from one to the other costs nothing. */
const hasPlainBytes = (dtype: DType) => !isNarrow(dtype) && dtype !== "bool" && dtype !== "string";

/** Refuses an output that is no tensor, or whose type onnxruntime lacks. */
export function requireOrtType(name: string, value: Value): asserts value is Tensor {
  if (value instanceof Tensor && ORT_TYPES.test(value.dtype)) return;
  throw new UnsupportedError(
    `the output ${quote(name)} is ${describeValue(value)}, which onnxruntime's Tensor cannot hold: fetch only the other outputs, or use compile from "tgc"`,
  );
}

export function toOrt(name: string, value: Value): OrtTensor {
  if (!(value instanceof Tensor) && value.kind === "optional" && value.value) return toOrt(name, value.value);
  requireOrtType(name, value);
  if (LazyTensor.sourceOf(value)) return lazyOrtTensorOf(value);
  if (value.size < MIN_LAZY_SIZE || !hasPlainBytes(value.dtype)) return ortTensorOf(value);
  return lazyOrtTensorOf(new LazyTensor(value.dtype, value.shape, fixedBytes(tensorToBytes(value))));
}

/** Refuses a fetch that is not of the output's type and shape. */
export function requireFit(name: string, target: OrtTensor, type: string, dims: Shape): void {
  const [given, needed] = [target, { type, dims }].map((tensor) => `${tensor.type}[${tensor.dims.join(", ")}]`);
  if (given !== needed) throw new InputError(`the output ${quote(name)} is ${needed}, but its fetch is ${given}`);
}

/** Copies a result into a tensor on the host. */
export function writeInto(name: string, target: OrtTensor, result: OrtTensor): OrtTensor {
  requireFit(name, target, result.type, result.dims);
  const [to, from]: Elements[] = [dataOf("fetch", name, target), result.data];
  for (let i = 0; i < from.length; i++) to[i] = from[i];
  return target;
}
