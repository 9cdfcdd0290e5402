/** Runs the user's C compiler. */
import fs from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { printable, quote, UnsupportedError } from "../errors.ts";
import type { BuildHints } from "./host.ts";
import { deleteTemporary, newTemporary, withTemporary } from "./node-cache.ts";
import { cores } from "./node-cores.ts";

const builtin = process.getBuiltinModule;

export const USE_WASM = "or use the wasm engine, which needs no compiler";

export interface Cc {
  readonly program: string;
  readonly args: readonly string[];
  /** Changes when the compiler is replaced. */
  readonly identity: string;
}

/** `$CC` may have arguments, as in "ccache gcc" or "zig cc". */
const commandWords = () => (process.env.CC?.trim() || "cc").split(/\s+/);

export function findCc(): Cc | undefined {
  const [name, ...args] = commandWords();
  const folders = name.includes("/") ? [""] : (process.env.PATH ?? "").split(delimiter).filter(Boolean);
  for (const program of process.platform === "win32" ? [] : folders.map((folder) => resolve(folder, name))) {
    const stats = fs.existsSync(program) ? fs.statSync(program) : undefined;
    if (!stats?.isFile()) continue;
    return { program, args, identity: [fs.realpathSync(program), stats.size, stats.mtimeMs, ...args].join(" ") };
  }
  return undefined;
}

export function missingCc(): Error {
  const [name] = commandWords();
  const fault =
    process.platform === "win32" ? "does not run on Windows" : `needs a C compiler, and there is no ${quote(name)}`;
  return new UnsupportedError(`the native engine ${fault}: install GCC or Clang, name one in CC, ${USE_WASM}`);
}

const LINKING = ["-shared", ...(process.platform === "darwin" ? ["-undefined", "dynamic_lookup"] : [])];

/** Node cannot start several processes and wait for them synchronously, but a shell can. */
const SHELL = "/bin/sh";

/** Its arguments are a folder that holds `source.c`, the numbers of the units, and the compiler's command. */
const COMPILE_UNITS = `folder=$1 units=$2 started= failed=0
shift 2
for unit in $units; do
  "$@" -DUNIT=$unit -c -o "$folder/$unit.o" -x c - < "$folder/source.c" &
  started="$started $!"
done
for process in $started; do wait $process || failed=1; done
exit $failed`;

const compilingArgs = (cc: Cc) => [...cc.args, "-fPIC", "-w", "-pipe"];
const linkingArgs = (cc: Cc, folder: string) => [...compilingArgs(cc), ...LINKING, "-o", join(folder, "library.so")];
const FROM_STDIN = ["-x", "c", "-"];

/** If the compiler is killed, its own temporaries are then pruned with the folder. */
const environmentIn = (folder: string) => ({ ...process.env, TMPDIR: folder });

/** Returns what the compiler said if it failed, and otherwise undefined. It works in `folder`. */
function compile(cc: Cc, folder: string, source: string, flags: readonly string[], units: number): string | undefined {
  function run(program: string, args: readonly string[], input = ""): string | undefined {
    const env = environmentIn(folder);
    const { status, stderr, error } = builtin("node:child_process").spawnSync(program, args, { input, env });
    return status === 0 ? undefined : stderr?.toString().trim() || error?.message || "";
  }
  const linking = linkingArgs(cc, folder);
  if (units === 1) return run(cc.program, [...linking, ...FROM_STDIN, ...flags], source);
  fs.writeFileSync(join(folder, "source.c"), source);
  const numbers = Array.from({ length: units }, (_, unit) => unit);
  const command = [cc.program, ...compilingArgs(cc), ...flags, `-DUNITS=${units}`];
  return (
    run(SHELL, ["-c", COMPILE_UNITS, "sh", folder, numbers.join(" "), ...command]) ??
    run(cc.program, [...linking, ...numbers.map((unit) => join(folder, `${unit}.o`)), ...flags])
  );
}

/** The bytes of a shared library of this source. */
export function compileLibrary(cc: Cc, source: string, flags: readonly string[], hints: BuildHints): Uint8Array {
  const { maxUnits = 1, gccFlags = [] } = hints;
  const units = fs.existsSync(SHELL) ? Math.min(maxUnits, cores()) : 1;
  return withTemporary((folder) => {
    fs.mkdirSync(folder);
    let complaint = compile(cc, folder, source, [...flags, ...gccFlags], units);
    // Clang refuses GCC's flags before it reads the source, so trying them costs no more than asking for its name.
    if (complaint !== undefined && gccFlags.length > 0) complaint = compile(cc, folder, source, flags, units);
    const library = join(folder, "library.so");
    if (complaint === undefined && fs.existsSync(library)) return fs.readFileSync(library);
    const heading = `${quote(cc.program)} could not build the kernels: name GCC or Clang in CC, ${USE_WASM}`;
    throw new UnsupportedError([heading, ...(complaint ?? "").split("\n").slice(0, 8).map(printable)].join("\n  "));
  });
}

/** As `compileLibrary` without hints, but this thread goes on meanwhile. Undefined if the compiler fails. */
export async function compileLibraryAside(
  cc: Cc,
  source: string,
  flags: readonly string[],
): Promise<Uint8Array | undefined> {
  const folder = newTemporary();
  try {
    fs.mkdirSync(folder);
    // A pipe would be written only when the event loop turns.
    fs.writeFileSync(join(folder, "source.c"), source);
    const input = fs.openSync(join(folder, "source.c"), "r");
    const status = await new Promise((resolve, reject) => {
      const args = [...linkingArgs(cc, folder), ...FROM_STDIN, ...flags];
      builtin("node:child_process")
        .spawn(cc.program, args, { stdio: [input, "ignore", "ignore"], env: environmentIn(folder) })
        .on("error", reject)
        .on("exit", resolve);
    }).finally(() => fs.closeSync(input));
    return status === 0 ? fs.readFileSync(join(folder, "library.so")) : undefined;
  } finally {
    deleteTemporary(folder);
  }
}
