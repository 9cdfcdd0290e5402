/**
 * The memory of one cache (see `plan/caches.ts`). A run only appends, so every tensor that a cache has given out stays
 * right: it is the cache's first entries. To continue a shorter tensor, the cache is cut back, and the longer tensors
 * keep a copy of the entries that go.
 */
import { host } from "#host";
import { present } from "../../../errors.ts";
import { tensorFromBytes, tensorToBytes } from "../../../tensor/bytes.ts";
import { DTYPES, type DType } from "../../../tensor/dtype.ts";
import { type ElementSource, LazyTensor } from "../../../tensor/lazy.ts";
import { type Shape, sameShape, sizeOf } from "../../../tensor/shape.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import type { Heap, MemoryBlock } from "./heap.ts";

/** A cache's buffer at one set of sizes. It is row-major, but for the spare room along the axis. */
export interface CacheLayout {
  /** The type of its tensors, and the type in which it holds their elements. */
  readonly dtype: DType;
  readonly stored: DType;
  readonly axis: number;
  readonly strides: Shape;
  readonly bytes: number;
}

/** What the tensors that were given out between two cuts have in common. */
interface Branch {
  /** The number of entries in the longest. */
  length: number;
  /** The entries from `start` on, in row-major order, once they have left the device. */
  tail?: { readonly start: number; readonly bytes: Uint8Array };
}

/** How many bytes of the device are compared at a time. They stay in the CPU's cache. */
const COMPARED_BYTES = 2 ** 16;

export class Cache {
  /** How many of its tensors may yet be read. */
  readers = 0;
  /** It is dropped on leaving the device, so that the cache's tensors keep nothing of the session alive. */
  private home?: Heap;
  private block: MemoryBlock;
  /** The shape of its tensors, but for the length of the axis. */
  private shape: Shape = [];
  private branch: Branch = { length: 0 };
  /** Earlier branches read this many entries from the device, so it cannot be cut back further. */
  private shared = 0;
  /** Those entries, once it has left the device. */
  private sharedBytes?: Uint8Array;

  constructor(
    heap: Heap,
    public layout: CacheLayout,
  ) {
    this.home = heap;
    this.block = heap.allocate(layout.bytes);
  }

  get isOnDevice(): boolean {
    return this.home !== undefined;
  }

  private get heap(): Heap {
    return present(this.home);
  }

  get address(): number {
    return this.block.address;
  }

  /** The tensor that a run has left in the buffer. */
  tensorOf(shape: Shape): Tensor {
    this.shape = shape;
    this.branch.length = shape[this.layout.axis];
    return new LazyTensor(this.layout.dtype, shape, new CachedElements(this, this.branch, shape[this.layout.axis]));
  }

  /** Makes its first entries its last, so that a run can append to them. Returns false if it cannot. */
  cutTo(length: number): boolean {
    if (!this.home || length < this.shared) return false;
    if (length === this.branch.length) return true;
    this.endBranch(length);
    this.shared = length;
    return true;
  }

  /** Whether its first entries are these bytes of a tensor of this shape. Only whole words are compared, so it may miss. */
  startsWith(bytes: Uint8Array, shape: Shape): boolean {
    const { axis } = this.layout;
    if (shape[axis] > this.branch.length || !sameShape(shape, this.shape.with(axis, shape[axis]))) return false;
    const { count, entryBytes, step } = this.runs();
    const runBytes = entryBytes * shape[axis];
    if (bytes.byteOffset % 4 !== 0 || runBytes % 4 !== 0) return false;
    const held = new Uint8Array(Math.min(runBytes, COMPARED_BYTES));
    for (let run = 0; run < count; run++) {
      for (let at = 0; at < runBytes; at += held.length) {
        const part = held.subarray(0, runBytes - at);
        this.heap.device.read(this.address + run * step + at, part);
        const start = run * runBytes + at;
        if (!host.sameWords(bytes.subarray(start, start + part.length), part)) return false;
      }
    }
    return true;
  }

  /** Moves its entries to a block of this layout, if that has another capacity. */
  fit(layout: CacheLayout): void {
    if (layout.bytes === this.layout.bytes && sameShape(layout.strides, this.layout.strides)) return;
    const { length } = this.branch;
    const bytes = this.entries(0, length);
    const block = this.heap.allocate(layout.bytes);
    this.heap.writeBytes(block.address, bytes, this.shape.with(layout.axis, length), layout.strides);
    this.heap.release(this.block);
    this.block = block;
    this.layout = layout;
  }

