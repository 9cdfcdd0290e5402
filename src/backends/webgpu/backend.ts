import type { Backend } from "../../plan/backend.ts";
import { lifetimesOf, makersOf } from "../../plan/liveness.ts";
import { callsOf, type Plan } from "../../plan/plan.ts";
import { GPU_CAPABILITIES } from "./capabilities.ts";
import { dispatchAccesses } from "./executable.ts";
import { generate } from "./generate.ts";
import type { Gpu } from "./gpu.ts";
import { ConstantStore } from "./memory/constants.ts";
import { Pipelines } from "./pipelines.ts";
import { GpuProgram } from "./program.ts";
import { Submission } from "./submission.ts";

/** Runs plans on kernels that it generates as WGSL. */
export class GpuBackend implements Backend {
  readonly capabilities = GPU_CAPABILITIES;
  readonly threads = 1;
  private readonly pipelines: Pipelines;
  private readonly constants: ConstantStore;
  private readonly programs: GpuProgram[] = [];

  constructor(private readonly gpu: Gpu) {
    this.pipelines = new Pipelines(gpu);
    this.constants = new ConstantStore(this.pipelines);
  }

  async compile(plan: Plan): Promise<GpuProgram> {
    const { gpu, pipelines, constants } = this;
    const executable = generate(plan, gpu.target);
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
    const program = new GpuProgram(executable, lifetimes, pipelines, constants, submission);
    this.programs.push(program);
    return program;
  }

  release(): void {
    for (const program of this.programs.splice(0)) program.freeMemory();
    this.constants.release();
  }
}
