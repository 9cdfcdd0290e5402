/** What a generator may assume of an adapter, and how elements lie in its buffers. */
import * as D from "../../dims/index.ts";
import type { BufferRole, PlanBuffer, View } from "../../plan/buffers.ts";
import { DTYPES, type DType, isFloat, isInteger } from "../../tensor/dtype.ts";
import { isHalf } from "../../tensor/halves.ts";

/** Kernels keep to the workgroups that every adapter allows: 256 invocations, and 16 KiB of workgroup memory. */
export interface Target {
  /** The storage buffers that one kernel may bind. */
  readonly maxBindings: number;
  /** The bytes of one of them. */
  readonly maxBindingBytes: number;
  /** The workgroups along one axis of a dispatch. */
  readonly maxWorkgroups: number;
  /** The feature `shader-f16`. */
  readonly hasHalves: boolean;
  /** The feature `subgroups`. */
  readonly hasSubgroups: boolean;
  /** The language feature `packed_4x8_integer_dot_product`. */
  readonly hasByteDot: boolean;
}

/**
 * The type in which a buffer holds elements. WGSL writes whole words, so a temporary gives each element at least one.
 * Weights, caches and the caller's tensors keep bytes and 16-bit floats as they are.
 */
export function storageOf(dtype: DType, role: BufferRole): DType {
  const { kind, bits } = DTYPES[dtype];
  if (bits >= 32) return dtype;
  if (kind === "float") return role !== "temporary" && isHalf(dtype) ? dtype : "float32";
  if (role === "temporary") return kind === "int" ? "int32" : "uint32";
  if (bits >= 8) return dtype;
  return kind === "int" ? "int8" : "uint8";
}

/** The type in which a view's elements lie in memory. A view of int32 may read a buffer of bytes four at a time. */
export const storedTypeOf = ({ dtype, buffer: { storage } }: View): DType =>
  isInteger(dtype) && !isFloat(storage) && DTYPES[dtype].bits > DTYPES[storage].bits ? dtype : storage;

/** Bytes that each of a view's elements takes. */
export const widthOf = (view: View): number => DTYPES[storedTypeOf(view)].bits / 8;

/** Whether a view is the whole of its buffer, in row-major order. */
export const fillsBuffer = (view: View): boolean =>
  view.offset === 0 && D.isDense(view) && D.equals(D.mul(widthOf(view), ...view.shape), view.buffer.bytes);

/** Buffers are padded to this, so that a kernel can read the last vector of four words whole. */
export const VECTOR_BYTES = 16;

/** A buffer that is too large for one binding is cut into pages of this size, which is a power of two. */
export const pageBytesOf = ({ maxBindingBytes }: Target): number => 2 ** Math.floor(Math.log2(maxBindingBytes));

/** A kernel's code names each page. So a buffer whose size only a run tells has one, and must fit in it. */
export function pagesOf({ bytes }: PlanBuffer, target: Target): number {
  return typeof bytes === "number" && bytes > target.maxBindingBytes ? Math.ceil(bytes / pageBytesOf(target)) : 1;
}