  /** Moves into JavaScript's memory what its tensors may still read. */
  leaveDevice(): void {
    this.sharedBytes = this.readers > 0 ? this.entries(0, this.shared) : undefined;
    this.endBranch(this.shared);
    this.heap.release(this.block);
    this.home = undefined;
  }

  /** A row-major copy of a branch's first entries. */
  read({ tail, length: longest }: Branch, length: number): Uint8Array {
    const { count, entryBytes } = this.runs();
    const start = Math.min(tail?.start ?? length, length);
    const bytes = new Uint8Array(count * length * entryBytes);
    /** Copies entries from a row-major array that has `held` of them in each run, to this place in the result. */
    const copy = (from: Uint8Array, held: number, to: number, entries: number) => {
      for (let run = 0; run < count && entries > 0; run++) {
        const first = run * held * entryBytes;
        bytes.set(from.subarray(first, first + entries * entryBytes), (run * length + to) * entryBytes);
      }
    };
    if (this.sharedBytes) copy(this.sharedBytes, this.shared, 0, start);
    else this.copyOut(0, start, bytes, length);
    if (tail) copy(tail.bytes, longest - tail.start, start, length - start);
    return bytes;
  }

  private endBranch(start: number): void {
    if (this.readers > 0) this.branch.tail = { start, bytes: this.entries(start, this.branch.length) };
    this.branch = { length: start };
  }

  /** The buffer holds a run of entries for each position along the axes before the growing one. */
  private runs() {
    const { stored, axis, strides } = this.layout;
    const width = DTYPES[stored].bits / 8;
    return {
      count: sizeOf(this.shape.slice(0, axis)),
      entryBytes: width * sizeOf(this.shape.slice(axis + 1)),
      step: axis === 0 ? 0 : width * strides[axis - 1],
    };
  }

  /** A row-major copy of some of the entries on the device. */
  entries(start: number, end: number): Uint8Array {
    const { count, entryBytes } = this.runs();
    const bytes = new Uint8Array(count * (end - start) * entryBytes);
    this.copyOut(start, end, bytes, end - start);
    return bytes;
  }

  /** `into` is new, and has room for `room` entries in each run. */
  private copyOut(start: number, end: number, into: Uint8Array, room: number): void {
    const { count, entryBytes, step } = this.runs();
    for (let run = 0; run < count && end > start; run++) {
      const first = run * room * entryBytes;
      const part = into.subarray(first, first + (end - start) * entryBytes);
      this.heap.device.readIntoZeros(this.address + run * step + start * entryBytes, part);
    }
  }
}

/** The first entries of one of a cache's branches. */
export class CachedElements implements ElementSource {
  readonly isFixed = true;

  constructor(
    readonly cache: Cache,
    private readonly branch: Branch,
    private readonly length: number,
  ) {
    cache.readers++;
  }

  /** Whether no cut has taken any of them from the cache. */
  get areInCache(): boolean {
    return this.length <= (this.branch.tail?.start ?? this.length);
  }

  /** Whether no run has continued them. */
  get areLatest(): boolean {
    return this.length === this.branch.length;
  }

  bytes(): Uint8Array {
    return this.inOwnType(this.cache.read(this.branch, this.length));
  }

  entriesAfter(earlier: ElementSource): { axis: number; bytes: Uint8Array } | undefined {
    const { cache, length } = this;
    if (!(earlier instanceof CachedElements && earlier.cache === cache && cache.isOnDevice)) return undefined;
    if (!(earlier.areInCache && this.areInCache && earlier.length <= length)) return undefined;
    // The entries of a type of under 8 bits may start in the middle of a byte.
    if (DTYPES[cache.layout.dtype].bits < 8) return undefined;
    return { axis: cache.layout.axis, bytes: this.inOwnType(cache.entries(earlier.length, length)) };
  }

  /** Converts elements from the type in which the cache holds them. */
  private inOwnType(bytes: Uint8Array): Uint8Array {
    const { dtype, stored } = this.cache.layout;
    if (dtype === stored) return bytes;
    const shape = [(8 * bytes.length) / DTYPES[stored].bits];
    return tensorToBytes(new Tensor(dtype, shape, tensorFromBytes(stored, shape, bytes).storage));
  }

  release(): void {
    this.cache.readers--;
  }
}
