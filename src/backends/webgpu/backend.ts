import type { Backend } from "../../plan/backend.ts";
import { lifetimesOf, makersOf } from "../../plan/liveness.ts";
import { callsOf, type Plan } from "../../plan/plan.ts";
import { GPU_CAPABILITIES } from "./capabilities.ts";
import { dispatchAccesses } from "./executable.ts";
import { generate } from "./generate.ts";
import type { Gpu } from "./gpu.ts";
import { ConstantStore } from "./memory/constants.ts";
import { BlockPool, type Store } from "./memory/stores.ts";
import { Pipelines } from "./pipelines.ts";
import { GpuProgram } from "./program.ts";
import { Submission } from "./submission.ts";
import { keptOutputsOf, Transfers } from "./transfers.ts";

/** Runs plans on kernels that it generates as WGSL. */
export class GpuBackend implements Backend {
  readonly capabilities = GPU_CAPABILITIES;
  readonly threads = 1;
  readonly isAsynchronous = true;
  private readonly pipelines: Pipelines;
  private readonly constants: ConstantStore;
  private readonly pool: BlockPool;
  /** See `Caches`. The variants of the model share it, and each body has its own. */
  private readonly mirrored = new Map<number, Store>();
  private readonly programs: GpuProgram[] = [];

  /** `staysOnGpu` says, by its position, whether an output of the model is given as a `ResidentTensor`. */
  constructor(
    private readonly gpu: Gpu,
    private readonly staysOnGpu: (output: number) => boolean = () => false,
  ) {
    this.pool = new BlockPool(gpu);
    this.pipelines = new Pipelines(gpu);
    this.constants = new ConstantStore(this.pipelines);
  }

  async compile(plan: Plan): Promise<GpuProgram> {
    const { gpu, pipelines, constants, pool } = this;
    const kept = keptOutputsOf(plan, this.staysOnGpu);
    const executable = generate(plan, gpu.target, kept);
    const lifetimes = lifetimesOf(executable, dispatchAccesses);
    const submission = new Submission(gpu, executable.checks);
    await pipelines.compile([...executable.constants.values()].flatMap(makersOf));
    // The run's kernels compile while the weights load.
    const outcomes = await Promise.allSettled([
      pipelines.compile(callsOf(executable).filter((call) => call.kind === "dispatch")),
      constants.fill(executable, lifetimes.lasting, submission),
    ]);
    const failed = outcomes.find((outcome) => outcome.status === "rejected");
    if (failed) {
      submission.destroy();
      throw failed.reason;
    }
    const transfers = new Transfers(executable, kept, submission, pool, plan.isBody ? new Map() : this.mirrored);
    const program = new GpuProgram(executable, lifetimes, { pipelines, constants, submission, transfers });
    this.programs.push(program);
    return program;
  }

  release(): void {
    for (const program of this.programs.splice(0)) program.freeMemory();
    this.constants.release();
    this.pool.close();
  }
}
