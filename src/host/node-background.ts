/**
 * Runs the command as a child process that builds native code, and that may outlive its parent. The job is its standard
 * input. A lock file in the cache, which holds the child's process id, keeps others from starting the same job.
 */
import fs from "node:fs";
import { fileURLToPath } from "node:url";
import { temporaryFor, withTemporary } from "./node-cache.ts";

/** The build defines this as the command's path from the bundled code. */
declare const BUNDLED_COMMAND: string | undefined;

/** The command's first argument in such a child. The second is the path of the lock. */
export const BACKGROUND_FLAG = "--build-in-background";

/** An older lock is ignored, as its process id may by now be that of another program. */
const MAX_LOCK_AGE_MS = 600_000;

const POLL_MS = 200;

/** Runs come first, but the build still gets on while they keep every core busy. */
const NICENESS = 5;

/** Undefined where there is none to run: in an application's own bundle, or where `execPath` is not Node. */
function commandPath(): string | undefined {
  if (typeof BUNDLED_COMMAND !== "string" || process.versions.electron) return undefined;
  const path = fileURLToPath(new URL(BUNDLED_COMMAND, import.meta.url));
  return fs.existsSync(path) ? path : undefined;
}

function isHeld(lock: string): boolean {
  try {
    if (Date.now() - fs.statSync(lock).mtimeMs > MAX_LOCK_AGE_MS) return false;
    // It is empty while the child is being started.
    return process.kill(Number(fs.readFileSync(lock, "utf8")) || process.pid, 0);
  } catch {
    return false;
  }
}

/** Removes a lock, unless another job has taken it over. */
export function unlock(lock: string, pid: number | undefined): void {
  try {
    if (fs.readFileSync(lock, "utf8") === String(pid ?? "")) fs.unlinkSync(lock);
  } catch {
    // It is gone already.
  }
}

/** Unlike a pipe, a file takes the whole job at once, so the parent is free to exit. It has no name by then. */
function fileOf(parts: readonly Uint8Array[]): number {
  const descriptor = withTemporary((path) => fs.openSync(path, "wx+", 0o600));
  try {
    // Writing by position leaves the file's offset, which the child shares, at the start.
    let position = 0;
    for (const part of parts) {
      for (let done = 0; done < part.length; ) done += fs.writeSync(descriptor, part, done, undefined, position + done);
      position += part.length;
    }
    return descriptor;
  } catch (error) {
    fs.closeSync(descriptor);
    throw error;
  }
}

function startChild(command: string, lock: string, job: readonly Uint8Array[]) {
  const input = fileOf(job);
  try {
    return process.getBuiltinModule("node:child_process").spawn(process.execPath, [command, BACKGROUND_FLAG, lock], {
      detached: true,
      stdio: [input, "ignore", "ignore"],
      // The application's own flags, such as --import, are not for this process.
      env: { ...process.env, NODE_OPTIONS: "" },
    });
  } finally {
    fs.closeSync(input);
  }
}

async function runLocked(command: string, lock: string, held: number, job: () => readonly Uint8Array[]): Promise<void> {
  let pid: number | undefined;
  try {
    const child = startChild(command, lock, job());
    const ended = new Promise((resolve) => child.on("exit", resolve).on("error", resolve));
    child.unref();
    if (child.pid !== undefined) fs.writeSync(held, String(child.pid));
    pid = child.pid;
    await ended;
  } finally {
    fs.closeSync(held);
    unlock(lock, pid);
  }
}

export async function buildInBackground(key: string, job: () => readonly Uint8Array[]): Promise<boolean> {
  const command = commandPath();
  if (command === undefined) return true;
  const lock = temporaryFor(key);
  if (fs.existsSync(lock) && !isHeld(lock)) fs.rmSync(lock, { force: true });
  let held: number;
  try {
    held = fs.openSync(lock, "wx", 0o600);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "EEXIST") throw error;
    do await new Promise((resolve) => setTimeout(resolve, POLL_MS).unref());
    while (isHeld(lock));
    return false;
  }
  await runLocked(command, lock, held, job);
  return true;
}

/** In the child: takes the lock's removal upon itself, and returns the job. */
export function takeJob(lock: string): Uint8Array {
  process.on("exit", () => unlock(lock, process.pid));
  const os = process.getBuiltinModule("node:os");
  os.setPriority(Math.max(os.getPriority(), NICENESS));
  const { buffer, byteOffset, length } = fs.readFileSync(0);
  return new Uint8Array(buffer, byteOffset, length);
}
