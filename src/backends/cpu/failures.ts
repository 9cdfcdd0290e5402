/**
 * Explains why a kernel failed. A kernel reports no details, so its operands are read back and searched for the bad
 * value.
 */
import type { Dim } from "../../dims/index.ts";
import type { PlanBuffer, View } from "../../plan/buffers.ts";
import { type DataCheck, refusalOf } from "../../plan/data-checks.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { storedTypeOf, widthOf } from "./contract.ts";
import type { LaunchCall } from "./executable.ts";
import type { Heap } from "./memory/heap.ts";

/** The memory of a run, at its sizes. */
export interface RunMemory {
  readonly heap: Heap;
  sizeOf(dim: Dim): number;
  addressOf(buffer: PlanBuffer): number;
}

/** The elements of a view, without the repeats of its broadcast axes. */
function contentsOf(view: View, { heap, sizeOf, addressOf }: RunMemory): Tensor {
  const { buffer, shape, strides, offset } = view;
  const dtype = storedTypeOf(view);
  const { storage } = heap.read(addressOf(buffer), dtype, [sizeOf(buffer.bytes) / widthOf(dtype)]);
  const steps = strides.map(sizeOf);
  const extents = shape.map(sizeOf).map((extent, axis) => (steps[axis] === 0 ? Math.min(extent, 1) : extent));
  return new Tensor(dtype, extents, storage, steps, sizeOf(offset));
}

/** For each kind of check, whether it allows a value. */
const ALLOWS: Record<DataCheck["kind"], (value: number, size: number) => boolean> = {
  index: (value, size) => value >= -size && value < size,
  length: (value, size) => value >= 0 && value <= size,
  atMost: (value, size) => value >= 0 && value <= size,
  below: (value, size) => value >= 0 && value < size,
  nonZero: (value) => value !== 0,
  finite: Number.isFinite,
};

/** The error for a launch that has just failed. */
export function failureOf({ checks = [], nodes: [node] }: LaunchCall, memory: RunMemory): Error {
  for (const check of checks) {
    const size = memory.sizeOf(check.size);
    for (const value of contentsOf(check.values, memory).data as Iterable<number | bigint>) {
      if (!ALLOWS[check.kind](Number(value), size)) return refusalOf(node, check, value, size);
    }
  }
  return new Error(`the kernel of ${node.described} failed, though its operands pass its checks`);
}
