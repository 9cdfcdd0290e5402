/**
 * Lets the writers to one folder take turns, across processes. A writer makes a claim, which is an empty file with a
 * name of its own, and then lists the folder. If no other claim is there, the turn is its own. Otherwise it withdraws,
 * and tries again shortly. Unlike a lock file with a fixed name, a dead writer's claim can be deleted without a race.
 */
import fs from "node:fs";
import { sep } from "node:path";
import { attempt } from "./node-files.ts";
import { ifAllowed } from "./node-permissions.ts";

const CLAIM = /^\.tgc-turn-(?<pid>\d+)-\w*-(?<machine>.*)\.tmp$/;

/** A turn is a few renames. A claim this old was left by a kill, though its process cannot be asked about. */
const ABANDONED_MS = 60_000;

const MAX_PAUSE_MS = 40;

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code !== "ESRCH";
  }
}

/** A folder that may be written to but not listed shows no claims. */
function namesIn(folder: string): string[] {
  try {
    return fs.readdirSync(folder);
  } catch {
    return [];
  }
}

/** Whether another writer has a claim. Those of dead writers are deleted. */
function isContested(folder: string, ownName: string, machine: string): boolean {
  // The file system's own clock, which may not be this machine's.
  const now = fs.statSync(folder + sep + ownName).mtimeMs;
  return namesIn(folder).some((name) => {
    const claim = name === ownName ? undefined : CLAIM.exec(name)?.groups;
    const stats = claim && fs.statSync(folder + sep + name, { throwIfNoEntry: false });
    if (!stats) return false;
    const isDead = claim.machine === machine && !isRunning(Number(claim.pid));
    if (!isDead && Math.abs(now - stats.mtimeMs) < ABANDONED_MS) return true;
    // In a shared folder such as /tmp, only its owner can delete it. It is passed over all the same.
    ifAllowed(() => fs.rmSync(folder + sep + name));
    return false;
  });
}

/** Runs `action` while no other writer has a turn in the folder. */
export async function inTurn<T>(folder: string, action: () => T): Promise<T> {
  const machine = encodeURIComponent(process.getBuiltinModule("node:os").hostname());
  for (;;) {
    const name = `.tgc-turn-${process.pid}-${Math.random().toString(36).slice(2)}-${machine}.tmp`;
    attempt("write", folder, () => fs.closeSync(fs.openSync(folder + sep + name, "wx")));
    try {
      if (!attempt("write", folder, () => isContested(folder, name, machine))) return action();
    } finally {
      fs.rmSync(folder + sep + name, { force: true });
    }
    await new Promise((resume) => setTimeout(resume, Math.random() * MAX_PAUSE_MS));
  }
}
