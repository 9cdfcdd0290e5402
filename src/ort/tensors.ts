/** Between onnxruntime's tensors and tgc's. Elements are shared wherever both hold them the same way. */
import { Tensor as OrtTensor } from "onnxruntime-common";
import { InputError, quote, UnsupportedError } from "../errors.ts";
import { tensorFromBytes, tensorToBytes } from "../tensor/bytes.ts";
import { byteLengthOf, type Elements, isDType, isNarrow } from "../tensor/dtype.ts";
import { fixedBytes, INSPECT, LazyTensor } from "../tensor/lazy.ts";
import { sameShape, sizeOf } from "../tensor/shape.ts";
import { Tensor } from "../tensor/tensor.ts";
import { describeValue, type Value } from "../tensor/value.ts";

/** A result's method that gives tgc's tensor, for as long as the caller has not touched the data. */
const UNREAD = Symbol("unread");

type Feed = OrtTensor & { [UNREAD]?(): Tensor | undefined };

/**
 * A feed is known by its fields, as it may come from another copy of onnxruntime-common. onnxruntime does not check the
 * shape of a scalar input, and programs rely on that: `new Tensor("int64", [16000n])` has one axis.
 */
export function fromOrt(name: string, feed: Feed, isScalar: boolean): Tensor {
  if (!isDType(feed?.type) || !Array.isArray(feed.dims)) {
    throw new InputError(`the feed ${quote(name)} is not a Tensor: make one with new Tensor(type, data, dims)`);
  }
  const { type } = feed;
  const dims = isScalar && feed.dims.every((size) => size === 1) ? [] : feed.dims;
  const unread = feed[UNREAD]?.();
  if (unread?.dtype === type && sameShape(unread.shape, dims)) return unread;
  const { data } = feed;
  if (Array.isArray(data) || !isNarrow(type)) return Tensor.from(data, dims, type);
  const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  // Decoding says what is wrong with data of another length.
  if (bytes.length !== byteLengthOf(type, sizeOf(dims))) return tensorFromBytes(type, dims, bytes);
  return new LazyTensor(type, [...dims], { bytes: () => bytes, isFixed: false });
}

/** float16 is given as its bits, and 4-bit integers two to a byte. */
function dataOf(tensor: Tensor): OrtTensor.DataType {
  if (!isNarrow(tensor.dtype)) return tensor.data as OrtTensor.DataType;
  const bytes = LazyTensor.sourceOf(tensor)?.bytes() ?? tensorToBytes(tensor);
  return tensor.dtype === "float16" ? new Uint16Array(bytes.buffer, bytes.byteOffset, tensor.size) : bytes;
}

const ortTensorOf = (tensor: Tensor) =>
  new OrtTensor(tensor.dtype as OrtTensor.Type, dataOf(tensor), [...tensor.shape]);

/**
 * A tensor that fetches its data when that is first read. If it is fed before then, the session knows its contents.
 * onnxruntime-common keeps the data in `cpuData`, which stays a property of the tensor so that `structuredClone` finds it.
 */
function lazyOrtTensorOf(tensor: Tensor): OrtTensor {
  const result = Object.assign(new OrtTensor(tensor.dtype as OrtTensor.Type, dataOf(Tensor.zeros([0], tensor.dtype))), {
    dims: [...tensor.shape],
    size: tensor.size,
  });
  let unread: Tensor | undefined = tensor;
  let data: OrtTensor.DataType | undefined;
  const set = (value: typeof data) => {
    if (unread) LazyTensor.discard(unread);
    unread = undefined;
    data = value;
  };
  const get = () => {
    if (unread) set(ortTensorOf(unread).data);
    return data;
  };
  return Object.defineProperties(result, {
    cpuData: { get, set },
    [UNREAD]: { value: () => unread },
    [INSPECT]: { value: () => Object.assign(Object.create(OrtTensor.prototype), result) },
  });
}

const ORT_TYPES = /^(float(16|32|64)|u?int(4|8|16|32|64)|bool|string)$/;

/** An encoder-decoder gives the keys and values of its encoder once, and is then fed them for every token. */
const mayBeAttentionCache = ({ dtype, rank, size }: Tensor) => rank === 4 && dtype === "float32" && size >= 2 ** 10;

export function toOrt(name: string, value: Value): OrtTensor {
  if (!(value instanceof Tensor) && value.kind === "optional" && value.value) return toOrt(name, value.value);
  if (!(value instanceof Tensor) || !ORT_TYPES.test(value.dtype)) {
    throw new UnsupportedError(
      `the output ${quote(name)} is ${describeValue(value)}, which onnxruntime's Tensor cannot hold: fetch only the other outputs, or use compile from "tgc"`,
    );
  }
  if (LazyTensor.sourceOf(value)) return lazyOrtTensorOf(value);
  if (!mayBeAttentionCache(value)) return ortTensorOf(value);
  return lazyOrtTensorOf(new LazyTensor(value.dtype, value.shape, fixedBytes(tensorToBytes(value))));
}

/** Copies a result into the tensor that the caller set aside for it. */
export function writeInto(name: string, target: OrtTensor, result: OrtTensor): OrtTensor {
  const [given, needed] = [target, result].map(({ type, dims }) => `${type}[${dims.join(", ")}]`);
  if (given !== needed) throw new InputError(`the output ${quote(name)} is ${needed}, but its fetch is ${given}`);
  const [to, from]: Elements[] = [target.data, result.data];
  for (let i = 0; i < from.length; i++) to[i] = from[i];
  return target;
}
