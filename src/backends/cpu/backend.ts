import type { Backend, Capabilities } from "../../plan/backend.ts";
import type { Plan } from "../../plan/plan.ts";
import { cpuCapabilities } from "./capabilities.ts";
import type { Device } from "./contract.ts";
import type { Executable } from "./executable.ts";
import { CodeGenerator } from "./generate.ts";
import { Loader } from "./loader.ts";
import type { CpuProgram } from "./program.ts";

/**
 * Runs plans on generated kernels, as WebAssembly or as native code according to the device. Every call is synchronous.
 */
export class CpuBackend implements Backend {
  readonly capabilities: Capabilities;
  readonly threads: number;
  readonly loader: Loader;
  private readonly generator: CodeGenerator;

  constructor(readonly device: Device) {
    this.capabilities = { ...cpuCapabilities(device.target), keepsCaches: true };
    this.threads = device.threads;
    this.loader = new Loader(device);
    this.generator = new CodeGenerator(device.target);
  }

  /** Generates and builds a plan's kernels. It reads no weight. */
  build(plan: Plan): Executable {
    const executable = this.generator.generate(plan);
    return { ...executable, code: this.device.build(executable.code) };
  }

  compile(plan: Plan): CpuProgram {
    return this.loader.load(this.build(plan));
  }

  release(): void {
    this.loader.release();
  }
}
