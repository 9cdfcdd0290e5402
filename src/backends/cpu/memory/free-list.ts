import { ALIGNMENT } from "../contract.ts";

const padded = (bytes: number) => Math.ceil(Math.max(bytes, 1) / ALIGNMENT) * ALIGNMENT;

/** Hands out aligned ranges of addresses: the smallest gap that fits, else from the top. */
export class FreeList {
  /** One past the highest address ever handed out. */
  peak: number;
  /** The free ranges, sorted by address. None is adjacent to another, or to the top. */
  private readonly gaps: { address: number; bytes: number }[] = [];

  constructor(private top = 0) {
    this.peak = top;
  }

  copy(): FreeList {
    const copy = new FreeList(this.top);
    copy.peak = this.peak;
    for (const gap of this.gaps) copy.gaps.push(gap);
    return copy;
  }

  take(bytes: number): number {
    const size = padded(bytes);
    let best = -1;
    for (const [index, gap] of this.gaps.entries()) {
      if (gap.bytes >= size && (best < 0 || gap.bytes < this.gaps[best].bytes)) best = index;
    }
    if (best < 0) {
      this.top += size;
      this.peak = Math.max(this.peak, this.top);
      return this.top - size;
    }
    const { address, bytes: room } = this.gaps[best];
    this.gaps.splice(best, 1, ...(room > size ? [{ address: address + size, bytes: room - size }] : []));
    return address;
  }

  give(address: number, bytes: number): void {
    const gap = { address, bytes: padded(bytes) };
    let index = this.gaps.findLastIndex((other) => other.address < address) + 1;
    if (this.gaps[index]?.address === address + gap.bytes) gap.bytes += this.gaps.splice(index, 1)[0].bytes;
    const before = this.gaps[index - 1];
    if (before && before.address + before.bytes === address) {
      Object.assign(gap, { address: before.address, bytes: before.bytes + gap.bytes });
      this.gaps.splice(--index, 1);
    }
    if (gap.address + gap.bytes === this.top) this.top = gap.address;
    else this.gaps.splice(index, 0, gap);
  }
}
