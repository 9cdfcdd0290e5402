/** Shared libraries of C source: from the cache, or else built with the user's compiler. */
import { basename } from "node:path";
import { InputError, printable, quote, UnsupportedError } from "../errors.ts";
import type { BuildHints, Compiler } from "./host.ts";
import { findLibrary, isDamaged, type Library, recall, remember, storeLibrary } from "./node-cache.ts";
import { type Cc, compileLibrary, compileLibraryAside, findCc, missingCc, USE_WASM } from "./node-cc.ts";

/** The libraries that have been built of one source, the latest first. */
type Builds = [compilerIdentity: string, libraryName: string][];

const MAX_BUILDS = 4;

function firstUndamaged(builds: Builds): Library | undefined {
  for (const [, name] of builds) {
    const library = findLibrary(name);
    if (library) return library;
  }
  return undefined;
}

const keyOf = (source: string, flags: readonly string[], { gccFlags = [] }: BuildHints = {}) =>
  [...flags, ...gccFlags, source].join("\n");

function buildsOf(key: string): Builds {
  const record = recall(key, "builds");
  return record ? JSON.parse(new TextDecoder().decode(record)) : [];
}

const ownLibrary = (builds: Builds, cc: Cc | undefined) =>
  firstUndamaged(builds.filter(([identity]) => identity === cc?.identity));

const othersBuilds = (builds: Builds, cc: Cc | undefined) => builds.filter(([identity]) => identity !== cc?.identity);

function store(key: string, cc: Cc, bytes: Uint8Array): Library {
  const library = storeLibrary(bytes);
  const updated: Builds = [[cc.identity, basename(library.path)], ...othersBuilds(buildsOf(key), cc)];
  remember(key, [Buffer.from(JSON.stringify(updated.slice(0, MAX_BUILDS)))], "builds");
  return library;
}

async function buildAhead(source: string, flags: readonly string[]): Promise<void> {
  const key = keyOf(source, flags);
  try {
    const cc = findCc();
    if (!cc || ownLibrary(buildsOf(key), cc)) return;
    const bytes = await compileLibraryAside(cc, source, flags);
    if (bytes) store(key, cc, bytes);
  } catch {
    // `build` meets the same fault, and says what it is.
  }
}

/** The present compiler's library is preferred. Where there is no compiler that works, that of any other serves. */
function findOrBuild(source: string, flags: readonly string[], hints: BuildHints): Library {
  const key = keyOf(source, flags, hints);
  const builds = buildsOf(key);
  const cc = findCc();
  const own = ownLibrary(builds, cc);
  if (own) return own;
  const others = othersBuilds(builds, cc);
  try {
    if (!cc) throw missingCc();
    return store(key, cc, compileLibrary(cc, source, flags, hints));
  } catch (error) {
    const other = (error instanceof UnsupportedError || error instanceof InputError) && firstUndamaged(others);
    if (other) return other;
    throw error;
  }
}

/** What `build` last returned, until it is loaded. */
let latest: Library | undefined;

const unloadable = (path: string, reason: string) =>
  new UnsupportedError(
    `cannot load ${quote(path)}: ${printable(reason)}\n  delete it to have it built again, ${USE_WASM}`,
  );

function load<T>(path: string, open: () => T): T {
  function checkAndOpen(): T {
    // The system's loader would take a truncated library, and the process would die when it reached the missing part.
    if (isDamaged(path)) throw unloadable(path, "it is missing or damaged");
    return open();
  }
  try {
    return checkAndOpen();
  } catch (error) {
    if (latest?.path !== path || !isDamaged(path)) throw error;
    // Another process has pruned it since `build` found it.
    storeLibrary(latest.bytes);
    return checkAndOpen();
  } finally {
    if (latest?.path === path) latest = undefined;
  }
}

export const compiler: Compiler = {
  architecture: process.arch,
  isAvailable: () => findCc() !== undefined,
  build(source, flags, hints = {}) {
    latest = findOrBuild(source, flags, hints);
    return latest.path;
  },
  buildAhead,
  cached: (source, flags) => firstUndamaged(buildsOf(keyOf(source, flags)))?.path,
  remember,
  recall,
  unloadable,
  load,
  loadAddon: (path) =>
    load(path, () => {
      const module = { exports: {} };
      try {
        process.dlopen(module, path);
      } catch (error) {
        throw unloadable(path, (error as Error).message);
      }
      return module.exports;
    }),
};
