/**
 * Chooses the cache that a run appends to. The garbage collector cannot say in time which tensors are still held. So a
 * device keeps few caches, and one that has to make way moves into JavaScript's memory, where it is collected with its
 * last tensor.
 */
import type { PlanBuffer } from "../../../plan/buffers.ts";
import { LazyTensor } from "../../../tensor/lazy.ts";
import type { Shape } from "../../../tensor/shape.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import { Cache, CachedElements, type CacheLayout } from "./cache.ts";
import { type Heap, storedBytes } from "./heap.ts";

/** The most caches that one input keeps on the device, for callers that take turns. */
const MAX_CACHES = 16;

/** A cache that this many runs have passed over leaves the device. */
const IDLE_RUNS = 16 * MAX_CACHES;

const isAlike = ({ layout }: Cache, { stored, axis }: CacheLayout) => layout.stored === stored && layout.axis === axis;

/** The caches of one input of the model. */
export class CachePool {
  /** Those on the device. The one that was used last comes first. */
  private readonly caches: Cache[] = [];
  /** For each cache that this pool has made, the number of its last run. */
  private readonly lastRuns = new WeakMap<Cache, number>();
  private runs = 0;

  constructor(private readonly heap: Heap) {}

  /** Gives a run the address of a buffer that starts with `past`. */
  open(past: Tensor, layout: CacheLayout): number {
    const { caches, lastRuns } = this;
    const cache = this.cacheFor(past, layout);
    cache.fit(layout);
    if (cache !== caches[0]) caches.unshift(...caches.splice(caches.indexOf(cache), 1));
    lastRuns.set(cache, ++this.runs);
    if ((lastRuns.get(caches[caches.length - 1]) ?? 0) < this.runs - IDLE_RUNS) this.evictOldest();
    return cache.address;
  }

  /** The tensor that the run has left in the buffer. */
  close(shape: Shape): Tensor {
    return this.caches[0].tensorOf(shape);
  }

  /** Moves every cache off the device. */
  clear(): void {
    while (this.caches.length > 0) this.evictOldest();
  }

  private cacheFor(past: Tensor, layout: CacheLayout): Cache {
    const { caches, heap } = this;
    const length = past.shape[layout.axis];
    const source = LazyTensor.sourceOf(past);
    const isOwn = source instanceof CachedElements && this.lastRuns.has(source.cache) && isAlike(source.cache, layout);
    if (isOwn && source.areInCache && source.cache.cutTo(length)) return source.cache;

    // A sequence that had to make way, and now goes on, shows that callers take turns.
    const takesTurns = isOwn && source.areLatest;
    const bytes = storedBytes(past, layout.stored);
    const [last] = caches;
    // Comparing costs less than moving a cache away, as for a prompt's cache that is fed for each request.
    const mayShare = !takesTurns && bytes.length > 0 && last?.readers > 0 && isAlike(last, layout);
    if (mayShare && last.startsWith(bytes, past.shape) && last.cutTo(length)) return last;
    if (caches.length >= (takesTurns ? MAX_CACHES : 1)) this.evictOldest();
    const cache = new Cache(heap, layout);
    caches.unshift(cache);
    heap.writeBytes(cache.address, bytes, past.shape, layout.strides);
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
