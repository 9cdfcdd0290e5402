import type { ChildProcess } from "node:child_process";
import fs from "node:fs";
import { join } from "node:path";
import { InputError, quote } from "../errors.ts";
import { attempt } from "./node-files.ts";
import { startOnnxruntime } from "./node-onnxruntime.ts";
import { cleanUpAtExit, discard } from "./node-temporaries.ts";
import type { CommandResult, Processes } from "./processes.ts";

/** This many characters are kept of the start of a command's output, and at least as many of its end. */
const KEPT = 2 ** 20;

/** How long output may go on arriving after a command has ended, from a program that has left its process group. */
const DRAIN_MS = 1000;

/** The longest delay that a timer takes. */
const MAX_MS = 2 ** 31 - 1;

const HAS_GROUPS = process.platform !== "win32";

async function inScratchFolder<T>(use: (folder: string) => Promise<T>): Promise<T> {
  const parent = process.getBuiltinModule("node:os").tmpdir();
  const folder = attempt("write", parent, () => fs.mkdtempSync(join(parent, "tgc-")));
  cleanUpAtExit(folder, () => fs.rmSync(folder, { recursive: true, force: true, maxRetries: 3 }));
  try {
    return await use(folder);
  } finally {
    discard(folder);
  }
}

function killGroup(child: ChildProcess): void {
  try {
    if (HAS_GROUPS && child.pid !== undefined) process.kill(-child.pid, "SIGKILL");
    else child.kill("SIGKILL");
  } catch {
    // Every process of the group has ended already.
  }
}

function cannotStart(program: string, { code, message }: NodeJS.ErrnoException): InputError {
  const advice = /\s/.test(program) ? "; no shell reads the command, so give each word as an argument of its own" : "";
  const reasons: Record<string, string> = { ENOENT: "there is no such program", EACCES: "it is not executable" };
  return new InputError(`cannot start ${quote(program)}: ${reasons[code ?? ""] ?? message}${advice}`);
}

/** Gathers what a process prints, and gives a function that returns it. */
function outputOf({ stdout, stderr }: ChildProcess): () => string {
  let start = "";
  let end = "";
  const add = (text: string) => {
    if (start.length < KEPT) start += text;
    else end = (end.length > 2 * KEPT ? end.slice(-KEPT) : end) + text;
  };
  for (const stream of [stdout, stderr]) stream?.setEncoding("utf8").on("data", add);
  return () => start + end;
}

function spawnInGroup([program, ...args]: readonly string[]): ChildProcess {
  const { spawn } = process.getBuiltinModule("node:child_process");
  try {
    // In a group of its own, it does not get the terminal's Ctrl-C, which would look like a failure.
    return spawn(program, args, { stdio: ["ignore", "pipe", "pipe"], detached: HAS_GROUPS });
  } catch (error) {
    throw cannotStart(program, error as NodeJS.ErrnoException);
  }
}

const run: Processes["run"] = async (command, { seconds, signal }) => {
  const started = performance.now();
  const child = spawnInGroup(command);
  const output = outputOf(child);
  const stop = () => killGroup(child);
  let hasTimedOut = false;
  let timer = setTimeout(
    () => {
      hasTimedOut = true;
      stop();
    },
    Math.min(1000 * seconds, MAX_MS),
  );
  cleanUpAtExit(child, stop);
  signal?.addEventListener("abort", stop);
  if (signal?.aborted) stop();
  child.on("exit", () => {
    discard(child);
    clearTimeout(timer);
    timer = setTimeout(() => {
      child.stdout?.destroy();
      child.stderr?.destroy();
    }, DRAIN_MS);
  });
  try {
    return await new Promise<CommandResult>((resolve, reject) => {
      child.on("error", (error) => reject(cannotStart(command[0], error)));
      child.on("close", (status, signalName) => {
        const ending = hasTimedOut ? "timeout" : (status ?? String(signalName));
        resolve({ ending, output: output(), seconds: (performance.now() - started) / 1000 });
      });
    });
  } finally {
    discard(child);
    clearTimeout(timer);
    signal?.removeEventListener("abort", stop);
  }
};

export const processes: Processes = { inScratchFolder, run, startOnnxruntime };
