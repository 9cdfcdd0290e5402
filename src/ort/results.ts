/**
 * Makes onnxruntime's tensors from tgc's. A lazy one fetches its data when that is first read. If it is fed before then,
 * the session knows that its contents are unchanged.
 */
import { Tensor as OrtTensor } from "onnxruntime-common";
import { tensorToBytes } from "../tensor/bytes.ts";
import { isNarrow } from "../tensor/dtype.ts";
import { INSPECT, LazyTensor } from "../tensor/lazy.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** float16 is given as its bits, and 4-bit integers two to a byte. */
export function ortDataOf(tensor: Tensor): OrtTensor.DataType {
  if (!isNarrow(tensor.dtype)) return tensor.data as OrtTensor.DataType;
  const bytes = LazyTensor.sourceOf(tensor)?.bytes() ?? tensorToBytes(tensor);
  return tensor.dtype === "float16" ? new Uint16Array(bytes.buffer, bytes.byteOffset, tensor.size) : bytes;
}

export const ortTensorOf = (tensor: Tensor): OrtTensor =>
  new OrtTensor(tensor.dtype as OrtTensor.Type, ortDataOf(tensor), [...tensor.shape]);

/** What a lazy result holds: tgc's tensor until the caller touches the data, and the data from then on. */
interface Contents {
  unread?: Tensor;
  data?: OrtTensor.DataType;
}

const CONTENTS = Symbol("contents");

type LazyResult = OrtTensor & { readonly [CONTENTS]: Contents };

function replace(contents: Contents, data: Contents["data"]): void {
  if (contents.unread) LazyTensor.discard(contents.unread);
  contents.unread = undefined;
  contents.data = data;
}

/** onnxruntime-common's field for the data. It stays a property of each tensor, so that `structuredClone` finds it. */
const CPU_DATA: PropertyDescriptor & ThisType<LazyResult> = {
  enumerable: true,
  get() {
    const contents = this[CONTENTS];
    if (contents.unread) replace(contents, ortTensorOf(contents.unread).data);
    return contents.data;
  },
  set(data) {
    replace(this[CONTENTS], data);
  },
};

const PLAIN_COPY: PropertyDescriptor = {
  value(this: LazyResult) {
    return Object.assign(Object.create(OrtTensor.prototype), this);
  },
};

/** Sets the fields that the class's constructor would, which insists on data. */
export function lazyOrtTensorOf(tensor: Tensor): OrtTensor {
  const result = Object.create(OrtTensor.prototype);
  Object.defineProperty(result, "cpuData", CPU_DATA);
  result.dataLocation = "cpu";
  result.type = tensor.dtype;
  result.dims = [...tensor.shape];
  result.size = tensor.size;
  // Frameworks that wrap their state in proxies leave a sealed object alone, as this property requires.
  Object.defineProperty(result, CONTENTS, { value: Object.seal({ unread: tensor, data: undefined }) });
  return Object.defineProperty(result, INSPECT, PLAIN_COPY);
}

/** tgc's tensor behind a lazy result whose data the caller has not touched. */
export const unreadTensorOf = (feed: OrtTensor & Partial<LazyResult>): Tensor | undefined => feed[CONTENTS]?.unread;
