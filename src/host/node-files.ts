import fs from "node:fs";
import { resolve } from "node:path";
import { InputError, quote } from "../errors.ts";
import type { FileRanges } from "./host.ts";
import { realPath } from "./node-paths.ts";
import { protect } from "./node-protection.ts";
import { readRange } from "./node-ranges.ts";
import { type CheckedRead, Snapshot } from "./node-snapshots.ts";

const REASONS: Record<string, string> = {
  ENOENT: "there is no such file",
  EISDIR: "it is a folder, not a file",
  ENOTDIR: "a part of the path is a file, not a folder",
  EEXIST: "a part of the path is a file, not a folder",
  EACCES: "permission is denied",
  EPERM: "permission is denied",
  EBUSY: "another program is using it",
  EROFS: "the disk is read-only",
  ENOSPC: "the disk is full",
  EDQUOT: "the disk quota is used up",
  EFBIG: "the file is larger than the system allows",
  ELOOP: "its links go round in a circle",
  ENAMETOOLONG: "the name is too long",
  ERR_FS_FILE_TOO_LARGE: "it is over 2 GB",
  ERR_INVALID_ARG_VALUE: "it is not a valid path",
};

/** The error, saying in plain words why the system refused. Any other is left as it is. */
export function explained(verb: "read" | "write", path: string, error: unknown): unknown {
  const { code = "", syscall, message } = error as NodeJS.ErrnoException;
  if (!syscall && !REASONS[code]) return error;
  const isDangling = code === "ENOENT" && fs.lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink();
  const reason = isDangling ? `it is a link to ${quote(fs.readlinkSync(path))}, which is not there` : REASONS[code];
  return new InputError(`cannot ${verb} ${quote(path)}: ${reason ?? message}`, { cause: error });
}

export function attempt<T>(verb: "read" | "write", path: string, action: () => T): T {
  try {
    return action();
  } catch (error) {
    throw explained(verb, path, error);
  }
}

export const statOf = (path: string) => fs.statSync(path, { throwIfNoEntry: false });

export function stat(path: string): "file" | "folder" | undefined {
  const stats = attempt("read", path, () => statOf(path));
  return stats && (stats.isDirectory() ? "folder" : "file");
}

export const list = (folder: string): string[] => attempt("read", folder, () => fs.readdirSync(folder).sort());

export function readFile(path: string): Uint8Array {
  // A Buffer's `slice` shares memory, so it does not leave here.
  const { buffer, byteOffset, length } = attempt("read", path, () => fs.readFileSync(path));
  protect(path, "reads");
  return new Uint8Array(buffer, byteOffset, length);
}

export function peek(path: string, length?: number): Uint8Array | undefined {
  try {
    // Opening a pipe would wait for its writer.
    const stats = fs.statSync(path);
    if (!stats.isFile() || (length ?? stats.size) >= 2 ** 31) return undefined;
    return new OpenFile(path, versionOf(stats), stats.size).read(0, Math.min(length ?? stats.size, stats.size));
  } catch {
    return undefined;
  }
}

const versionOf = ({ dev, ino, size, mtimeMs }: fs.Stats) => `${dev}:${ino}:${size}:${mtimeMs}`;

/** Some file systems keep times this coarsely, so a newer file could change again without its times showing it. */
const TIME_GRAIN_MS = 2000;

export function settledVersion(path: string): string | undefined {
  const stats = attempt("read", path, () => statOf(path));
  if (!stats?.isFile() || Date.now() - stats.ctimeMs < TIME_GRAIN_MS) return undefined;
  return `${versionOf(stats)}:${stats.ctimeMs}:${resolve(path)}:${realPath(path)}`;
}

/** Holds no descriptor between reads, unless a session keeps it or it is about to be replaced. */
class OpenFile implements FileRanges {
  private held?: number;
  private snapshot?: Snapshot;
  private keepers = 0;
  private isCopiedOut = false;

  constructor(
    private readonly path: string,
    readonly version: string,
    readonly size: number,
  ) {}

  get descriptor(): number | undefined {
    return this.snapshot?.descriptor;
  }

