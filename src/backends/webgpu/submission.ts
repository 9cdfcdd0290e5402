/** Gathers a program's commands until the host needs a result. It then submits them, and reads all results at once. */
import { UnsupportedError } from "../../errors.ts";
import { refusalOf } from "../../plan/data-checks.ts";
import type { Sizes } from "../../plan/sizes.ts";
import { tensorFromBytes } from "../../tensor/bytes.ts";
import type { NodeCheck } from "./executable.ts";
import { type Gpu, USAGE } from "./gpu.ts";
import { inWords, type Region, rangesOf } from "./memory/block.ts";
import { storageOf } from "./target.ts";

/** The size of `Status` in `wgsl/module.ts`. */
const STATUS_BYTES = 16;

/** `GPUMapMode.READ`. */
const MAP_FOR_READING = 1;

export class Submission {
  private reports: Promise<Error | undefined>[] = [];
  private encoder?: GPUCommandEncoder;
  private pass?: GPUComputePassEncoder;
  private status?: GPUBuffer;
  /** Memory that the host can map. The status comes first in the first of them. */
  private readonly readBacks: GPUBuffer[] = [];

  constructor(
    readonly gpu: Gpu,
    private readonly checks: readonly NodeCheck[],
  ) {}

  /** Makes calls to the device, whose failure the next `finish` reports. */
  watch<T>(calls: (device: GPUDevice) => T): T {
    if (this.gpu.loss) throw this.gpu.loss;
    return this.gpu.watch(this.reports, calls);
  }

  statusBuffer(): GPUBuffer {
    const usage = USAGE.storage | USAGE.copySource | USAGE.copyTarget;
    this.status ??= this.gpu.device.createBuffer({ size: STATUS_BYTES, usage });
    return this.status;
  }

  /** More workgroups than one axis allows are folded into two. */
  dispatch(pipeline: GPUComputePipeline, bindGroup: GPUBindGroup, workgroups: number): void {
    this.pass ??= this.commands().beginComputePass();
    const rows = Math.ceil(workgroups / this.gpu.target.maxWorkgroups);
    this.pass.setPipeline(pipeline);
    this.pass.setBindGroup(0, bindGroup);
    this.pass.dispatchWorkgroups(Math.ceil(workgroups / rows), rows);
  }

  /** The encoder, for commands other than dispatches. */
  commands(): GPUCommandEncoder {
    this.pass?.end();
    this.pass = undefined;
    this.encoder ??= this.gpu.device.createCommandEncoder();
    return this.encoder;
  }

  /** Drops the commands of a run that has been given up. */
  abandon(): void {
    this.pass = undefined;
    this.encoder = undefined;
  }

  /**
   * Submits the commands, waits for them, and gives the bytes of each region, or none for an absent one. It throws a
   * `TgcError` if a kernel's check has failed, if the device has been lost, or if it has had no memory for a call.
   */
  async finish(sizes: Sizes, regions: readonly (Region | undefined)[] = []): Promise<Uint8Array[]> {
    const { results, pieces, ends } = this.watch((device) => {
      const copies = this.copyOut(regions);
      device.queue.submit([this.commands().finish()]);
      this.abandon();
      return copies;
    });
    const buffers = this.readBacks.slice(0, ends.length);
    const mapping = this.watch(() =>
      Promise.allSettled(buffers.map((buffer, i) => buffer.mapAsync(MAP_FOR_READING, 0, ends[i]))),
    );
    const [mapped, failures] = await Promise.all([mapping, Promise.all(this.reports.splice(0))]);
    try {
      const refused = mapped.find((outcome) => outcome.status === "rejected");
      const failure = this.gpu.loss ?? failures.find(Boolean);
      if (failure) throw failure;
      if (refused)
        throw new UnsupportedError(
          `the GPU's results cannot be read, as its device may be lost: ${refused.reason?.message}`,
        );
      const memories = buffers.map((buffer, i) => new Uint8Array(buffer.getMappedRange(0, ends[i])));
      this.checkStatus(memories[0].slice(0, STATUS_BYTES), sizes);
      for (const { into, readBack, offset } of pieces)
        into.set(memories[readBack].subarray(offset, offset + into.length));
      return results;
    } finally {
      for (const buffer of buffers) if (buffer.mapState === "mapped") buffer.unmap();
    }
  }

  /** It can be used again, with new bind groups. */
  destroy(): void {
    this.abandon();
    this.reports = [];
    this.status?.destroy();
    this.status = undefined;
    for (const buffer of this.readBacks.splice(0)) buffer.destroy();
  }

  /** Adds commands that copy the status and the regions into the read-back buffers, and says where each piece will lie. */
  private copyOut(regions: readonly (Region | undefined)[]) {
    const { device, target } = this.gpu;
    const ends = [STATUS_BYTES];
    const results = regions.map((region) => new Uint8Array(region ? region.rows * region.bytes : 0));
    const pieces = regions.flatMap((region, index) => {
      let done = 0;
      return Array.from(region ? rangesOf(region) : [], (range) => {
        const skipped = range.offset % 4;
        const copied = inWords(skipped + range.bytes);
        if (ends[ends.length - 1] + copied > target.maxBindingBytes) ends.push(0);
        const readBack = ends.length - 1;
        const piece = { range, skipped, copied, readBack, offset: ends[readBack] + skipped };
        ends[readBack] += copied;
        done += range.bytes;
        return { ...piece, into: results[index].subarray(done - range.bytes, done) };
      });
    });
    for (const [i, end] of ends.entries()) {
      const old = this.readBacks[i];
      if (old && old.size >= end) continue;
      old?.destroy();
      // One that has grown will probably grow again.
      const size = Math.max(end, old ? Math.min(inWords(1.25 * end), target.maxBindingBytes) : 0);
      this.readBacks[i] = device.createBuffer({ size, usage: USAGE.mapRead | USAGE.copyTarget });
    }
    const commands = this.commands();
    commands.copyBufferToBuffer(this.statusBuffer(), 0, this.readBacks[0], 0, STATUS_BYTES);
    commands.clearBuffer(this.statusBuffer());
    for (const { range, skipped, copied, readBack, offset } of pieces) {
      commands.copyBufferToBuffer(
        range.buffer,
        range.offset - skipped,
        this.readBacks[readBack],
        offset - skipped,
        copied,
      );
    }
    return { results, pieces, ends };
  }

  private checkStatus(status: Uint8Array, sizes: Sizes): void {
    const [failures, number] = new Int32Array(status.buffer);
    if (failures === 0) return;
    const { node, check } = this.checks[number];
    const value = tensorFromBytes(storageOf(check.values.dtype, "temporary"), [], status.subarray(8)).get();
    throw refusalOf(node, check, value as number | bigint, sizes.of(check.size));
  }
}
