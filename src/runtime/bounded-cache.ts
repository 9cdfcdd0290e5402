type KeyPart = number | bigint | string | undefined;

/** A place in a cache. A key is followed a part at a time, so looking one up allocates nothing. */
export class CacheEntry<T> {
  value?: T;
  private readonly later = new Map<KeyPart, CacheEntry<T>>();

  after(part: KeyPart): CacheEntry<T> {
    let entry = this.later.get(part);
    if (!entry) {
      entry = new CacheEntry();
      this.later.set(part, entry);
    }
    return entry;
  }
}

const CAPACITY = 32;

/** A cache that starts afresh when it is full. */
export class BoundedCache<T> {
  private root = new CacheEntry<T>();
  private misses = 0;

  /** The entry of the empty key. */
  start(): CacheEntry<T> {
    if (this.misses > CAPACITY) {
      this.root = new CacheEntry();
      this.misses = 0;
    }
    return this.root;
  }

  /** To be called for each key that had no value, even if it gets none, as the key itself takes memory. */
  countMiss(): void {
    this.misses++;
  }
}
