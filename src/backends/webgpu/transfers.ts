/** A program's uploads and downloads. A tensor that is on the GPU already is used where it lies. */
import { hostAccesses } from "../../plan/accesses.ts";
import type { PlanBuffer } from "../../plan/buffers.ts";
import { callsOf, isHostCall, type Plan, type Transfer, type ValueId } from "../../plan/plan.ts";
import type { Sizes } from "../../plan/sizes.ts";
import { identityOf } from "../../tensor/pinned.ts";
import { isResident } from "../../tensor/resident.ts";
import { sizeOf } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Executable } from "./executable.ts";
import { USAGE } from "./gpu.ts";
import { type Block, copyRegion, denseRegion, inVectors } from "./memory/block.ts";
import { Caches } from "./memory/caches.ts";
import { type Download, elementsOn, type GpuElements, residentIn } from "./memory/gpu-elements.ts";
import { bytesAs, tensorOf } from "./memory/stored-bytes.ts";
import { type BlockPool, Holds, Store } from "./memory/stores.ts";
import type { Submission } from "./submission.ts";
import { pagesOf, storageOf, storedTypeOf, widthOf } from "./target.ts";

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

/** Its methods call the device, so they belong within `Submission.watch`. */
export class Transfers {
  /** The memory of the caller's tensors that stands in for some buffers in this run. */
  private readonly lent = new Map<PlanBuffer, Block>();
  private readonly holds = new Holds();
  private readonly caches: Caches;
  /** For the block of an input that no kernel writes: the identity of the tensor that it holds. */
  private readonly contents = new WeakMap<Block, object | undefined>();
  private readonly written: ReadonlySet<PlanBuffer>;

  constructor(
    executable: Executable,
    private readonly kept: ReadonlySet<ValueId>,
    private readonly submission: Submission,
    private readonly pool: BlockPool,
    mirrored: Map<number, Store>,
  ) {
    this.caches = new Caches(submission, pool, this.holds, mirrored);
    this.written = new Set(callsOf(executable).flatMap((call) => (call.kind === "dispatch" ? call.writes : [])));
  }

  lentTo(buffer: PlanBuffer): Block | undefined {
    return this.lent.get(buffer) ?? this.caches.blockOf(buffer);
  }

  endRun(): void {
    this.holds.release();
    this.lent.clear();
    this.caches.endRun();
  }

  /** Frees the blocks that no tensor of the caller's needs. One may be a block that the device had no memory for. */
  freeIdle(): void {
    this.caches.freeMirrored();
    this.pool.clear();
  }

  upload({ view, cache }: Transfer, tensor: Tensor, sizes: Sizes, blockOf: BlockOf): void {
    const { buffer } = view;
    const { gpu } = this.submission;
    if (cache) this.caches.upload(buffer, sizes.of(buffer.bytes), cache, tensor);
    else if (isResident(tensor)) this.lend(buffer, elementsOn(gpu, tensor), blockOf);
    else {
      const block = blockOf(buffer);
      const identity = this.written.has(buffer) ? undefined : identityOf(tensor);
      if (identity && this.contents.get(block) === identity) return;
      block.write(gpu.device.queue, 0, bytesAs(tensor, storedTypeOf(view)));
      this.contents.set(block, identity);
    }
  }

  download(call: Transfer, { of }: Sizes, blockOf: BlockOf): Download {
    const { view } = call;
    const shape = view.shape.map(of);
    const isKept = this.kept.has(call.value);
    if (call.cache) return this.caches.download(call, shape, isKept);
    const region = denseRegion(blockOf(view.buffer), sizeOf(shape) * widthOf(view), of(view.offset) * widthOf(view));
    if (!isKept) return { region, tensorOf: (bytes) => tensorOf(bytes, storedTypeOf(view), view.dtype, shape) };
    const memory = this.holds.add(this.pool.take(region.bytes));
    copyRegion(this.submission.commands(), region, memory.block);
    return { tensorOf: () => residentIn(this.submission.gpu, Store.dense(memory.retain()), view.dtype, shape) };
  }

  /** Kernels read an input where it lies, if they can bind it as they would its slot. */
  private lend(buffer: PlanBuffer, { region, store }: GpuElements, blockOf: BlockOf): void {
    const { block, rows, bytes } = region;
    const { target } = this.submission.gpu;
    this.holds.add(store.memory.retain());
    const fits =
      block.bytes >= inVectors(rows * bytes) && block.bytes <= target.maxBindingBytes && block.bytes % 4 === 0;
    const isBindable = fits && (block.pages[0].usage & USAGE.storage) !== 0 && pagesOf(buffer, target) === 1;
    // A cache has gaps between its rows, and the same run may append to it.
    if (isBindable && !store.isCache && !this.written.has(buffer)) this.lent.set(buffer, block);
    else {
      copyRegion(this.submission.commands(), region, blockOf(buffer));
      this.contents.delete(blockOf(buffer));
    }
  }
}
