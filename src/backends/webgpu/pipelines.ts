import { present, UnsupportedError } from "../../errors.ts";
import type { Dispatch } from "./executable.ts";
import type { Gpu } from "./gpu.ts";

export interface Pipeline {
  readonly pipeline: GPUComputePipeline;
  readonly layout: GPUBindGroupLayout;
}

/** The compiled kernels of a session, by their code. */
export class Pipelines {
  private readonly compiled = new Map<string, Pipeline>();

  constructor(private readonly gpu: Gpu) {}

  of({ code }: Dispatch): Pipeline {
    return present(this.compiled.get(code));
  }

  /** Compiles those that are new, side by side. */
  async compile(dispatches: readonly Dispatch[]): Promise<void> {
    const fresh = new Map(dispatches.flatMap((one) => (this.compiled.has(one.code) ? [] : [[one.code, one] as const])));
    await Promise.all(Array.from(fresh.values(), (dispatch) => this.compileOne(dispatch)));
  }

  private async compileOne({ code, name: label }: Dispatch): Promise<void> {
    const reports: Promise<Error | undefined>[] = [];
    const module = this.gpu.watch(reports, (device) => device.createShaderModule({ code, label }));
    try {
      const pipeline = await this.gpu.device.createComputePipelineAsync({ layout: "auto", compute: { module }, label });
      this.compiled.set(code, { pipeline, layout: pipeline.getBindGroupLayout(0) });
    } catch (cause) {
      // A module that is refused is a bug of tgc's. A driver may also fail on a valid one.
      const message = `this GPU's driver cannot compile the ${label} kernel: ${(cause as Error).message}`;
      throw this.gpu.loss ?? (await reports[0]) ?? new UnsupportedError(message, { cause });
    }
  }
}
