import { spawnSync } from "node:child_process";

const [program] = (process.env.CC?.trim() || "cc").split(/\s+/);

/** Without one, the tests of the native engine are skipped. */
export const hasCompiler = process.platform !== "win32" && spawnSync(program, ["--version"]).status === 0;

export const ENGINES = ["reference", "wasm", ...(hasCompiler ? ["native"] : [])];

/** The share of random cases that run on the native engine. `.ci/run` raises it, and NATIVE=100 gives it all of them. */
export const NATIVE_PERCENT = hasCompiler ? Number(process.env.NATIVE ?? 4) : 0;
