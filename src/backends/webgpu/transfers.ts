/**
 * A program's uploads and downloads. A tensor that is on the GPU already is used where it lies, and a cache grows in place.
 * A cache whose caller reads it on the host stays on the GPU as well: a run sends back only the entries that it has added.
 */
import { InputError } from "../../errors.ts";
import { hostAccesses } from "../../plan/accesses.ts";
import type { PlanBuffer, View } from "../../plan/buffers.ts";
import { callsOf, isHostCall, type Plan, type Transfer, type ValueId } from "../../plan/plan.ts";
import type { Sizes } from "../../plan/sizes.ts";
import { byteLengthOf } from "../../tensor/dtype.ts";
import { type ElementSource, LazyTensor } from "../../tensor/lazy.ts";
import { joined, type Piece } from "../../tensor/pieces.ts";
import { identityOf } from "../../tensor/pinned.ts";
import { isResident } from "../../tensor/resident.ts";
import { sizeOf } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Executable } from "./executable.ts";
import { USAGE } from "./gpu.ts";
import { type Block, copyRegion, denseRegion, type Region } from "./memory/block.ts";
import { type GpuElements, regionOf, residentIn } from "./memory/gpu-elements.ts";
import { bytesAs, tensorOf } from "./memory/stored-bytes.ts";
import { type BlockPool, type SharedBlock, Store } from "./memory/stores.ts";
import type { Submission } from "./submission.ts";
import { pagesOf, storageOf, storedTypeOf, VECTOR_BYTES, widthOf } from "./target.ts";

type CacheGrowth = NonNullable<Transfer["cache"]>;

type BlockOf = (buffer: PlanBuffer) => Block;

/** The outputs that stay on the GPU without visiting the host: those that are downloaded for nothing but the caller. */
export function keptOutputsOf(plan: Plan, staysOnGpu: (output: number) => boolean): Set<ValueId> {
  if (plan.isBody) return new Set();
  const calls = callsOf(plan).filter(isHostCall);
  const read = new Set([
    ...calls.flatMap((call) => hostAccesses(call).reads),
    ...plan.segments.flatMap(({ binds }) => binds.flatMap((source) => ("element" in source ? source.value : []))),
    ...plan.outputs.filter((_, slot) => !staysOnGpu(slot)),
  ]);
  const isKept = ({ value, view: { dtype } }: Transfer) =>
    plan.outputs.includes(value) && !read.has(value) && storageOf(dtype, "output") === dtype;
  return new Set(calls.flatMap((call) => (call.kind === "download" && isKept(call) ? call.value : [])));
}

/** What to read back for a download, and how to make its tensor of that. */
export interface Download {
  readonly region: Region;
  tensorOf(bytes: Uint8Array): Tensor;
}

/** The source of a cache on the host, whose copy on the GPU may still be there. */
interface Mirror extends ElementSource {
  readonly store: Store;
  readonly piece: Piece;
}

const mirrorOf = (tensor: Tensor): Mirror | undefined => {
  const source = LazyTensor.sourceOf(tensor);
  return source && "store" in source && source.store instanceof Store ? (source as Mirror) : undefined;
};

/** A cache during a run. */
interface OpenCache {
  readonly store: Store;
  readonly memory: SharedBlock;
  readonly pitch: number;
  /** The entries that the host has already, and their bytes in each row. */
  readonly known?: { readonly piece: Piece; readonly bytes: number };
}

/** Its methods call the device, so they belong within `Submission.watch`. */
export class Transfers {
  /** The memory of the caller's tensors that stands in for some buffers in this run. */
  private readonly lent = new Map<PlanBuffer, Block>();
  private readonly caches = new Map<PlanBuffer, OpenCache>();
  /** What this run's commands refer to, and so must not be used again before the run is over. */
  private readonly held: { release(): void }[] = [];
  /** For the block of an input that no kernel writes: the identity of the tensor that it holds. */
  private readonly contents = new WeakMap<Block, object | undefined>();
  private readonly written: ReadonlySet<PlanBuffer>;

  /** `mirrored` keeps one cache for each input on the GPU. The host has all of any other, which is uploaded if it is fed. */
  constructor(
    executable: Executable,
    private readonly kept: ReadonlySet<ValueId>,
    private readonly submission: Submission,
    private readonly pool: BlockPool,
    private readonly mirrored: Map<number, Store>,
  ) {
    this.written = new Set(callsOf(executable).flatMap((call) => (call.kind === "dispatch" ? call.writes : [])));
  }

  lentTo(buffer: PlanBuffer): Block | undefined {
    return this.lent.get(buffer);
  }

  endRun(): void {
    for (const held of this.held.splice(0)) held.release();
    this.lent.clear();
    this.caches.clear();
  }

  /** Frees the blocks that wait to be used again. One of them may be a block that the device had no memory for. */
  freeIdle(): void {
    this.pool.clear();
  }

  upload(call: Transfer, tensor: Tensor, sizes: Sizes, blockOf: BlockOf): void {
    const { buffer } = call.view;
    if (call.cache) this.openCache(call.view, call.cache, tensor, sizes);
    else if (isResident(tensor)) this.lend(buffer, this.elementsOf(tensor), blockOf);
    else {
      const block = blockOf(buffer);
      const identity = this.written.has(buffer) ? undefined : identityOf(tensor);
      if (identity && this.contents.get(block) === identity) return;
      block.write(this.submission.gpu.device.queue, 0, bytesAs(tensor, storedTypeOf(call.view)));
      this.contents.set(block, identity);
    }
  }

