/**
 * Gives memory to a program's caches (see `plan/caches.ts`). A cache stays on the GPU, in a `Store`. If the caller wants it
 * on the host, each run also reads back the entries that it has added, which make a `Mirror`.
 */
import { present } from "../../../errors.ts";
import type { PlanBuffer } from "../../../plan/buffers.ts";
import type { Transfer } from "../../../plan/plan.ts";
import { LazyTensor } from "../../../tensor/lazy.ts";
import { isResident } from "../../../tensor/resident.ts";
import { type Shape, sameShape } from "../../../tensor/shape.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import type { Submission } from "../submission.ts";
import { type Block, copyRegion } from "./block.ts";
import { type Download, elementsOn, residentIn } from "./gpu-elements.ts";
import { Mirror } from "./mirror.ts";
import { bytesAs } from "./stored-bytes.ts";
import { type BlockPool, type Holds, rowsOf, type SharedBlock, Store } from "./stores.ts";

type Growth = NonNullable<Transfer["cache"]>;

/** A cache during a run. */
interface OpenCache {
  readonly growth: Growth;
  /** It moves to this memory and this pitch only once the run has filled them. */
  readonly store: Store;
  readonly memory: SharedBlock;
  readonly pitch: number;
  /** The entries that the host has already. */
  readonly mirror?: Mirror;
}

/** Its methods call the device, so they belong within `Submission.watch`. */
export class Caches {
  private readonly open = new Map<PlanBuffer, OpenCache>();

  /** `mirrored` holds, for each input, the store of the latest mirror. An older sequence is uploaded if it is fed again. */
  constructor(
    private readonly submission: Submission,
    private readonly pool: BlockPool,
    private readonly holds: Holds,
    private readonly mirrored: Map<number, Store>,
  ) {}

  blockOf(buffer: PlanBuffer): Block | undefined {
    return this.open.get(buffer)?.memory.block;
  }

  /** Gives a buffer `capacity` bytes, in which each row starts with that of `past`. */
  upload(buffer: PlanBuffer, capacity: number, growth: Growth, past: Tensor): void {
    const { axis } = growth;
    const { rows } = rowsOf(past.dtype, past.shape, axis);
    const pitch = rows > 0 ? capacity / rows : 0;
    const from = this.storeOf(past, growth);
    // If something has been appended to `past` already, appending again would overwrite another tensor's entries.
    const isLatest = from !== undefined && from.length === past.shape[axis];
    const isInPlace = isLatest && from.pitch === pitch;
    const memory = this.holds.add(isInPlace ? from.memory.retain() : this.pool.take(capacity));
    if (!isInPlace) this.copy(past, axis, from, memory.block, pitch);
    const store = this.holds.add(isLatest ? from.retain() : new Store(memory.retain(), axis, pitch));
    store.length = undefined;
    this.open.set(buffer, { growth, store, memory, pitch, mirror: Mirror.of(past, axis) });
  }

  /** A cache that is not `kept` on the GPU for the caller gets a mirror. */
  download({ view: { buffer, dtype } }: Transfer, shape: Shape, isKept: boolean): Download {
    const { growth, store, memory, pitch, mirror } = present(this.open.get(buffer));
    const completed = () => {
      store.moveTo(memory, pitch);
      store.length = shape[growth.axis];
      return store.retain();
    };
    if (isKept) return { tensorOf: () => residentIn(this.submission.gpu, completed(), dtype, shape) };
    const { rows, bytes } = rowsOf(dtype, shape, growth.axis);
    const offset = mirror?.rowBytes ?? 0;
    return {
      region: { block: memory.block, offset, rows, bytes: bytes - offset, pitch },
      tensorOf: (added) => {
        const replaced = this.mirrored.get(growth.input);
        this.mirrored.set(growth.input, completed());
        replaced?.release();
        return new LazyTensor(dtype, shape, new Mirror(store, rows, bytes, added, mirror));
      },
    };
  }

  endRun(): void {
    this.open.clear();
  }

  /** Lets go of the stores of which the host has a copy. */
  freeMirrored(): void {
    for (const store of this.mirrored.values()) store.release();
    this.mirrored.clear();
  }

  /** Where a tensor lies on the GPU, if it does. */
  private storeOf(past: Tensor, { input, axis }: Growth): Store | undefined {
    if (!isResident(past)) {
      const store = Mirror.of(past, axis)?.store;
      return this.mirrored.get(input) === store ? store : undefined;
    }
    const { store, shape, region } = elementsOn(this.submission.gpu, past);
    if (!store.isCache || (store.axis === axis && sameShape(shape, past.shape))) return store;
    // The store's gaps do not lie between the rows of this cache, so a copy without gaps stands in for it.
    const dense = this.holds.add(Store.dense(this.pool.take(region.rows * region.bytes)));
    this.holds.add(store.memory.retain());
    copyRegion(this.submission.commands(), region, dense.memory.block);
    return dense;
  }

  /** Copies a tensor, from its store or else from the host, into rows that start `pitch` apart. */
  private copy(past: Tensor, axis: number, from: Store | undefined, to: Block, pitch: number): void {
    const { rows, bytes } = rowsOf(past.dtype, past.shape, axis);
    if (from) {
      const { block } = this.holds.add(from.memory.retain());
      const region = { block, offset: 0, rows, bytes, pitch: from.isCache ? from.pitch : bytes };
      copyRegion(this.submission.commands(), region, to, pitch);
      return;
    }
    const whole = bytesAs(past, past.dtype);
    const { queue } = this.submission.gpu.device;
    for (let row = 0; row < rows; row++) to.write(queue, row * pitch, whole.subarray(row * bytes, (row + 1) * bytes));
  }
}
