import { UnsupportedError } from "../../../errors.ts";
import { USAGE } from "../gpu.ts";
import { pageBytesOf, type Target, VECTOR_BYTES } from "../target.ts";

/** WebGPU copies whole words. */
export const inWords = (bytes: number): number => 4 * Math.ceil(bytes / 4);

/** The bytes of a block that kernels can read to the end of its last vector. None is empty. */
export const inVectors = (bytes: number): number => VECTOR_BYTES * Math.ceil(Math.max(bytes, 1) / VECTOR_BYTES);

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

  /** A buffer that the user has made. */
  static of(buffer: GPUBuffer): Block {
    return new Block([buffer], buffer.size);
  }

  /** `pageCount` is what the kernels that bind it were generated for. */
  static allocate(device: GPUDevice, target: Target, needed: number, pageCount = 1): Block {
    const bytes = inVectors(needed);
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

/** Some rows of bytes in a block, which start `pitch` apart. */
export interface Region {
  readonly block: Block;
  readonly offset: number;
  readonly rows: number;
  readonly bytes: number;
  readonly pitch: number;
}

export const denseRegion = (block: Block, bytes: number, offset = 0): Region => ({
  block,
  offset,
  rows: 1,
  bytes,
  pitch: bytes,
});

export function* rangesOf({ block, offset, rows, bytes, pitch }: Region): Generator<BufferRange> {
  if (pitch === bytes) yield* block.ranges(offset, rows * bytes);
  else for (let row = 0; row < rows; row++) yield* block.ranges(offset + row * pitch, bytes);
}

/** Copies a region to the start of a block, where its rows are to lie `pitch` apart. Rows with gaps must be whole words. */
export function copyRegion(commands: GPUCommandEncoder, from: Region, to: Block, pitch = from.bytes): void {
  const isDense = from.pitch === from.bytes && pitch === from.bytes;
  const bytes = inWords(isDense ? from.rows * from.bytes : from.bytes);
  for (let row = 0; row < (isDense ? 1 : from.rows); row++) {
    let at = row * pitch;
    for (const source of from.block.ranges(from.offset + row * from.pitch, bytes)) {
      let offset = source.offset;
      for (const target of to.ranges(at, source.bytes)) {
        commands.copyBufferToBuffer(source.buffer, offset, target.buffer, target.offset, target.bytes);
        offset += target.bytes;
      }
      at += source.bytes;
    }
  }
}
