import type { Backend, Capabilities } from "../../plan/backend.ts";
import type { Plan } from "../../plan/plan.ts";
import { cpuCapabilities } from "./capabilities.ts";
import type { Device } from "./contract.ts";
import type { Executable } from "./executable.ts";
import { CodeGenerator } from "./generate.ts";
import { Loader } from "./loader.ts";
import type { CpuProgram } from "./program.ts";
import { withFlushedWeights } from "./subnormals.ts";

/**
 * Runs plans on generated kernels, as WebAssembly or as native code according to the device. Every call is synchronous.
 */
export class CpuBackend implements Backend {
  readonly capabilities: Capabilities;
  readonly threads: number;
  readonly loader: Loader;
  private readonly generator: CodeGenerator;

  /** `flushesWeights` makes subnormal weights 0 as they are loaded. */
  constructor(
    readonly device: Device,
    private readonly flushesWeights = false,
  ) {
    this.capabilities = { ...cpuCapabilities(device.target), keepsCaches: true };
    this.threads = device.threads;
    this.loader = new Loader(device);
    this.generator = new CodeGenerator({ ...device.target, hasOneThread: device.threads === 1 });
  }

  /** Generates and builds a plan's kernels. It loads no weight, but may scan one of bytes to choose its tile. */
  build(plan: Plan): Executable {
    const executable = this.generator.generate(this.flushesWeights ? withFlushedWeights(plan) : plan);
    return { ...executable, code: this.device.build(executable.code) };
  }

  compile(plan: Plan): CpuProgram {
    return this.loader.load(this.build(plan));
  }

  release(): void {
    this.loader.release();
  }
}
