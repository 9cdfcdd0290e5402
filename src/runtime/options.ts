import { host } from "#host";
import { InputError, quote } from "../errors.ts";
import type { OptionTable } from "../options.ts";

export const ENGINES = ["wasm", "native", "reference"] as const;

export interface CompileOptions {
  /** `wasm` by default. */
  readonly engine?: (typeof ENGINES)[number];
  /** By default, as many as the machine offers. The results are the same for any number. */
  readonly threads?: number;
}

export const COMPILE_OPTIONS: OptionTable<CompileOptions> = { engine: "string", threads: "other" };

export function settled({ engine = "wasm", threads = host.cores() }: CompileOptions): Required<CompileOptions> {
  if (!ENGINES.includes(engine)) throw new InputError(`there is no engine ${quote(engine)}; use ${ENGINES.join(", ")}`);
  if (!Number.isInteger(threads) || threads < 1)
    throw new InputError(`threads must be a whole number from 1, not ${threads}`);
  return { engine, threads };
}
