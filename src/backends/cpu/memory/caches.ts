/**
 * The memory of caches (see `plan/caches.ts`). A run only appends, so every tensor that a cache has given out stays
 * right: it is the cache's first entries. Only the longest of them can be continued in place. Any other is copied.
 *
 * The garbage collector cannot say in time which tensors are still held. So a device keeps few caches, and moves a cache
 * that has to make way into JavaScript's memory, where it is collected with its last tensor.
 */

import type { PlanBuffer } from "../../../plan/buffers.ts";
import { tensorFromBytes, tensorToBytes } from "../../../tensor/bytes.ts";
import { DTYPES, type DType } from "../../../tensor/dtype.ts";
import { type ElementSource, LazyTensor } from "../../../tensor/lazy.ts";
import { type Shape, sameShape, sizeOf } from "../../../tensor/shape.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import type { Heap, MemoryBlock } from "./heap.ts";

/** The most caches that one input keeps on the device, for callers that take turns. */
const MAX_CACHES = 16;

/** A cache that this many runs have passed over leaves the device. */
const IDLE_RUNS = 16 * MAX_CACHES;

/** A cache's buffer at one set of sizes. It is row-major, but for the spare room along the axis. */
export interface CacheLayout {
  /** The type of its tensors, and the type in which it holds their elements. */
  readonly dtype: DType;
  readonly stored: DType;
  readonly axis: number;
  readonly strides: Shape;
  readonly bytes: number;
}

const sameCapacity = (a: CacheLayout, b: CacheLayout) => a.bytes === b.bytes && sameShape(a.strides, b.strides);

/** The unbroken runs of bytes that a tensor takes in a cache's buffer. */
function runsOf({ stored, axis, strides }: CacheLayout, shape: Shape) {
  const width = DTYPES[stored].bits / 8;
  const step = axis === 0 ? 0 : width * strides[axis - 1];
  return { count: sizeOf(shape.slice(0, axis)), length: width * sizeOf(shape.slice(axis)), step };
}

class Cache {
  /** The number of entries in the longest tensor that it has given out. */
  length = 0;
  /** How many of its tensors may yet be read. */
  readers = 0;
  lastRun = 0;
  /** Its bytes, once it has left the device. */
  private moved?: Uint8Array;

  constructor(
    readonly pool: CachePool,
    private readonly heap: Heap,
    public layout: CacheLayout,
    public block: MemoryBlock,
  ) {}

  get isOnDevice(): boolean {
    return this.moved === undefined;
  }

  /** A row-major copy of its first entries. */
  read(shape: Shape): Uint8Array {
    const { count, length, step } = runsOf(this.layout, shape);
    const bytes = new Uint8Array(count * length);
    for (let run = 0; run < count && length > 0; run++) {
      const into = bytes.subarray(run * length, (run + 1) * length);
      if (this.moved) into.set(this.moved.subarray(run * step, run * step + length));
      else this.heap.device.read(this.block.address + run * step, into);
    }
    return bytes;
  }

  /** Moves its entries, which have this shape, to a block with another capacity. */
  resize(layout: CacheLayout, shape: Shape): void {
    const bytes = this.read(shape);
    const block = this.heap.allocate(layout.bytes);
    this.heap.writeBytes(block.address, bytes, shape, layout.strides);
    this.heap.release(this.block);
    this.block = block;
    this.layout = layout;
  }

  leaveDevice(): void {
    const moved = new Uint8Array(this.readers > 0 ? this.layout.bytes : 0);
    this.heap.device.read(this.block.address, moved);
    this.moved = moved;
    this.heap.release(this.block);
  }
}

/** The first entries of a cache. */
class CachedElements implements ElementSource {
  readonly isFixed = true;

  constructor(
    readonly cache: Cache,
    private readonly shape: Shape,
  ) {
    cache.readers++;
  }

  bytes(): Uint8Array {
    const { cache, shape } = this;
    const { dtype, stored } = cache.layout;
    const bytes = cache.read(shape);
    if (dtype === stored) return bytes;
    return tensorToBytes(new Tensor(dtype, shape, tensorFromBytes(stored, shape, bytes).storage));
  }

  release(): void {
    this.cache.readers--;
  }
}

/** The caches of one input of the model. */
export class CachePool {
  /** Those on the device. The one that was used last comes first. */
  private readonly caches: Cache[] = [];
  private runs = 0;

  constructor(private readonly heap: Heap) {}

  /** Gives a run the address of a buffer that starts with `past`. */
  open(past: Tensor, layout: CacheLayout): number {
    const { caches } = this;
    const continued = this.continuedBy(past, layout);
    const cache = continued?.isOnDevice ? continued : this.copyOf(past, layout, continued !== undefined);
    if (!sameCapacity(cache.layout, layout)) cache.resize(layout, past.shape);
    if (cache !== caches[0]) caches.unshift(...caches.splice(caches.indexOf(cache), 1));
    cache.lastRun = ++this.runs;
    if (caches[caches.length - 1].lastRun < this.runs - IDLE_RUNS) this.evictOldest();
    return cache.block.address;
  }

  /** The tensor that the run has left in the buffer. */
  close(shape: Shape): Tensor {
    const [cache] = this.caches;
    cache.length = shape[cache.layout.axis];
    return new LazyTensor(cache.layout.dtype, shape, new CachedElements(cache, shape));
  }

  /** Moves every cache off the device. */
  clear(): void {
    while (this.caches.length > 0) this.evictOldest();
  }

  /** The cache of this pool whose longest tensor this is, if nobody has had the chance to change the tensor. */
  private continuedBy(past: Tensor, { stored, axis }: CacheLayout): Cache | undefined {
    const source = LazyTensor.sourceOf(past);
    if (!(source instanceof CachedElements)) return undefined;
    const { cache } = source;
    const isAlike = cache.layout.stored === stored && cache.layout.axis === axis;
    return cache.pool === this && isAlike && cache.length === past.shape[axis] ? cache : undefined;
  }

  /** A new cache takes the place of the oldest. One that had to leave and comes back shows that the pool is too small. */
  private copyOf(past: Tensor, layout: CacheLayout, comesBack: boolean): Cache {
    const { caches, heap } = this;
    if (caches.length >= (comesBack ? MAX_CACHES : 1)) this.evictOldest();
    const cache = new Cache(this, heap, layout, heap.allocate(layout.bytes));
    caches.unshift(cache);
    heap.write(cache.block.address, past, layout.stored, layout.strides);
    return cache;
  }

  private evictOldest(): void {
    this.caches[this.caches.length - 1].leaveDevice();
    this.caches.pop();
  }
}

/**
 * The pools of a device, by the position of their input. All the variants of a model share them.
 * The inputs of a body are not the model's, so its pools go by their buffers.
 */
export class CachePools {
  private readonly pools = new Map<number | PlanBuffer, CachePool>();

  constructor(private readonly heap: Heap) {}

  of(input: number | PlanBuffer): CachePool {
    const pool = this.pools.get(input) ?? new CachePool(this.heap);
    this.pools.set(input, pool);
    return pool;
  }

  /** Moves every cache off the device, so that their tensors outlive it. */
  clear(): void {
    for (const pool of this.pools.values()) pool.clear();
  }
}
