import { UnsupportedError } from "../../../errors.ts";
import { OutOfMemoryError } from "../../../plan/out-of-memory.ts";
import { allocate, type DType, isNarrow, type Storage } from "../../../tensor/dtype.ts";
import { isHalf, toHalves } from "../../../tensor/halves.ts";
import { fixedBytes, LazyTensor } from "../../../tensor/lazy.ts";
import { forEachIndex, offsetOf, type Shape, sizeOf, stridesOf } from "../../../tensor/shape.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import { ALIGNMENT, type Device, widthOf } from "../contract.ts";
import { FreeList } from "./free-list.ts";
import { readSmall, SMALL_BYTES, stagedBytes } from "./small-arrays.ts";

export interface MemoryBlock {
  readonly address: number;
  readonly bytes: number;
}

/** With `dtype`, the result is only for reading, and only until the next transfer. */
function bytesOf(storage: Storage, dtype?: DType): Uint8Array {
  if (Array.isArray(storage)) throw new TypeError("strings live outside the device");
  if (dtype && storage.byteLength <= SMALL_BYTES) return stagedBytes(dtype, storage);
  return new Uint8Array(storage.buffer, storage.byteOffset, storage.byteLength);
}

/** A tensor's elements as the type `stored`. The result is only for reading, and only until the next tensor's transfer. */
export function storedBytes(tensor: Tensor, stored: DType): Uint8Array {
  const unread = stored === tensor.dtype ? LazyTensor.sourceOf(tensor)?.bytes() : undefined;
  if (unread) return unread;
  const { data, dtype } = tensor;
  return isHalf(stored) ? new Uint8Array(toHalves(data as Float32Array, stored).buffer) : bytesOf(data, dtype);
}

/** A device's memory. It allocates blocks, and copies tensors in and out. */
export class Heap {
  /** How many times the work blocks have been freed. Their owners compare it, to learn that theirs are gone. */
  generation = 0;
  private free: FreeList;
  /** The blocks that come from `grow`. They are kept between runs only to save time. */
  private readonly workBlocks = new Set<MemoryBlock>();

  /** `makeRoom` is what an `OutOfMemoryError` offers. */
  constructor(
    readonly device: Device,
    private readonly makeRoom: () => boolean,
  ) {
    this.free = new FreeList(device.origin);
  }

  allocate(bytes: number): MemoryBlock {
    const block = { address: this.free.take(bytes), bytes };
    try {
      this.device.reserve(block.address + bytes + 2 * ALIGNMENT);
    } catch (error) {
      this.release(block);
      throw error instanceof UnsupportedError ? new OutOfMemoryError(error, this.makeRoom) : error;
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
   * A work block of at least `bytes`: the given one if it is large enough. A new one does not keep the contents, and may
   * lie where the old one did. If there is no room, the old one stays.
   */
  grow(block: MemoryBlock | undefined, bytes: number): MemoryBlock {
    const old = block && this.workBlocks.has(block) ? block : undefined;
    if (old && old.bytes >= bytes) return old;
    const before = this.free.copy();
    try {
      if (old) this.release(old);
      const grown = old ? this.allocateWithSpareRoom(bytes) : this.allocate(bytes);
      if (old) this.workBlocks.delete(old);
      this.workBlocks.add(grown);
      return grown;
    } catch (error) {
      this.free = before;
      throw error;
    }
  }

  freeWorkBlocks(): void {
    for (const block of this.workBlocks) this.release(block);
    this.workBlocks.clear();
    this.generation++;
  }

  private allocateWithSpareRoom(bytes: number): MemoryBlock {
    try {
      return this.allocate(ALIGNMENT * Math.ceil((1.25 * bytes) / ALIGNMENT));
    } catch (error) {
      if (!(error instanceof OutOfMemoryError)) throw error;
      return this.allocate(bytes);
    }
  }

  /** Writes a tensor as the type `stored` and with these strides, one unbroken run of elements at a time. */
  write(address: number, tensor: Tensor, stored: DType, strides: Shape = stridesOf(tensor.shape)): void {
    this.writeBytes(address, storedBytes(tensor, stored), tensor.shape, strides);
  }

  /** Writes the bytes of a row-major tensor of this shape. */
  writeBytes(address: number, bytes: Uint8Array, shape: Shape, strides: Shape): void {
    if (bytes.length === 0) return;
    const width = bytes.length / sizeOf(shape);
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

  /** A copy of the row-major tensor at an address. Small floats that are stored as float32 are rounded here. */
  read(address: number, dtype: DType, shape: Shape, stored = dtype): Tensor {
    if (isHalf(stored)) {
      const bytes = bytesOf(allocate("uint16", sizeOf(shape)));
      this.device.read(address, bytes);
      const tensor = new LazyTensor(stored, shape, fixedBytes(bytes));
      return dtype === stored ? tensor : tensor.cast(dtype);
    }
    const count = sizeOf(shape);
    const isSmall = count * widthOf(stored) <= SMALL_BYTES;
    const storage = isSmall ? readSmall(this.device, address, dtype, count) : allocate(dtype, count);
    if (!isSmall) this.device.readIntoZeros(address, bytesOf(storage));
    return isNarrow(dtype) ? Tensor.from(storage, shape, dtype) : new Tensor(dtype, shape, storage);
  }
}
