/** An executable that is loaded on a device. Its kernels are only recorded, until a download needs their results. */
import { InputError, present } from "../../errors.ts";
import { checkInterrupt } from "../../interruption.ts";
import type { Awaitable, Program, Watcher } from "../../plan/backend.ts";
import type { PlanBuffer } from "../../plan/buffers.ts";
import type { Lifetimes } from "../../plan/liveness.ts";
import type { HostCall, Transfer } from "../../plan/plan.ts";
import { NO_SIZES, type Sizes } from "../../plan/sizes.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { DispatchList } from "./dispatch-list.ts";
import type { Dispatch, Executable } from "./executable.ts";
import { type Block, denseRegion } from "./memory/block.ts";
import type { ConstantStore } from "./memory/constants.ts";
import { Slots } from "./memory/slots.ts";
import { bytesAs } from "./memory/stored-bytes.ts";
import type { Pipelines } from "./pipelines.ts";
import { DISPATCHES_PER_WAIT, type RecordingOrder, recordingOrder } from "./repeats.ts";
import type { Submission } from "./submission.ts";
import type { Transfers } from "./transfers.ts";

interface LoadedSegment {
  readonly calls: readonly (Dispatch | HostCall)[];
  readonly slots: Slots;
  readonly tables: readonly PlanBuffer[];
  readonly dispatches: DispatchList;
  /** The sizes that its memory and its arguments are for. */
  sizes?: Sizes;
}

export interface ProgramParts {
  readonly pipelines: Pipelines;
  readonly constants: ConstantStore;
  readonly submission: Submission;
  readonly transfers: Transfers;
}

export class GpuProgram implements Program {
  private readonly segments: readonly LoadedSegment[];
  /** The slots of the segment in which each buffer is first touched. */
  private readonly homes = new Map<PlanBuffer, Slots>();
  /** The tensors of the last read-back that have not been asked for yet, by the index of the call. */
  private readonly downloaded = new Map<number, Tensor>();
  private readonly constants: ConstantStore;
  private readonly submission: Submission;
  private readonly transfers: Transfers;
  private segment: LoadedSegment;
  private sizes = NO_SIZES;

  constructor(
    readonly outline: Executable,
    { events }: Lifetimes,
    { pipelines, constants, submission, transfers }: ProgramParts,
  ) {
    this.constants = constants;
    this.submission = submission;
    this.transfers = transfers;
    this.segments = outline.segments.map(({ calls }, index) => {
      const uploaded = calls.flatMap((call) => (call.kind === "upload" ? call.view.buffer : []));
      const own = events[index].filter(({ role }) => role !== "cache");
      const tables = [...new Set(own)].filter((buffer) => outline.tables.has(buffer));
      const slots = new Slots(own, new Set([...uploaded, ...tables]), submission.gpu.target);
      for (const buffer of own) this.homes.set(buffer, slots);
      return { calls, slots, tables, dispatches: new DispatchList(calls, pipelines, submission) };
    });
    this.segment = this.segments[0];
  }

  bind(index: number, sizes: Sizes): void {
    if (index === 0) this.forgetRun();
    this.downloaded.clear();
    const segment = this.segments[index];
    this.segment = segment;
    this.sizes = sizes;
    if (segment.sizes === sizes) return;
    segment.sizes = undefined;
    this.submission.watch((device) => {
      if (!segment.slots.fits(sizes)) segment.slots.allocate(device, sizes);
      segment.dispatches.resize(sizes);
      for (const buffer of segment.tables) {
        const table = present(this.outline.tables.get(buffer))(sizes);
        this.blockOf(buffer).write(device.queue, 0, bytesAs(table, buffer.storage));
      }
    });
    segment.sizes = sizes;
  }

  run(first: number, end: number, watcher?: Watcher): Awaitable<void> {
    // A watcher sees only the turns that run.
    const order = recordingOrder(this.segment.calls, first, end, this.sizes, watcher ? 0 : DISPATCHES_PER_WAIT);
    return watcher ? this.runWatched(order, watcher) : this.record(order);
  }

  upload(call: number, tensor: Tensor): void {
    this.submission.watch(() =>
      this.transfers.upload(this.segment.calls[call] as Transfer, tensor, this.sizes, this.blockOf),
    );
  }

  download(call: number): Awaitable<Tensor> {
    const take = () => {
      const tensor = this.downloaded.get(call) as Tensor;
      this.downloaded.delete(call);
      return tensor;
    };
    return this.downloaded.has(call) ? take() : this.readBack(call).then(take);
  }

  /** A buffer that the device had no memory for would fail every later run, so only a bad input leaves the buffers. */
  endRun(error?: unknown): void {
    if (error === undefined || error instanceof InputError) this.forgetRun();
    else this.freeMemory();
  }

  /** Frees all but the constants. The next run allocates afresh. */
  freeMemory(): void {
    this.forgetRun();
    this.transfers.freeIdle();
    this.submission.destroy();
    for (const segment of this.segments) {
      segment.slots.forget();
      segment.dispatches.destroy();
      segment.sizes = undefined;
    }
  }

  private readonly blockOf = (buffer: PlanBuffer): Block =>
    this.transfers.lentTo(buffer) ?? this.homes.get(buffer)?.blockOf(buffer) ?? this.constants.blockOf(buffer);

  private forgetRun(): void {
    this.submission.abandon();
    this.transfers.endRun();
  }

  /** Does the downloads that stand in a row from `first` on. */
  private async readBack(first: number): Promise<void> {
    const { calls } = this.segment;
    let end = first;
    while (calls[end]?.kind === "download") end++;
    const downloads = this.submission.watch(() =>
      calls.slice(first, end).map((call) => this.transfers.download(call as Transfer, this.sizes, this.blockOf)),
    );
    const results = await this.submission.finish(
      this.sizes,
      downloads.map(({ region }) => region),
    );
    for (const [i, { tensorOf }] of downloads.entries()) this.downloaded.set(first + i, tensorOf(results[i]));
  }

  /** `isOpen` answers the question at which the order has stopped. */
  private record(order: RecordingOrder, isOpen = true): Awaitable<void> {
    const gate = this.submission.watch(() => {
      for (let step = order.next(isOpen); !step.done; step = order.next(true)) {
        if (typeof step.value !== "number") return step.value;
        this.recordOne(step.value);
      }
    });
    if (gate) return this.readGate(gate).then((answer) => this.record(order, answer));
  }

  private recordOne(index: number): void {
    this.segment.dispatches.record(index, index + 1, this.blockOf);
  }

  private async readGate(gate: PlanBuffer): Promise<boolean> {
    const [word] = await this.submission.finish(this.sizes, [denseRegion(this.blockOf(gate), 4)]);
    checkInterrupt();
    return word[0] !== 0;
  }

  /** Each dispatch is a submission of its own, so its time includes a round trip to the device. */
  private async runWatched(order: RecordingOrder, watcher: Watcher): Promise<void> {
    const { of } = this.sizes;
    for (let step = order.next(true); !step.done; ) {
      const { value } = step;
      if (typeof value !== "number") {
        step = order.next(await this.readGate(value));
        continue;
      }
      const dispatch = this.segment.calls[value] as Dispatch;
      watcher.begin();
      this.submission.watch(() => this.recordOne(value));
      await this.submission.finish(this.sizes);
      watcher.end(dispatch, of(dispatch.workgroups) > 0 ? of(dispatch.flops) : undefined);
      step = order.next(true);
    }
  }
}
