/**
 * The folder in which tgc keeps what it has compiled. Any number of processes may use it at once without a lock: a file
 * appears by a rename, is never written to afterwards, and may be deleted at any time.
 */
import fs from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { InputError, quote, UnsupportedError } from "../errors.ts";
import { attempt } from "./node-files.ts";

// Loading these takes several milliseconds, which only users of the cache should pay.
const builtin = process.getBuiltinModule;

const DEFAULT_LIMIT_MB = 1024;

/** A small file takes this much of the disk. */
const BLOCK_BYTES = 4096;

/** A file that was used this recently is not pruned, as its process is probably about to load it. */
const IN_USE_MS = 5000;

/** No build takes this long, so an older temporary was left by a process that was killed. */
const ABANDONED_MS = 3_600_000;

/** The names that tgc gives. It deletes nothing else. */
const ENTRY = /^(lib-)?[0-9a-f]{40}\.(so|plan|builds)$/;
const TEMPORARY = /^(tgc-|[0-9a-f]{40}\.(so|plan)\.)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\.tmp$/;

const DIGEST_BYTES = 32;
const digestOf = (data: Uint8Array | string) => builtin("node:crypto").createHash("sha256").update(data).digest();
const nameOf = (data: Uint8Array | string) => digestOf(data).toString("hex", 0, 20);

/** The result of a use of the file system, or undefined if the system refuses it. */
function ifPossible<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch (error) {
    if (!(error as NodeJS.ErrnoException).code) throw error;
    return undefined;
  }
}

const cacheFolder = () => resolve(process.env.XDG_CACHE_HOME || join(builtin("node:os").homedir(), ".cache"), "tgc");

function limitInBytes(): number {
  const text = process.env.TGC_CACHE_MB?.trim() || String(DEFAULT_LIMIT_MB);
  if (!/^\d+(\.\d+)?$/.test(text)) throw new InputError(`TGC_CACHE_MB must be a number of MiB, not ${quote(text)}`);
  return Number(text) * 2 ** 20;
}

/** Whether only this user and root can change a file or folder. Windows has no such modes. */
function isPrivate({ uid, mode }: fs.Stats): boolean {
  const user = process.geteuid?.();
  return user === undefined || ((uid === user || uid === 0) && (mode & 0o022) === 0);
}

/** Makes the folder if it is missing. Throws if it cannot be made, or if others can write to it. */
function writableFolder(): string {
  const advice = "set XDG_CACHE_HOME to a folder for tgc's cache";
  const folder = ifPossible(cacheFolder);
  if (!folder) throw new InputError(`this user has no home folder; ${advice}`);
  try {
    attempt("write", folder, () => fs.mkdirSync(folder, { recursive: true, mode: 0o700 }));
  } catch (error) {
    (error as Error).message += `; ${advice}`;
    throw error;
  }
  if (isPrivate(attempt("read", folder, () => fs.statSync(folder)))) return folder;
  throw new UnsupportedError(
    `tgc loads no code from ${quote(folder)}, as other users can write to it: make it private, or ${advice}`,
  );
}

/** A file's time of modification is the time of its last use, since many systems keep no time of access. */
const markUsed = (path: string) => ifPossible(() => fs.utimesSync(path, new Date(), new Date()));

/** The contents of a file of the cache. Undefined if there is none, or if another user could have written it. */
function read(name: string): Buffer | undefined {
  return ifPossible(() => {
    const path = join(cacheFolder(), name);
    const stats = fs.lstatSync(path);
    if (!stats.isFile() || !isPrivate(stats) || !isPrivate(fs.statSync(cacheFolder()))) return undefined;
    markUsed(path);
    return fs.readFileSync(path);
  });
}

/** Deletes abandoned temporaries, and then the entries that were used longest ago, until the rest fit in `limit`. */
function prune(folder: string, limit: number): void {
  const statsOf = (path: string) => ifPossible(() => fs.lstatSync(path));
  const isOlder = (path: string, age: number) => Date.now() - (statsOf(path)?.mtimeMs ?? 0) > age;
  const entries: { path: string; bytes: number; used: number }[] = [];
  for (const name of ifPossible(() => fs.readdirSync(folder)) ?? []) {
    const path = join(folder, name);
    if (TEMPORARY.test(name) && isOlder(path, ABANDONED_MS)) ifPossible(() => fs.rmSync(path, { recursive: true }));
    const stats = ENTRY.test(name) ? statsOf(path) : undefined;
    if (!stats?.isFile()) continue;
    entries.push({ path, bytes: Math.ceil(stats.size / BLOCK_BYTES) * BLOCK_BYTES, used: stats.mtimeMs });
  }
  let total = entries.reduce((sum, { bytes }) => sum + bytes, 0);
  for (const { path, bytes } of entries.sort((a, b) => a.used - b.used)) {
    if (total <= limit) return;
    if (!isOlder(path, IN_USE_MS)) continue;
    ifPossible(() => fs.unlinkSync(path));
    total -= bytes;
  }
}

