type Part = number | bigint | string | undefined;

/** A place in a cache. A key is followed a part at a time, so looking one up allocates nothing. */
export class Entry<T> {
  value?: T;
  private readonly later = new Map<Part, Entry<T>>();

  after(part: Part): Entry<T> {
    let entry = this.later.get(part);
    if (!entry) {
      entry = new Entry();
      this.later.set(part, entry);
    }
    return entry;
  }
}

const CAPACITY = 32;

/** A cache that starts afresh when it is full. */
export class Recent<T> {
  private root = new Entry<T>();
  private count = 0;

  /** The entry of the empty key. */
  start(): Entry<T> {
    if (this.count > CAPACITY) this.clear();
    return this.root;
  }

  /** Gives an entry its value. It counts even if `make` throws, as its key takes memory. */
  fill(entry: Entry<T>, make: () => T): T {
    this.count++;
    entry.value = make();
    return entry.value;
  }

  clear(): void {
    [this.root, this.count] = [new Entry(), 0];
  }
}
