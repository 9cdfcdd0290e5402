import { host } from "#host";
import { fromUtf8 } from "../formats/bytes.ts";

const stepsOf = (path: string) => host.resolve(path).split(/[/\\]/).filter(Boolean);

/** A file as a config or baseline in `folder` names it, which is the same on every system and from every folder. */
export function pathFrom(folder: string, file: string): string {
  const [from, to] = [stepsOf(folder), stepsOf(file)];
  let shared = 0;
  while (shared < from.length && from[shared] === to[shared]) shared++;
  return [...from.slice(shared).fill(".."), ...to.slice(shared)].join("/");
}

export const folderOf = (file: string): string => host.beside(file, ".");

export const liesIn = (folder: string, path: string): boolean => pathFrom(folder, path).split("/")[0] !== "..";

/** A folder and each one above it, nearest first, as absolute paths. */
export function foldersUpFrom(start: string): string[] {
  const folders = [host.resolve(start)];
  for (const folder of folders) {
    const parent = folderOf(folder);
    if (parent !== folder) folders.push(parent);
  }
  return folders;
}

/** The roots of the git working trees that hold a folder, innermost first. */
export const repositoriesAround = (folder: string): string[] =>
  foldersUpFrom(folder).filter((root) => host.stat(host.join(root, ".git")));

/** A submodule's `.git` is a file that points into the repository around it. */
function isSubmodule(root: string): boolean {
  const link = host.peek(host.join(root, ".git"));
  return link !== undefined && /^gitdir: .*\/modules\//.test(fromUtf8(link));
}

/** A file as a code host names it: from the root of its repository. A file in no repository keeps its path. */
export function pathInRepository(file: string): string {
  const root = file === "" ? undefined : repositoriesAround(folderOf(file)).find((folder) => !isSubmodule(folder));
  return root === undefined ? file : pathFrom(root, file);
}
