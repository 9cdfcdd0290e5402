/** The user's C compiler, and the cache of what it has built. */
import fs from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { printable, quote, UnsupportedError } from "../errors.ts";
import type { Compiler } from "./host.ts";
import { attempt } from "./node-files.ts";

// Loading these takes several milliseconds, which only the native engine should pay.
const builtin = process.getBuiltinModule;

const INSTEAD = "or use the wasm engine, which needs no compiler";

/** `$CC` may have arguments, as in "ccache gcc" or "zig cc". */
function findCompiler(): { program: string; args: string[]; identity: string } {
  const [name, ...args] = (process.env.CC?.trim() || "cc").split(/\s+/);
  const folders = name.includes("/") ? [""] : (process.env.PATH ?? "").split(delimiter).filter(Boolean);
  for (const program of process.platform === "win32" ? [] : folders.map((folder) => resolve(folder, name))) {
    const stats = fs.existsSync(program) ? fs.statSync(program) : undefined;
    if (!stats?.isFile()) continue;
    return { program, args, identity: [fs.realpathSync(program), stats.size, stats.mtimeMs, ...args].join(" ") };
  }
  const fault =
    process.platform === "win32" ? "does not run on Windows" : `needs a C compiler, and there is no ${quote(name)}`;
  throw new UnsupportedError(`the native engine ${fault}: install GCC or Clang, name one in CC, ${INSTEAD}`);
}

const cacheFolder = () => resolve(process.env.XDG_CACHE_HOME || join(builtin("node:os").homedir(), ".cache"), "tgc");

function build(source: string, flags: readonly string[]): string {
  const { program, args, identity } = findCompiler();
  const linking = [
    "-shared",
    "-fPIC",
    "-w",
    ...(process.platform === "darwin" ? ["-undefined", "dynamic_lookup"] : []),
  ];
  const key = [identity, process.platform, process.arch, ...flags, source].join("\n");
  const folder = cacheFolder();
  const path = join(folder, `${builtin("node:crypto").createHash("sha256").update(key).digest("hex").slice(0, 40)}.so`);
  if (fs.existsSync(path)) return path;
  attempt("write", folder, () => fs.mkdirSync(folder, { recursive: true, mode: 0o700 }));
  // Another process may be building the same library. Each writes its own file, and a rename is atomic.
  const temporary = `${path}.${builtin("node:crypto").randomUUID()}.tmp`;
  try {
    const command = [...args, ...linking, "-o", temporary, "-x", "c", "-", ...flags];
    const { status, stderr, error } = builtin("node:child_process").spawnSync(program, command, { input: source });
    if (status !== 0) {
      const said = (stderr?.toString().trim() || error?.message || "").split("\n").slice(0, 8).map(printable);
      throw new UnsupportedError(
        [`${quote(program)} could not build the kernels: name GCC or Clang in CC, ${INSTEAD}`, ...said].join("\n  "),
      );
    }
    attempt("write", path, () => fs.renameSync(temporary, path));
    return path;
  } finally {
    fs.rmSync(temporary, { force: true });
  }
}

const unloadable = (path: string, reason: string) =>
  new UnsupportedError(
    `cannot load ${quote(path)}: ${printable(reason)}\n  delete it to have it built again, ${INSTEAD}`,
  );

export const compiler: Compiler = {
  architecture: process.arch,
  build,
  unloadable,
  loadAddon(path) {
    const module = { exports: {} };
    try {
      process.dlopen(module, path);
    } catch (error) {
      throw unloadable(path, (error as Error).message);
    }
    return module.exports;
  },
};
