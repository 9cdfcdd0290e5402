import { allocate, type DType, isNarrow, type Storage } from "../../../tensor/dtype.ts";
import { forEachIndex, offsetOf, type Shape, sizeOf, stridesOf } from "../../../tensor/shape.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import { ALIGNMENT, type Device } from "../contract.ts";
import { FreeList } from "./free-list.ts";

export interface MemoryBlock {
  readonly address: number;
  readonly bytes: number;
}

function bytesOf(storage: Storage): Uint8Array {
  if (Array.isArray(storage)) throw new TypeError("strings live outside the device");
  return new Uint8Array(storage.buffer, storage.byteOffset, storage.byteLength);
}

/** A device's memory. It allocates blocks, and copies tensors in and out. */
export class Heap {
  private readonly free: FreeList;

  constructor(readonly device: Device) {
    this.free = new FreeList(device.origin);
  }

  allocate(bytes: number): MemoryBlock {
    const block = { address: this.free.take(bytes), bytes };
    try {
      this.device.reserve(block.address + bytes + 2 * ALIGNMENT);
    } catch (error) {
      this.release(block);
      throw error;
    }
    return block;
  }

  /** Makes room at once for blocks that are about to be allocated one by one. */
  expect(bytes: number): void {
    this.release(this.allocate(bytes));
  }

  release({ address, bytes }: MemoryBlock): void {
    this.free.give(address, bytes);
  }

  /**
   * A block of at least `bytes`: the given one if it is large enough. A new one has spare room, and does not keep the
   * contents.
   */
  grow(block: MemoryBlock | undefined, bytes: number): MemoryBlock {
    if (block && block.bytes >= bytes) return block;
    const grown = this.allocate(block ? ALIGNMENT * Math.ceil((1.25 * bytes) / ALIGNMENT) : bytes);
    if (block) this.release(block);
    return grown;
  }

  /** Writes a tensor with these strides, one unbroken run of elements at a time. */
  write(address: number, { data, shape }: Tensor, strides: Shape = stridesOf(shape)): void {
    const bytes = bytesOf(data);
    if (bytes.length === 0) return;
    const width = bytes.length / data.length;
    let axis = shape.length;
    let run = 1;
    while (axis > 0 && (shape[axis - 1] === 1 || strides[axis - 1] === run)) run *= shape[--axis];
    if (axis === 0) this.device.write(address, bytes);
    else this.writeRuns(address, bytes, width, shape.slice(0, axis), strides);
  }

  private writeRuns(address: number, bytes: Uint8Array, width: number, runs: Shape, strides: Shape): void {
    const length = bytes.length / sizeOf(runs);
    forEachIndex(runs, (index, run) => {
      this.device.write(address + width * offsetOf(index, strides), bytes.subarray(run * length, (run + 1) * length));
    });
  }

  /** A copy of the row-major tensor at an address. Narrow floats are computed as float32, and rounded here. */
  read(address: number, dtype: DType, shape: Shape): Tensor {
    const storage = allocate(dtype, sizeOf(shape));
    this.device.read(address, bytesOf(storage));
    return isNarrow(dtype) ? Tensor.from(storage, shape, dtype) : new Tensor(dtype, shape, storage);
  }
}
