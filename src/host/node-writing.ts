/** Writes a set of files so that either all of them appear or none does. */
import fs from "node:fs";
import { dirname } from "node:path";
import type { FileToRepeat, FileToWrite, WriteOptions } from "./host.ts";
import { attempt, explained, keepReadable, statOf } from "./node-files.ts";
import { createFor, ifAllowed } from "./node-permissions.ts";
import { protect, requireUnprotected } from "./node-protection.ts";
import { STEP } from "./node-ranges.ts";
import { onceClosed } from "./node-sharing.ts";
import { discard, heedSignals, temporaryBeside } from "./node-temporaries.ts";
import { inTurn } from "./node-turns.ts";

type File = FileToWrite | FileToRepeat;

/** Writing looks for Ctrl-C this often. */
const HEED_MS = 50;

async function writeChunks({ path, chunks }: FileToWrite, descriptor: number, syncs: boolean): Promise<void> {
  try {
    let heeded = performance.now();
    for (const chunk of chunks) {
      for (let done = 0; done < chunk.length; ) {
        done += fs.writeSync(descriptor, chunk, done, Math.min(chunk.length - done, STEP));
      }
      if (performance.now() - heeded < HEED_MS) continue;
      await heedSignals();
      heeded = performance.now();
    }
    if (syncs) fs.fsyncSync(descriptor);
  } catch (error) {
    throw explained("write", path, error);
  } finally {
    attempt("write", path, () => fs.closeSync(descriptor));
  }
}

function linkOrCopy(from: string, to: string): void {
  try {
    fs.linkSync(from, to);
  } catch {
    // FAT and some network file systems have no hard links.
    fs.copyFileSync(from, to);
  }
}

/** Gives a file its temporary in `staged`. Returns the descriptor to write to, if there is anything to write. */
function stage(file: File, staged: Map<File, string>): number | undefined {
  const { path } = file;
  const old = statOf(path);
  // A device or a pipe is written to, never replaced. Opening a folder fails.
  if (old && !old.isFile()) return fs.openSync(path, "w");
  fs.mkdirSync(dirname(path), { recursive: true });
  const temporary = temporaryBeside(path);
  staged.set(file, temporary);
  if ("chunks" in file) return createFor(file, temporary);
  linkOrCopy(staged.get(file.sameAs) ?? file.sameAs.path, temporary);
  return undefined;
}

/** If a rename is refused before any file has been replaced, the files that were added so far are taken away again. */
function renameAll(staged: ReadonlyMap<File, string>): void {
  let added: string[] | undefined = [];
  try {
    for (const [{ path }, temporary] of staged) {
      const isNew = !fs.existsSync(path);
      onceClosed(path, () => fs.renameSync(temporary, path));
      if (isNew) added?.push(path);
      else added = undefined;
    }
  } catch (error) {
    for (const path of added ?? []) ifAllowed(() => fs.rmSync(path));
    throw error;
  }
}

export async function writeFiles(files: readonly File[], options: WriteOptions = {}): Promise<boolean> {
  const { durable = false, obsolete = [], isStillValid } = options;
  const staged = new Map<File, string>();
  const checkProtection = () => {
    for (const file of files) requireUnprotected(file.path, "chunks" in file ? file.mayReplace : undefined);
    for (const path of obsolete) requireUnprotected(path);
  };
  const commit = () => {
    if (isStillValid?.() === false) return false;
    // A path such as `new/../input.npy` leads to its file only once the folders have been made.
    checkProtection();
    const paths = [...staged.keys()].map(({ path }) => path);
    for (const path of [...paths, ...obsolete]) attempt("write", path, () => keepReadable(path));
    renameAll(staged);
    for (const path of obsolete) onceClosed(path, () => fs.rmSync(path, { force: true }));
    for (const path of paths) protect(path, "also writes");
    return true;
  };
  checkProtection();
  try {
    for (const file of files) {
      const descriptor = attempt("write", file.path, () => stage(file, staged));
      if (descriptor !== undefined && "chunks" in file)
        await writeChunks(file, descriptor, durable && staged.has(file));
    }
    await heedSignals();
    const [first] = staged.keys();
    const isOneStep = staged.size === 1 && obsolete.length === 0 && !isStillValid;
    const isWritten = !first || isOneStep ? commit() : await inTurn(dirname(first.path), commit);
    // A signal that came during the renames would be lost with its listener.
    await heedSignals();
    return isWritten;
  } finally {
    for (const temporary of staged.values()) discard(temporary);
  }
}
