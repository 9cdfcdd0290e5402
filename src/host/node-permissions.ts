/** Who may read a file that tgc writes: never anyone who could not read the file that it replaces or is made from. */
import fs from "node:fs";
import type { FileToWrite } from "./host.ts";
import { statOf } from "./node-files.ts";

const OWNER_ONLY = 0o600;
const GROUP = 0o070;
const OTHERS = 0o007;
const GROUP_AND_OTHERS_READ = 0o044;

/** `chown` leaves an owner or a group as it is for this number. */
const UNCHANGED = -1;

const plainFiles = (paths: readonly string[]) =>
  paths.flatMap((path) => statOf(path) ?? []).filter((stats) => stats.isFile());

const commonMode = (files: readonly fs.Stats[]) => files.reduce((common, { mode }) => common & mode, 0o777);

/** For a change that the system may refuse to this user, and that can be done without. */
export function ifAllowed(change: () => void): void {
  try {
    change();
  } catch {
    // The file stays as it is.
  }
}

/**
 * A private file, which is then opened up as far as `mode`, for the group of the files in `like`. Only root may give a
 * file away, only a member may choose a group, and FAT has no permissions at all.
 */
function createLike(path: string, like: readonly fs.Stats[], mode: number, owner: number): number {
  const descriptor = fs.openSync(path, "wx", OWNER_ONLY);
  ifAllowed(() => fs.fchownSync(descriptor, UNCHANGED, like[0].gid));
  const { gid } = fs.fstatSync(descriptor);
  // The members of another group get only what everyone had.
  const group = like.every((file) => file.gid === gid) ? GROUP : (mode & OTHERS) << 3;
  ifAllowed(() => fs.fchmodSync(descriptor, mode & (~GROUP | group)));
  ifAllowed(() => fs.fchownSync(descriptor, owner, UNCHANGED));
  return descriptor;
}

/** Creates the temporary that will become `file`, with its permissions set before it has any contents. */
export function createFor(file: FileToWrite, temporary: string): number {
  const predecessors = plainFiles(file.predecessors ?? [file.path]);
  if (predecessors.length > 0)
    return createLike(temporary, predecessors, commonMode(predecessors), predecessors[0].uid);
  const sources = plainFiles(file.sources ?? []);
  const readers = commonMode(sources) & GROUP_AND_OTHERS_READ;
  if (readers === GROUP_AND_OTHERS_READ) return fs.openSync(temporary, "wx");
  return createLike(temporary, sources, OWNER_ONLY | readers, UNCHANGED);
}