  download({ value, view, cache }: Transfer, { of }: Sizes, blockOf: BlockOf): Download {
    const { dtype, buffer } = view;
    const shape = view.shape.map(of);
    const { gpu } = this.submission;
    const whole = denseRegion(blockOf(buffer), sizeOf(shape) * widthOf(view), of(view.offset) * widthOf(view));
    const isKept = this.kept.has(value);
    const nothing = { ...whole, rows: 0 };
    if (!cache) {
      if (!isKept) return { region: whole, tensorOf: (bytes) => tensorOf(bytes, storedTypeOf(view), dtype, shape) };
      const memory = this.hold(this.pool.take(whole.bytes));
      copyRegion(this.submission.commands(), whole, memory.block);
      return { region: nothing, tensorOf: () => residentIn(gpu, Store.dense(memory.retain()), dtype, shape) };
    }
    const { store, memory, pitch, known } = this.caches.get(buffer) as OpenCache;
    const close = () => {
      store.moveTo(memory, pitch);
      store.length = shape[cache.axis];
      return store.retain();
    };
    if (isKept) return { region: nothing, tensorOf: () => residentIn(gpu, close(), dtype, shape) };
    const { rows, bytes: rowBytes } = regionOf(store, dtype, shape);
    const offset = known?.bytes ?? 0;
    return {
      region: { block: memory.block, offset, rows, bytes: rowBytes - offset, pitch },
      tensorOf: (bytes) => {
        const piece = { bytes, earlier: known?.piece };
        const earlier = this.mirrored.get(cache.input);
        this.mirrored.set(cache.input, close());
        earlier?.release();
        const source: Mirror = {
          isFixed: true,
          isShareable: true,
          store,
          piece,
          bytes: () => joined(piece, rows, rows * rowBytes),
        };
        return new LazyTensor(dtype, shape, source);
      },
    };
  }

  private hold<Held extends { release(): void }>(held: Held): Held {
    this.held.push(held);
    return held;
  }

  private elementsOf({ elements }: { elements: object }): GpuElements {
    if ((elements as GpuElements).gpu.device === this.submission.gpu.device) return elements as GpuElements;
    throw new InputError("an input lies on another GPU device than the session's: read it with getData first");
  }

  /** Kernels read an input where it lies, if they can bind it as they would its slot. */
  private lend(buffer: PlanBuffer, { region, store }: GpuElements, blockOf: BlockOf): void {
    const { block, rows, bytes } = region;
    const { target } = this.submission.gpu;
    this.hold(store.memory.retain());
    const padded = VECTOR_BYTES * Math.ceil(Math.max(rows * bytes, 1) / VECTOR_BYTES);
    const fits = block.bytes >= padded && block.bytes <= target.maxBindingBytes && block.bytes % 4 === 0;
    const isBindable = fits && (block.pages[0].usage & USAGE.storage) !== 0 && pagesOf(buffer, target) === 1;
    // A cache may be appended to by the kernel that reads this input, which one binding could not also show.
    if (isBindable && !store.isCache && !this.written.has(buffer)) this.lent.set(buffer, block);
    else {
      copyRegion(this.submission.commands(), region, blockOf(buffer));
      this.contents.delete(blockOf(buffer));
    }
  }

  /** Gives a run a buffer that starts with `past`. That is the past's own, if nothing has been appended to it yet. */
  private openCache(view: View, { input, axis }: CacheGrowth, past: Tensor, { of }: Sizes): void {
    const { dtype, shape } = past;
    const { submission } = this;
    const rows = sizeOf(shape.slice(0, axis));
    const bytes = byteLengthOf(dtype, sizeOf(shape.slice(axis)));
    const pitch = rows > 0 ? of(view.buffer.bytes) / rows : 0;
    const mirror = mirrorOf(past);
    const isMirrored = mirror?.store.axis === axis && shape[axis] > 0;
    const isOnDevice = isMirrored && this.mirrored.get(input) === mirror.store;
    const source = isResident(past) ? this.elementsOf(past) : undefined;
    // The gaps of a cache along another axis do not lie between these rows.
    if (source?.store.isCache && source.store.axis !== axis) source.buffer();
    const from = source ? source.store : isOnDevice ? mirror.store : undefined;
    const isLatest = from?.isCache === true && from.length === shape[axis];
    const isInPlace = isLatest && from.pitch === pitch;
    const memory = this.hold(isInPlace ? from.memory.retain() : this.pool.take(of(view.buffer.bytes)));
    if (from && !isInPlace) {
      const { block } = this.hold(from.memory.retain());
      copyRegion(
        submission.commands(),
        { block, offset: 0, rows, bytes, pitch: from.isCache ? from.pitch : bytes },
        memory.block,
        pitch,
      );
    } else if (!from && bytes > 0) {
      const whole = bytesAs(past, dtype);
      for (let row = 0; row < rows; row++) {
        memory.block.write(submission.gpu.device.queue, row * pitch, whole.subarray(row * bytes, (row + 1) * bytes));
      }
    }
    const store = this.hold(isLatest ? from.retain() : new Store(memory.retain(), axis, pitch));
    store.length = undefined;
    this.lent.set(view.buffer, memory.block);
    this.caches.set(view.buffer, {
      store,
      memory,
      pitch,
      known: isMirrored ? { piece: mirror.piece, bytes } : undefined,
    });
  }
}
