import { UnsupportedError } from "../../../errors.ts";
import { USAGE } from "../gpu.ts";
import { pageBytesOf, type Target, VECTOR_BYTES } from "../target.ts";

/** WebGPU copies whole words. */
export const inWords = (bytes: number): number => 4 * Math.ceil(bytes / 4);

/** A stretch of one GPUBuffer. */
export interface BufferRange {
  readonly buffer: GPUBuffer;
  readonly offset: number;
  readonly bytes: number;
}

/** The memory of one of a plan's buffers: a GPUBuffer for each page. */
export class Block {
  private constructor(
    readonly pages: readonly GPUBuffer[],
    readonly bytes: number,
  ) {}

  /** `pageCount` is what the kernels that bind it were generated for. */
  static allocate(device: GPUDevice, target: Target, needed: number, pageCount = 1): Block {
    const bytes = VECTOR_BYTES * Math.ceil(Math.max(needed, 1) / VECTOR_BYTES);
    if (pageCount === 1 && bytes > target.maxBindingBytes) {
      throw new UnsupportedError(
        `a tensor of ${needed} bytes is over this GPU's limit of ${target.maxBindingBytes}: use smaller inputs, or fix their sizes`,
      );
    }
    const pageBytes = pageCount === 1 ? bytes : pageBytesOf(target);
    const usage = USAGE.storage | USAGE.copySource | USAGE.copyTarget;
    const pages = Array.from({ length: pageCount }, (_, page) =>
      device.createBuffer({ size: Math.min(pageBytes, bytes - page * pageBytes), usage }),
    );
    return new Block(pages, bytes);
  }

  /** Where some of its bytes lie. */
  *ranges(offset: number, bytes: number): Generator<BufferRange> {
    const pageBytes = this.pages[0].size;
    for (let at = offset, end = offset + bytes; at < end; ) {
      const range = { buffer: this.pages[Math.floor(at / pageBytes)], offset: at % pageBytes };
      const length = Math.min(end - at, pageBytes - range.offset);
      yield { ...range, bytes: length };
      at += length;
    }
  }

  /** Takes effect before all that has not been submitted yet. `offset` is a multiple of 4. */
  write(queue: GPUQueue, offset: number, given: Uint8Array): void {
    let bytes = given as Uint8Array<ArrayBuffer>;
    // Dawn's binding for Node takes no shared memory.
    if (given.length % 4 !== 0 || Object.prototype.toString.call(given.buffer) !== "[object ArrayBuffer]") {
      bytes = new Uint8Array(inWords(given.length));
      bytes.set(given);
    }
    let done = 0;
    for (const range of this.ranges(offset, bytes.length)) {
      queue.writeBuffer(range.buffer, range.offset, bytes.buffer, bytes.byteOffset + done, range.bytes);
      done += range.bytes;
    }
  }

  /** What has been submitted still finishes. */
  destroy(): void {
    for (const page of this.pages) page.destroy();
  }
}
