/** Memory for what outlives a run: caches, and outputs that stay on the GPU. */
import { capacityFor } from "../../../plan/caches.ts";
import { byteLengthOf, type DType } from "../../../tensor/dtype.ts";
import { type Shape, sizeOf } from "../../../tensor/shape.ts";
import type { Gpu } from "../gpu.ts";
import { Block, inVectors } from "./block.ts";

/** Blocks that wait to be used again take at most this. The oldest make way. */
const MAX_IDLE_BYTES = 2 ** 28;

/** A block that is used again, or destroyed, when its last holder has released it. It starts with one holder. */
export class SharedBlock {
  private holders = 1;

  constructor(
    readonly block: Block,
    private readonly free = (own: Block) => own.destroy(),
  ) {}

  retain(): this {
    this.holders++;
    return this;
  }

  release(): void {
    if (--this.holders === 0) this.free(this.block);
  }
}

/** What a run's commands refer to, and so must not be used again before the run is over. */
export class Holds {
  private readonly held: (SharedBlock | Store)[] = [];

  /** Takes over one hold. */
  add<Held extends SharedBlock | Store>(held: Held): Held {
    this.held.push(held);
    return held;
  }

  release(): void {
    for (const held of this.held.splice(0)) held.release();
  }
}

/** Saves a session from allocating the outputs of each run. */
export class BlockPool {
  private readonly idle: Block[] = [];
  private idleBytes = 0;
  private maxIdleBytes = MAX_IDLE_BYTES;

  constructor(private readonly gpu: Gpu) {}

  /** It may hold anything. */
  take(needed: number): SharedBlock {
    const { device, target } = this.gpu;
    // Sizes are rounded up, so that a block can serve outputs that vary a little.
    const bytes = Math.max(needed, Math.min(capacityFor(needed), target.maxBindingBytes));
    const place = this.idle.findLastIndex((block) => block.bytes === inVectors(bytes));
    const block = place < 0 ? Block.allocate(device, target, bytes) : this.idle.splice(place, 1)[0];
    if (place >= 0) this.idleBytes -= block.bytes;
    return new SharedBlock(block, this.give);
  }

  /** Destroys the idle blocks. */
  clear(): void {
    this.trimTo(0);
  }

  /** Blocks that are given back later are destroyed too. */
  close(): void {
    this.maxIdleBytes = 0;
    this.clear();
  }

  private readonly give = (block: Block): void => {
    this.idle.push(block);
    this.idleBytes += block.bytes;
    this.trimTo(this.maxIdleBytes);
  };

  private trimTo(bytes: number): void {
    while (this.idleBytes > bytes) {
      const oldest = this.idle.shift() as Block;
      this.idleBytes -= oldest.bytes;
      oldest.destroy();
    }
  }
}

/** A tensor has a row for each position along the axes before `axis`. This gives their number, and the bytes of each. */
export const rowsOf = (dtype: DType, shape: Shape, axis: number): { rows: number; bytes: number } => ({
  rows: sizeOf(shape.slice(0, axis)),
  bytes: byteLengthOf(dtype, sizeOf(shape.slice(axis))),
});

/**
 * Where the rows of some tensors lie. A cache has room to spare after each row. A run only appends, so each of a cache's
 * tensors is the first entries of its rows.
 */
export class Store {
  /** The entries along `axis` that have been written. It is absent where no run may append, or one is doing so. */
  length?: number;
  private holders = 1;

  constructor(
    public memory: SharedBlock,
    readonly axis: number,
    /** The distance between rows, in bytes. */
    public pitch: number,
    readonly isCache = true,
  ) {}

  /** For one tensor, in one row. */
  static dense(memory: SharedBlock): Store {
    return new Store(memory, 0, 0, false);
  }

  /** Its tensors follow it into a copy that has more room. */
  moveTo(memory: SharedBlock, pitch: number): void {
    memory.retain();
    this.memory.release();
    this.memory = memory;
    this.pitch = pitch;
  }

  retain(): this {
    this.holders++;
    return this;
  }

  release(): void {
    if (--this.holders === 0) this.memory.release();
  }
}
