import { host } from "#host";
import { InputError, quote } from "../errors.ts";
import type { OptionTable } from "../options.ts";

export const ENGINES = ["wasm", "native", "auto", "webgpu", "reference"] as const;

export type EngineName = (typeof ENGINES)[number];

/** The engines that generate kernels for the CPU. `auto` is on one of them at any time. */
export type KernelEngine = "wasm" | "native";

export interface CompileOptions {
  /** `wasm` by default. */
  readonly engine?: EngineName;
  /** For `wasm` and `native`. By default, one for each core, up to 16. The results are the same for any number. */
  readonly threads?: number;
  /**
   * Lets kernels take subnormal floats for 0, as CPUs are many times slower on those. `native` does so in all its
   * arithmetic, `wasm` only for weights, and `reference` not at all. It is off by default. A GPU may take them for 0
   * either way.
   */
  readonly flushSubnormals?: boolean;
}

/** What a device is made with. */
export interface KernelOptions {
  readonly threads: number;
  readonly flushSubnormals: boolean;
}

export const COMPILE_OPTIONS: OptionTable<CompileOptions> = {
  engine: "string",
  threads: "other",
  flushSubnormals: "boolean",
};

export function settled(options: CompileOptions): Required<CompileOptions> {
  const { engine = "wasm", threads = host.cores(), flushSubnormals = false } = options;
  if (!ENGINES.includes(engine)) throw new InputError(`there is no engine ${quote(engine)}; use ${ENGINES.join(", ")}`);
  if (!Number.isInteger(threads) || threads < 1)
    throw new InputError(`threads must be a whole number from 1, not ${threads}`);
  return { engine, threads, flushSubnormals };
}