/** Pruning looks at every file. A process does it on its first write, and then after each 64th of the limit. */
const sincePruning = { folder: "", bytes: 0 };

function pruneIfDue(folder: string, written: number, limit: number): void {
  sincePruning.bytes += Math.max(written, BLOCK_BYTES);
  if (sincePruning.folder === folder && sincePruning.bytes < limit / 64) return;
  Object.assign(sincePruning, { folder, bytes: 0 });
  prune(folder, limit);
}

export const newTemporary = (): string => join(writableFolder(), `tgc-${builtin("node:crypto").randomUUID()}.tmp`);

export const deleteTemporary = (path: string): void =>
  ifPossible(() => fs.rmSync(path, { recursive: true, force: true }));

/** Calls `work` with an unused path in the cache, and then deletes the file or folder that it has left there. */
export function withTemporary<T>(work: (path: string) => T): T {
  const path = newTemporary();
  try {
    return attempt("write", dirname(path), () => work(path));
  } finally {
    deleteTemporary(path);
  }
}

/** The path of a temporary that every process finds by its key. If it is left behind, it is pruned like any other. */
export function temporaryFor(key: string): string {
  const id = nameOf(key).replace(/^(.{8})(.{4})(.{4})(.{4})(.{12}).*/, "$1-$2-$3-$4-$5");
  return join(writableFolder(), `tgc-${id}.tmp`);
}

function write(name: string, bytes: Uint8Array, mode: number): string {
  const limit = limitInBytes();
  return withTemporary((temporary) => {
    const path = join(cacheFolder(), name);
    fs.writeFileSync(temporary, bytes, { mode });
    fs.renameSync(temporary, path);
    markUsed(path);
    pruneIfDue(cacheFolder(), bytes.length, limit);
    return path;
  });
}

/** A record holds bytes under a key, after their digest: stored plans, or the list of a source's libraries. */
type RecordKind = "plan" | "builds";

const recordName = (key: string, kind: RecordKind) =>
  `${nameOf([process.platform, process.arch, key].join("\n"))}.${kind}`;

export function remember(key: string, parts: readonly Uint8Array[], kind: RecordKind = "plan"): void {
  const bytes = Buffer.concat(parts);
  if (bytes.length > Math.max(limitInBytes(), BLOCK_BYTES)) return;
  try {
    // A plan holds constants that were computed from a model, which may be private.
    write(recordName(key, kind), Buffer.concat([digestOf(bytes), bytes]), kind === "plan" ? 0o600 : 0o644);
  } catch (error) {
    // A cache that is read-only, full or shared costs the next process time, and nothing else.
    if (!(error instanceof InputError || error instanceof UnsupportedError)) throw error;
  }
}

export function recall(key: string, kind: RecordKind = "plan"): Uint8Array | undefined {
  const stored = read(recordName(key, kind));
  if (!stored || !digestOf(stored.subarray(DIGEST_BYTES)).equals(stored.subarray(0, DIGEST_BYTES))) return undefined;
  // A Buffer's `slice` shares memory, so it does not leave here.
  return new Uint8Array(stored.buffer, stored.byteOffset + DIGEST_BYTES, stored.length - DIGEST_BYTES);
}

/** A library is named by the digest of its contents, as a signed one cannot have a digest added to it. */
const libraryName = (bytes: Uint8Array) => `lib-${nameOf(bytes)}.so`;

export interface Library {
  readonly path: string;
  readonly bytes: Uint8Array;
}

export const storeLibrary = (bytes: Uint8Array): Library => ({ path: write(libraryName(bytes), bytes, 0o755), bytes });

/** The library of this name, if the cache has it undamaged. */
export function findLibrary(name: string): Library | undefined {
  const bytes = read(name);
  return bytes && libraryName(bytes) === name ? { path: join(cacheFolder(), name), bytes } : undefined;
}

/** Whether a file has the name of a cached library, and is missing or has other contents. */
export function isDamaged(path: string): boolean {
  if (!/^lib-[0-9a-f]{40}\.so$/.test(basename(path))) return false;
  if (findLibrary(basename(path))?.path === path) return false;
  const bytes = ifPossible(() => fs.readFileSync(path));
  return !bytes || libraryName(bytes) !== basename(path);
}
