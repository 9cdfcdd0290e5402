/** An executable that is loaded on a device. Its kernels are only recorded, until a download needs their results. */
import { InputError } from "../../errors.ts";
import type { Awaitable, Program, Watcher } from "../../plan/backend.ts";
import type { PlanBuffer } from "../../plan/buffers.ts";
import type { Lifetimes } from "../../plan/liveness.ts";
import type { HostCall, Transfer } from "../../plan/plan.ts";
import { NO_SIZES, type Sizes } from "../../plan/sizes.ts";
import { sizeOf } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { DispatchList } from "./dispatch-list.ts";
import type { Dispatch, Executable } from "./executable.ts";
import type { Block } from "./memory/block.ts";
import type { ConstantStore } from "./memory/constants.ts";
import { Slots } from "./memory/slots.ts";
import { bytesAs, tensorOf } from "./memory/stored-bytes.ts";
import type { Pipelines } from "./pipelines.ts";
import type { Submission } from "./submission.ts";
import { storedTypeOf, widthOf } from "./target.ts";

interface LoadedSegment {
  readonly calls: readonly (Dispatch | HostCall)[];
  readonly slots: Slots;
  readonly dispatches: DispatchList;
  /** The sizes that its memory and its arguments are for. */
  sizes?: Sizes;
}

export class GpuProgram implements Program {
  private readonly segments: readonly LoadedSegment[];
  /** The slots of the segment in which each buffer is first touched. */
  private readonly homes = new Map<PlanBuffer, Slots>();
  /** The tensors of the last read-back that have not been asked for yet, by the index of the call. */
  private readonly downloaded = new Map<number, Tensor>();
  private segment: LoadedSegment;
  private sizes = NO_SIZES;

  constructor(
    readonly outline: Executable,
    { events }: Lifetimes,
    pipelines: Pipelines,
    private readonly constants: ConstantStore,
    private readonly submission: Submission,
  ) {
    this.segments = outline.segments.map(({ calls }, index) => {
      const uploaded = new Set(calls.flatMap((call) => (call.kind === "upload" ? call.view.buffer : [])));
      const slots = new Slots(events[index], uploaded, submission.gpu.target);
      for (const buffer of events[index]) this.homes.set(buffer, slots);
      return { calls, slots, dispatches: new DispatchList(calls, pipelines, submission) };
    });
    this.segment = this.segments[0];
  }

  bind(index: number, sizes: Sizes): void {
    if (index === 0) this.submission.abandon();
    this.downloaded.clear();
    const segment = this.segments[index];
    this.segment = segment;
    this.sizes = sizes;
    if (segment.sizes === sizes) return;
    segment.sizes = undefined;
    this.submission.watch((device) => {
      if (!segment.slots.fits(sizes)) segment.slots.allocate(device, sizes);
      segment.dispatches.resize(sizes);
    });
    segment.sizes = sizes;
  }

  run(first: number, end: number, watcher?: Watcher): Awaitable<void> {
    if (watcher) return this.runWatched(first, end, watcher);
    this.submission.watch(() => this.segment.dispatches.record(first, end, this.blockOf));
  }

  upload(call: number, tensor: Tensor): void {
    const { view } = this.segment.calls[call] as Transfer;
    const bytes = bytesAs(tensor, storedTypeOf(view));
    this.submission.watch(({ queue }) => this.blockOf(view.buffer).write(queue, 0, bytes));
  }

  download(call: number): Awaitable<Tensor> {
    const take = () => {
      const tensor = this.downloaded.get(call) as Tensor;
      this.downloaded.delete(call);
      return tensor;
    };
    return this.downloaded.has(call) ? take() : this.readBack(call).then(take);
  }

  /** Frees all but the constants. The next run allocates afresh. */
  freeMemory(): void {
    this.submission.destroy();
    for (const segment of this.segments) {
      segment.slots.forget();
      segment.dispatches.destroy();
      segment.sizes = undefined;
    }
  }

  private readonly blockOf = (buffer: PlanBuffer): Block =>
    this.homes.get(buffer)?.blockOf(buffer) ?? this.constants.blockOf(buffer);

  /** Does the downloads that stand in a row from `first` on. */
  private async readBack(first: number): Promise<void> {
    const { calls } = this.segment;
    const { of } = this.sizes;
    let end = first;
    while (calls[end]?.kind === "download") end++;
    const views = calls.slice(first, end).map((call) => (call as Transfer).view);
    const extracts = views.map((view) => ({
      block: this.blockOf(view.buffer),
      offset: of(view.offset) * widthOf(view),
      bytes: sizeOf(view.shape.map(of)) * widthOf(view),
    }));
    for (const [i, bytes] of (await this.finish(extracts)).entries()) {
      const view = views[i];
      this.downloaded.set(first + i, tensorOf(bytes, storedTypeOf(view), view.dtype, view.shape.map(of)));
    }
  }

  /** A buffer that the device had no memory for would fail every later run, so none is kept after such a failure. */
  private async finish(extracts?: Parameters<Submission["finish"]>[1]): Promise<Uint8Array[]> {
    try {
      return await this.submission.finish(this.sizes, extracts);
    } catch (error) {
      if (!(error instanceof InputError)) this.freeMemory();
      throw error;
    }
  }

  /** Each dispatch is a submission of its own, so its time includes a round trip to the device. */
  private async runWatched(first: number, end: number, watcher: Watcher): Promise<void> {
    const { of } = this.sizes;
    for (let index = first; index < end; index++) {
      const dispatch = this.segment.calls[index] as Dispatch;
      watcher.begin();
      this.run(index, index + 1);
      await this.finish();
      watcher.end(dispatch, of(dispatch.workgroups) > 0 ? of(dispatch.flops) : undefined);
    }
  }
}
