/** The user's C compiler, and the cache of what it has built. */
import fs from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { InputError, printable, quote, UnsupportedError } from "../errors.ts";
import type { Compiler } from "./host.ts";
import { attempt, readFile } from "./node-files.ts";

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

function cachePath(key: string, extension: string): string {
  const whole = [findCompiler().identity, process.platform, process.arch, key].join("\n");
  return join(
    cacheFolder(),
    builtin("node:crypto").createHash("sha256").update(whole).digest("hex").slice(0, 40) + extension,
  );
}

/** Another process may be making the same file. Each writes its own, and a rename is atomic. */
function publish(path: string, write: (temporary: string) => void): void {
  const temporary = `${path}.${builtin("node:crypto").randomUUID()}.tmp`;
  try {
    attempt("write", cacheFolder(), () => fs.mkdirSync(cacheFolder(), { recursive: true, mode: 0o700 }));
  } catch (error) {
    (error as Error).message += "; set XDG_CACHE_HOME to a folder for the native engine's cache";
    throw error;
  }
  try {
    attempt("write", path, () => write(temporary));
    attempt("write", path, () => fs.renameSync(temporary, path));
  } finally {
    fs.rmSync(temporary, { force: true });
  }
}

const LINKING = ["-shared", "-fPIC", "-w", ...(process.platform === "darwin" ? ["-undefined", "dynamic_lookup"] : [])];

function build(source: string, flags: readonly string[]): string {
  const path = cachePath([...flags, source].join("\n"), ".so");
  if (fs.existsSync(path)) return path;
  publish(path, (temporary) => {
    const { program, args } = findCompiler();
    const command = [...args, ...LINKING, "-o", temporary, "-x", "c", "-", ...flags];
    const { status, stderr, error } = builtin("node:child_process").spawnSync(program, command, { input: source });
    if (status === 0) return;
    const said = (stderr?.toString().trim() || error?.message || "").split("\n").slice(0, 8).map(printable);
    throw new UnsupportedError(
      [`${quote(program)} could not build the kernels: name GCC or Clang in CC, ${INSTEAD}`, ...said].join("\n  "),
    );
  });
  return path;
}

const DIGEST_BYTES = 32;
const digestOf = (bytes: Uint8Array) => builtin("node:crypto").createHash("sha256").update(bytes).digest();

function remember(key: string, parts: readonly Uint8Array[]): void {
  const bytes = Buffer.concat(parts);
  try {
    publish(cachePath(key, ".plan"), (temporary) =>
      fs.writeFileSync(temporary, Buffer.concat([digestOf(bytes), bytes])),
    );
  } catch (error) {
    // A cache that is read-only or full costs the next process time, and nothing else.
    if (!(error instanceof InputError)) throw error;
  }
}

function recall(key: string): Uint8Array | undefined {
  const path = cachePath(key, ".plan");
  const stored = fs.existsSync(path) ? readFile(path) : undefined;
  const bytes = stored?.subarray(DIGEST_BYTES);
  return stored && bytes && digestOf(bytes).equals(stored.subarray(0, DIGEST_BYTES)) ? bytes : undefined;
}

const unloadable = (path: string, reason: string) =>
  new UnsupportedError(
    `cannot load ${quote(path)}: ${printable(reason)}\n  delete it to have it built again, ${INSTEAD}`,
  );

export const compiler: Compiler = {
  architecture: process.arch,
  build,
  remember,
  recall,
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
