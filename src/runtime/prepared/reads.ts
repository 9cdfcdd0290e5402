import type { FileRanges } from "../../host/host.ts";
import { type ByteRange, type ContentStamp, contentStamp } from "../stored/file-set.ts";

/** A smaller file is stamped whole, which takes a few milliseconds to check. */
const MIN_PARTLY_STAMPED = 2 ** 24;

/**
 * A file that notes which of its bytes are read. An executable can depend only on the bytes that were read to make it,
 * since it takes the other weights from the file when it is loaded. So a start need not digest most large weights.
 */
export class WatchedFile implements FileRanges {
  readonly size: number;
  private readonly reads: ByteRange[] = [];

  constructor(readonly file: FileRanges) {
    this.size = file.size;
  }

  read(offset: number, length: number, spare?: Uint8Array): Uint8Array {
    if (length > 0) this.reads.push([offset, length]);
    return this.file.read(offset, length, spare);
  }

  keep(): () => void {
    return this.file.keep?.() ?? (() => {});
  }

  stamp(): ContentStamp {
    if (this.size <= MIN_PARTLY_STAMPED) return contentStamp(this.file);
    const ranges: [offset: number, length: number][] = [];
    for (const [offset, length] of this.reads.toSorted(([a], [b]) => a - b)) {
      const last = ranges.at(-1);
      if (last && offset <= last[0] + last[1]) last[1] = Math.max(last[1], offset + length - last[0]);
      else ranges.push([offset, length]);
    }
    return contentStamp(this.file, ranges);
  }
}
