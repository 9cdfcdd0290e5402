/** A cache that keeps its latest entries. */
export class Recent<T> {
  private readonly entries = new Map<string, T>();

  constructor(private readonly capacity = 32) {}

  get(key: string): T | undefined {
    return this.entries.get(key);
  }

  set(key: string, value: T): T {
    const [oldest] = this.entries.keys();
    if (this.entries.size >= this.capacity) this.entries.delete(oldest);
    this.entries.set(key, value);
    return value;
  }

  clear(): void {
    this.entries.clear();
  }
}
