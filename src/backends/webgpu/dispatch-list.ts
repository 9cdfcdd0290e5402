/** Dispatches with their arguments and their bind groups, which are kept from one run to the next. */
import { keyOf } from "../../dims/index.ts";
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

/** The arguments of some dispatches. The layers of a model mostly have the same, and so new sizes cost little. */
interface Arguments {
  /** The first dispatch that has them. */
  readonly dispatch: Dispatch;
  /** Where they lie, in bytes. */
  readonly offset: number;
  workgroups: number;
}

interface Entry {
  readonly dispatch: Dispatch;
  readonly args: Arguments;
  bindGroup?: GPUBindGroup;
  /** What the bind group was made of. */
  blocks: readonly Block[];
}

/** Its methods call the device, so they belong within `Submission.watch`. */
export class DispatchList {
  /** By the index of the call. A host call has none. */
  private readonly entries: (Entry | undefined)[];
  private readonly distinctArguments = new Map<string, Arguments>();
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
      const key = JSON.stringify([dispatch.workgroups, ...dispatch.args].map(keyOf));
      let args = this.distinctArguments.get(key);
      if (!args) {
        args = { dispatch, offset: end, workgroups: 0 };
        this.distinctArguments.set(key, args);
        end += ARGUMENT_ALIGNMENT * Math.ceil(bytesOfArguments(dispatch) / ARGUMENT_ALIGNMENT);
      }
      return { dispatch, args, blocks: [] };
    });
    this.values = new Int32Array(end / 4);
  }

  /** Writes the arguments for new sizes. */
  resize({ of }: Sizes): void {
    const { values } = this;
    if (values.length === 0) return;
    for (const shared of this.distinctArguments.values()) {
      const { args, workgroups } = shared.dispatch;
      shared.workgroups = of(workgroups);
      if (shared.workgroups > 0) values.set(args.map(of).map(requireInt32), shared.offset / 4);
    }
    const { device } = this.submission.gpu;
    this.uniforms ??= device.createBuffer({ size: values.byteLength, usage: USAGE.uniform | USAGE.copyTarget });
    device.queue.writeBuffer(this.uniforms, 0, values);
  }

  /** Adds the dispatches from `first` up to `end` to the submission. */
  record(first: number, end: number, blockOf: (buffer: PlanBuffer) => Block): void {
    for (let index = first; index < end; index++) {
      const entry = this.entries[index] as Entry;
      const { dispatch, args, blocks } = entry;
      if (args.workgroups <= 0) continue;
      if (!entry.bindGroup || dispatch.bound.some((buffer, slot) => blockOf(buffer) !== blocks[slot])) {
        entry.blocks = dispatch.bound.map(blockOf);
        entry.bindGroup = this.bindGroupOf(entry);
      }
      this.submission.dispatch(this.pipelines.of(dispatch).pipeline, entry.bindGroup, args.workgroups);
    }
  }

  /** It can be used again after a `resize`. */
  destroy(): void {
    this.uniforms?.destroy();
    this.uniforms = undefined;
    for (const entry of this.entries) if (entry) entry.bindGroup = undefined;
  }

  private bindGroupOf({ dispatch, args: { offset }, blocks }: Entry): GPUBindGroup {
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