  read(offset: number, length: number, spare?: Uint8Array): Uint8Array {
    return attempt("read", this.path, () => {
      if (this.snapshot) return this.snapshot.read(offset, length, spare);
      const descriptor = this.held ?? fs.openSync(this.path, "r");
      try {
        return this.readUnchanged(descriptor, offset, length, spare);
      } finally {
        if (this.held === undefined) fs.closeSync(descriptor);
      }
    });
  }

  keep(): () => void {
    try {
      // A file that is held has been replaced by tgc itself, and has no name under which it could be written to.
      if (this.held === undefined)
        this.snapshot ??= new Snapshot(fs.openSync(this.path, "r"), this.size, this.readUnchanged);
    } catch {
      // The file is gone or has changed. A read will say so, if the session ever needs one.
    }
    this.keepers++;
    return () => {
      if (--this.keepers > 0) return;
      this.snapshot?.close();
      this.snapshot = undefined;
    };
  }

  hold(): void {
    if (this.held !== undefined || this.isCopiedOut) return;
    const descriptor = attempt("read", this.path, () => fs.openSync(this.path, "r"));
    this.held = descriptor;
    closeWhenCollected(this, descriptor);
  }

  /** Closes every descriptor of the file, which is now at `path`. Reads then come from a copy that lasts as long as this. */
  copyOut(path: string): void {
    if (this.isCopiedOut) return;
    const { held } = this;
    this.held = undefined;
    whenCollected.unregister(this);
    if (this.snapshot && held !== undefined) fs.closeSync(held);
    const snapshot = this.snapshot ?? new Snapshot(held ?? fs.openSync(path, "r"), this.size, this.readUnchanged);
    this.snapshot = snapshot;
    const release = this.keep();
    if (!snapshot.completeCopy()) {
      release();
      throw new InputError(
        `cannot replace ${quote(path)}: a loaded model still reads it, and the temporary folder has no room for a copy`,
      );
    }
    this.isCopiedOut = true;
    if (snapshot.descriptor !== undefined) closeWhenCollected(this, snapshot.descriptor);
  }

  /** The version is checked after reading, so that a write during the read is noticed too. */
  private readonly readUnchanged: CheckedRead = (descriptor, offset, length, spare) => {
    const bytes = readRange(descriptor, offset, length, spare);
    if (bytes.length === length && versionOf(fs.fstatSync(descriptor)) === this.version) return bytes;
    throw new InputError(`${quote(this.path)} has changed since the model was loaded: load it again`);
  };
}

const closeWhenCollected = (file: OpenFile, descriptor: number) =>
  whenCollected.register(file, () => fs.closeSync(descriptor), file);

const openFiles = new Map<string, WeakRef<OpenFile>>();
const whenCollected = new FinalizationRegistry<() => void>((release) => release());

export function openFile(path: string): FileRanges {
  const real = attempt("read", path, () => fs.realpathSync(path));
  const stats = attempt("read", path, () => fs.statSync(real));
  if (!stats.isFile()) throw new InputError(`cannot read ${quote(path)}: it is not a plain file`);
  protect(path, "reads");
  const version = versionOf(stats);
  const key = `${version}:${real}`;
  const known = openFiles.get(key)?.deref();
  if (known) return known;
  const file = new OpenFile(real, version, stats.size);
  openFiles.set(key, new WeakRef(file));
  whenCollected.register(file, () => openFiles.get(key)?.deref() ?? openFiles.delete(key));
  return file;
}

/** Closes the descriptors that this thread has of a file, under any of its names. What `openFile` gave reads a copy. */
export function closeReaders(path: string): void {
  const stats = statOf(path);
  if (!stats) return;
  for (const reference of openFiles.values()) {
    const file = reference.deref();
    if (file?.version === versionOf(stats)) file.copyOut(path);
  }
}

/** Call it before a file is replaced or deleted, so that what `openFile` gave for it can still be read. */
export function keepReadable(path: string): void {
  // Windows does not replace an open file, and may keep a deleted one's name taken until it is closed.
  if (process.platform === "win32") {
    closeReaders(path);
    return;
  }
  const stats = statOf(path);
  const file = stats && openFiles.get(`${versionOf(stats)}:${fs.realpathSync(path)}`);
  file?.deref()?.hold();
}
