/** Between tensors and the bytes of buffers, which may hold elements in a wider type. */
import { tensorFromBytes, tensorToBytes } from "../../../tensor/bytes.ts";
import { DTYPES, type DType, type NumberStorage, storageClass } from "../../../tensor/dtype.ts";
import { isHalf } from "../../../tensor/halves.ts";
import { fixedBytes, LazyTensor } from "../../../tensor/lazy.ts";
import type { Shape } from "../../../tensor/shape.ts";
import { Tensor } from "../../../tensor/tensor.ts";

/** The result may share memory with the tensor. */
export function bytesAs(tensor: Tensor, stored: DType): Uint8Array {
  if (stored === tensor.dtype) return LazyTensor.sourceOf(tensor)?.bytes() ?? tensorToBytes(tensor);
  const { data, dtype, shape } = tensor;
  if (DTYPES[stored].storage === DTYPES[dtype].storage) return tensorToBytes(new Tensor(stored, shape, data));
  const widened = new (storageClass(stored))(tensor.size) as NumberStorage;
  widened.set(data as NumberStorage);
  return new Uint8Array(widened.buffer);
}

/** It takes the bytes over. Small floats that are stored as float32 are rounded here. */
export function tensorOf(bytes: Uint8Array, stored: DType, dtype: DType, shape: Shape): Tensor {
  const tensor = isHalf(stored)
    ? new LazyTensor(stored, shape, fixedBytes(bytes))
    : tensorFromBytes(stored, shape, bytes);
  return tensor.cast(dtype);
}
