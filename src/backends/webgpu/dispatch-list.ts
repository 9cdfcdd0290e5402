/** Dispatches with their arguments and their bind groups, which are kept from one run to the next. */
import type { PlanBuffer } from "../../plan/buffers.ts";
import type { HostCall } from "../../plan/plan.ts";
import type { Sizes } from "../../plan/sizes.ts";
import type { Dispatch } from "./executable.ts";
import { USAGE } from "./gpu.ts";
import type { Block } from "./memory/block.ts";
import type { Pipelines } from "./pipelines.ts";
import type { Submission } from "./submission.ts";
import { VECTOR_BYTES } from "./target.ts";
import { requireInt32 } from "./wgsl/shader.ts";

/** The alignment of a uniform binding that every adapter accepts. */
const ARGUMENT_ALIGNMENT = 256;

const bytesOfArguments = ({ args }: Dispatch) => VECTOR_BYTES * Math.ceil(args.length / 4);

interface Entry {
  readonly dispatch: Dispatch;
  /** Where its arguments lie, in bytes. */
  readonly offset: number;
  workgroups: number;
  bindGroup?: GPUBindGroup;
  /** What the bind group was made of. */
  blocks: readonly Block[];
}

/** Its methods call the device, so they belong within `Submission.watch`. */
export class DispatchList {
  /** By the index of the call. A host call has none. */
  private readonly entries: (Entry | undefined)[];
  private readonly values: Int32Array<ArrayBuffer>;
  private uniforms?: GPUBuffer;

  constructor(
    calls: readonly (Dispatch | HostCall)[],
    private readonly pipelines: Pipelines,
    private readonly submission: Submission,
  ) {
    let end = 0;
    this.entries = calls.map((dispatch) => {
      if (dispatch.kind !== "dispatch") return undefined;
      const offset = end;
      end += ARGUMENT_ALIGNMENT * Math.ceil(bytesOfArguments(dispatch) / ARGUMENT_ALIGNMENT);
      return { dispatch, offset, workgroups: 0, blocks: [] };
    });
    this.values = new Int32Array(end / 4);
  }

  /** Writes the arguments for new sizes. */
  resize({ of }: Sizes): void {
    const { values } = this;
    if (values.length === 0) return;
    for (const entry of this.entries) {
      if (!entry) continue;
      const { args, workgroups } = entry.dispatch;
      entry.workgroups = of(workgroups);
      for (let i = 0; entry.workgroups > 0 && i < args.length; i++)
        values[entry.offset / 4 + i] = requireInt32(of(args[i]));
    }
    const { device } = this.submission.gpu;
    this.uniforms ??= device.createBuffer({ size: values.byteLength, usage: USAGE.uniform | USAGE.copyTarget });
    device.queue.writeBuffer(this.uniforms, 0, values);
  }

  /** Adds the dispatches from `first` up to `end` to the submission. */
  record(first: number, end: number, blockOf: (buffer: PlanBuffer) => Block): void {
    for (let index = first; index < end; index++) {
      const entry = this.entries[index] as Entry;
      if (entry.workgroups <= 0) continue;
      const { dispatch, blocks } = entry;
      if (!entry.bindGroup || dispatch.bound.some((buffer, slot) => blockOf(buffer) !== blocks[slot])) {
        entry.blocks = dispatch.bound.map(blockOf);
        entry.bindGroup = this.bindGroupOf(entry);
      }
      this.submission.dispatch(this.pipelines.of(dispatch).pipeline, entry.bindGroup, entry.workgroups);
    }
  }

  /** It can be used again after a `resize`. */
  destroy(): void {
    this.uniforms?.destroy();
    this.uniforms = undefined;
    for (const entry of this.entries) if (entry) entry.bindGroup = undefined;
  }

  private bindGroupOf({ dispatch, offset, blocks }: Entry): GPUBindGroup {
    const { submission } = this;
    const storage = [
      ...blocks.flatMap(({ pages }) => pages),
      ...(dispatch.hasChecks ? [submission.statusBuffer()] : []),
    ];
    const resources = [
      { buffer: this.uniforms as GPUBuffer, offset, size: bytesOfArguments(dispatch) },
      ...storage.map((buffer) => ({ buffer })),
    ];
    const entries = resources.map((resource, binding) => ({ binding, resource }));
    return submission.gpu.device.createBindGroup({ layout: this.pipelines.of(dispatch).layout, entries });
  }
}
