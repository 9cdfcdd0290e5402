/** A model that is compiled in this process, and that notes what a stored entry needs. It is loaded on demand. */
import type { CpuProgram } from "../backends/cpu/program.ts";
import { present } from "../errors.ts";
import type { Model } from "../graph/model.ts";
import { type Awaitable, withoutWaiting } from "../plan/backend.ts";
import type { InputValues } from "../plan/sizes.ts";
import type { Value } from "../tensor/value.ts";
import { type Compiled, createBackend, onBackend } from "./compile.ts";
import type { KernelEngine, KernelOptions } from "./options.ts";
import { Runner } from "./runner.ts";
import type { Ports } from "./session.ts";
import { bodyPlansOf } from "./stored/build.ts";
import { type Entry, NOT_STORED, type StoredVariant, storedVariant, variantFor } from "./stored/entry.ts";
import { type Sample, sampleOf } from "./stored/samples.ts";

export class CompiledModel {
  readonly ports: Ports;
  private readonly parts: Compiled;
  private readonly runner: Runner;
  private readonly used = new Map<CpuProgram, Sample>();

  /** With `only`, a run that none of those variants accepts throws `NOT_STORED`. */
  constructor(model: Model, engine: KernelEngine, options: KernelOptions, only?: readonly StoredVariant[]) {
    this.parts = withoutWaiting(onBackend(model, () => createBackend(engine, options), { isLazy: true }));
    this.ports = this.parts.ports;
    const variants = present(this.parts.variants);
    const context = present(this.parts.engine);
    const programFor = (inputs: InputValues, mayAssume: boolean) => {
      if (only && !variantFor(only, inputs, mayAssume)) throw NOT_STORED;
      const program = context.compile(variants.planFor(inputs, mayAssume)) as CpuProgram;
      if (!this.used.has(program)) this.used.set(program, sampleOf(inputs, mayAssume));
      return program;
    };
    this.runner = new Runner({ hasSwitches: variants.hasSwitches, programFor }, context);
  }

  /** One for each variant that has run. */
  get samples(): Sample[] {
    return [...this.used.values()];
  }

  get variantCount(): number {
    return this.used.size;
  }

  /** Compiles the plan for the declared inputs, if there is one. */
  preload(): void {
    const plan = this.parts.variants?.declaredPlan();
    if (plan) this.parts.engine?.compile(plan);
  }

  run(inputs: InputValues): Awaitable<Value[]> {
    return this.runner.run(inputs);
  }

  /** The variants that have run, with the bodies that they have entered. */
  entry(): Entry {
    const bodies = [...this.used.keys()]
      .flatMap(({ outline }) => bodyPlansOf(outline))
      .flatMap((plan) => {
        const program = this.parts.engine?.programOf(plan) as CpuProgram | undefined;
        return program ? [[plan, program.outline] as const] : [];
      });
    const variants = [...this.used].map(([{ outline }, sample]) => storedVariant(outline, sample));
    return { ports: this.ports, variants, bodies: new Map(bodies) };
  }

  release(): void {
    this.parts.runnable.release();
  }
}
