/** Runs the executables of an entry. It loads neither the graph nor the compiler, unless a node is to be interpreted. */
import type { LoadedCode } from "../../backends/cpu/contract.ts";
import type { Executable } from "../../backends/cpu/executable.ts";
import { Loader } from "../../backends/cpu/loader.ts";
import { UnsupportedError } from "../../errors.ts";
import type { Awaitable, Program } from "../../plan/backend.ts";
import { callsOf, type Plan } from "../../plan/plan.ts";
import type { InputValues } from "../../plan/sizes.ts";
import type { Value } from "../../tensor/value.ts";
import type { KernelEngine, KernelOptions } from "../options.ts";
import { Runner } from "../runner.ts";
import type { Ports } from "../session.ts";
import { type Entry, NOT_STORED, variantFor } from "./entry.ts";
import { type Sample, sampleOf } from "./samples.ts";
import type { StoredEngine } from "./stored-engine.ts";
import type { StoredTarget } from "./targets.ts";

/** An entry, with the kind of device that it is for. */
export interface Found {
  readonly entry: Entry;
  readonly target: StoredTarget;
  /** Whether it comes from a prepared folder, and not from the cache. */
  readonly isPrepared: boolean;
}

const haveSwitches = (variants: Entry["variants"]) =>
  variants.some(({ inputs }) => inputs.some((input) => input?.fact.values));

export class StoredModel {
  readonly ports: Ports;
  private readonly loader: Loader;
  private readonly runner: Runner;
  private readonly programs = new Map<Executable, Program | undefined>();
  private readonly used = new Map<Program, Sample>();
  private interpreter?: StoredEngine;

  private constructor(readonly found: Found) {
    const { ports, variants } = found.entry;
    const hasSwitches = haveSwitches(variants);
    const programFor = (inputs: InputValues, mayAssume: boolean) => {
      const program = this.programOf(variantFor(variants, inputs, mayAssume)?.executable);
      if (!program) throw NOT_STORED;
      if (!this.used.has(program)) this.used.set(program, sampleOf(inputs, mayAssume));
      return program;
    };
    this.ports = ports;
    this.loader = new Loader(found.target.createDevice());
    this.runner = new Runner({ hasSwitches, programFor }, { runnerOf: (call) => this.engine().runnerOf(call) });
  }

  /** A body that the entry has no executable for is compiled for `bodyEngine`, when a run first enters it. */
  static async open(found: Found, bodyEngine: KernelEngine, options: KernelOptions): Promise<StoredModel> {
    const { variants, bodies } = found.entry;
    const calls = variants.flatMap(({ executable }) => (executable ? callsOf(executable) : []));
    const engines = calls.some((call) => "graph" in call) ? await import("./stored-engine.ts") : undefined;
    const model = new StoredModel(found);
    const programOf = (body: Plan) => model.programOf(bodies.get(body));
    model.interpreter = engines && new engines.StoredEngine(programOf, bodyEngine, options);
    return model;
  }

  /** One for each variant that has run. */
  get samples(): Sample[] {
    return [...this.used.values()];
  }

  /**
   * Loads the first variant. Returns false if its code is gone or does not load. Where a switch chooses the variant and
   * no run has chosen this one yet, its weights wait for a run that does.
   */
  preload(): boolean {
    const { variants } = this.found.entry;
    const { executable, sample } = variants[0] ?? {};
    if (executable && !sample && haveSwitches(variants)) return this.loadCode(executable) !== undefined;
    return this.programOf(executable) !== undefined;
  }

  /** Throws `NOT_STORED` if no variant serves these inputs. */
  run(inputs: InputValues): Awaitable<Value[]> {
    return this.runner.run(inputs);
  }

  release(): void {
    this.loader.release();
    this.interpreter?.backend.release();
  }

  private engine(): StoredEngine {
    return this.interpreter as StoredEngine;
  }

  private programOf(executable: Executable | undefined): Program | undefined {
    if (executable && !this.programs.has(executable)) {
      const code = this.loadCode(executable);
      this.programs.set(executable, code && this.loader.load(executable, code));
    }
    return executable && this.programs.get(executable);
  }

  private loadCode({ code }: Executable): LoadedCode | undefined {
    try {
      return this.loader.device.load(code);
    } catch (error) {
      const isRefused = [UnsupportedError, WebAssembly.CompileError, WebAssembly.LinkError];
      if (isRefused.some((kind) => error instanceof kind)) return undefined;
      throw error;
    }
  }
}
