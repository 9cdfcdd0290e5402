/** The contents that a file had when a session was made, which the session may need long after a redeploy. */
import fs from "node:fs";
import { isYielding } from "./node-event-loop.ts";
import { readRange } from "./node-ranges.ts";

/** A file up to this size is simply read into memory. */
const MAX_IN_MEMORY = 2 ** 24;

/** A file up to this size is copied at once. Where that fails, it is read into memory. */
const MAX_COPIED_AT_ONCE = 2 ** 26;

/** The copying of a larger file waits this long, so that neither a first result nor a short program pays for it. */
const COPY_DELAY_MS = 1000;

/** Bytes copied in one turn of the event loop, which takes a few milliseconds. */
const COPY_STEP = 2 ** 22;

/** The pause between two steps while the turns come from a loop of runs, which each step holds up. */
const BUSY_PAUSE_MS = 200;

/** Reads a range of an open file, and throws if the file has been written to. */
export type CheckedRead = (descriptor: number, offset: number, length: number, spare?: Uint8Array) => Uint8Array;

/** An empty file that has no name, so that nothing else can change it, and it is gone with the process. */
function createNameless(bytesToHold: number): number {
  const folder = process.getBuiltinModule("node:os").tmpdir();
  const { bavail, bsize } = fs.statfsSync(folder);
  if (bavail * bsize < 2 * bytesToHold) throw new Error("the copy would take over half of the free space");
  const path = `${folder}/tgc-${process.getBuiltinModule("node:crypto").randomUUID()}`;
  const descriptor = fs.openSync(path, "wx+", 0o600);
  fs.unlinkSync(path);
  return descriptor;
}

/**
 * A small file is held in memory, or copied. A large one is held open, which outlasts its being replaced or deleted, and is copied in
 * the background, as only a copy outlasts its being written over.
 */
export class Snapshot {
  private readonly contents?: Uint8Array;
  /** The original, until the copy is complete. Undefined if the contents are in memory. */
  descriptor?: number;
  private isCopied = false;
  private partialCopy?: number;
  private timer?: NodeJS.Timeout;

  /** Takes over the descriptor. */
  constructor(
    descriptor: number,
    private readonly size: number,
    private readonly readOriginal: CheckedRead,
  ) {
    try {
      if (size <= MAX_COPIED_AT_ONCE) {
        if (size > MAX_IN_MEMORY) this.copyAtOnce(descriptor);
        if (!this.isCopied) this.contents = readOriginal(descriptor, 0, size);
      } else {
        // Even an empty read refuses a file that has changed already.
        readOriginal(descriptor, 0, 0);
        this.descriptor = descriptor;
        this.timer = setTimeout(() => this.copyFrom(0, new Uint8Array(COPY_STEP)), COPY_DELAY_MS).unref();
      }
    } finally {
      if (this.descriptor !== descriptor) fs.closeSync(descriptor);
    }
  }

  read(offset: number, length: number, spare?: Uint8Array): Uint8Array {
    if (this.contents) return this.contents.subarray(offset, offset + length);
    const read = this.isCopied ? readRange : this.readOriginal;
    return read(this.descriptor as number, offset, length, spare);
  }

  /** Makes the copy of a large file now, and closes the original. Returns false if no copy could be made. */
  completeCopy(): boolean {
    const original = this.descriptor;
    if (original === undefined || this.isCopied) return true;
    clearTimeout(this.timer);
    this.dropPartialCopy();
    this.copyAtOnce(original);
    if (this.isCopied) fs.closeSync(original);
    return this.isCopied;
  }

  close(): void {
    clearTimeout(this.timer);
    this.dropPartialCopy();
    if (this.descriptor !== undefined) fs.closeSync(this.descriptor);
  }

  private dropPartialCopy(): void {
    if (this.partialCopy !== undefined) fs.closeSync(this.partialCopy);
    this.partialCopy = undefined;
  }

  private copyAtOnce(original: number): void {
    const spare = new Uint8Array(COPY_STEP);
    for (let offset = 0; this.copyStep(original, offset, spare); ) offset += COPY_STEP;
  }

  private copyFrom(offset: number, spare: Uint8Array): void {
    const original = this.descriptor as number;
    if (this.copyStep(original, offset, spare)) {
      this.timer = setTimeout(() => this.copyFrom(offset + COPY_STEP, spare), isYielding() ? BUSY_PAUSE_MS : 0).unref();
    } else if (this.isCopied) fs.closeSync(original);
  }

  /** Copies one part of the file, and after the last puts the copy in its place. Returns true if more is to be copied. */
  private copyStep(original: number, offset: number, spare: Uint8Array): boolean {
    const end = Math.min(offset + COPY_STEP, this.size);
    try {
      this.partialCopy ??= createNameless(this.size);
      fs.writeFileSync(this.partialCopy, this.readOriginal(original, offset, end - offset, spare));
    } catch {
      // There is no room, or the original has been written to. Reads go on from the original, and refuse it if it changes.
      this.dropPartialCopy();
      return false;
    }
    if (end < this.size) return true;
    this.descriptor = this.partialCopy;
    this.partialCopy = undefined;
    this.isCopied = true;
    return false;
  }
}
