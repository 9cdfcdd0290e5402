/**
 * Gives memory to the buffers of a segment. A kernel may not read and write one GPUBuffer through two bindings, so there
 * is no arena. Buffers whose lifetimes do not overlap take turns in a slot, which is a GPUBuffer of its own.
 */
import type { PlanBuffer } from "../../../plan/buffers.ts";
import type { Sizes } from "../../../plan/sizes.ts";
import { pagesOf, type Target } from "../target.ts";
import { Block } from "./block.ts";

interface Slot {
  bytes: number;
  readonly pages: number;
  readonly buffers: PlanBuffer[];
}

/** The smallest free slot that is large enough, or else the largest, which then grows. */
function takeBest(free: Slot[], bytes: number): Slot | undefined {
  free.sort((a, b) => a.bytes - b.bytes);
  return free.splice(
    free.findIndex((slot) => slot.bytes >= bytes),
    1,
  )[0];
}

export class Slots {
  private readonly blocks = new Map<PlanBuffer, Block>();
  private readonly hasGrown = new Set<PlanBuffer>();

  /**
   * In `events`, a buffer's first mention takes memory, and its second gives it back. The host writes the `uploaded` ones
   * before any kernel of the submission runs, and may rely on them in the next run, so each has a slot to itself.
   */
  constructor(
    private readonly events: readonly PlanBuffer[],
    private readonly uploaded: ReadonlySet<PlanBuffer>,
    private readonly target: Target,
  ) {}

  blockOf(buffer: PlanBuffer): Block | undefined {
    return this.blocks.get(buffer);
  }

  /** The slots serve all sizes at which no buffer outgrows its own. */
  fits(sizes: Sizes): boolean {
    const outgrown = [...this.blocks].filter(([buffer, block]) => sizes.of(buffer.bytes) > block.bytes);
    for (const [buffer] of outgrown) this.hasGrown.add(buffer);
    return outgrown.length === 0 && (this.blocks.size > 0 || this.events.length === 0);
  }

  allocate(device: GPUDevice, sizes: Sizes): void {
    this.free();
    try {
      for (const { bytes, pages, buffers } of this.plan(sizes)) {
        const block = Block.allocate(device, this.target, bytes, pages);
        for (const buffer of buffers) this.blocks.set(buffer, block);
      }
    } catch (error) {
      this.forget();
      throw error;
    }
  }

  /** Frees all memory, and makes the next `allocate` leave no spare room. */
  forget(): void {
    this.free();
    this.hasGrown.clear();
  }

  private free(): void {
    for (const block of new Set(this.blocks.values())) block.destroy();
    this.blocks.clear();
  }

  /** A size that has grown will probably grow again, so it gets a quarter more. */
  private roomFor(buffer: PlanBuffer, sizes: Sizes): number {
    const bytes = sizes.of(buffer.bytes);
    if (!this.hasGrown.has(buffer)) return bytes;
    return Math.max(bytes, Math.min(Math.ceil(1.25 * bytes) + 2 ** 10, this.target.maxBindingBytes));
  }

  private plan(sizes: Sizes): Set<Slot> {
    const slots = new Map<PlanBuffer, Slot>();
    const free: Slot[] = [];
    for (const buffer of this.events) {
      const own = slots.get(buffer);
      if (own) {
        if (own.pages === 1 && !this.uploaded.has(buffer)) free.push(own);
        continue;
      }
      const bytes = this.roomFor(buffer, sizes);
      const pages = pagesOf(buffer, this.target);
      const mayShare = pages === 1 && !this.uploaded.has(buffer);
      const slot = (mayShare ? takeBest(free, bytes) : undefined) ?? { bytes, pages, buffers: [] };
      slot.bytes = Math.max(slot.bytes, bytes);
      slot.buffers.push(buffer);
      slots.set(buffer, slot);
    }
    return new Set(slots.values());
  }
}
