/** The models that callers use today: one file, those of a folder, or those of a git commit. */
import { host } from "#host";
import { InputError, quote, TgcError } from "../errors.ts";
import { inside } from "../formats/data-files.ts";
import { decodeFile, type ModelSource } from "../formats/load.ts";
import { locationsOf } from "../formats/onnx/contents.ts";
import { tensorsIn } from "../formats/onnx/wire.ts";
import type { Model } from "../graph/model.ts";
import type { Commit, FileRanges } from "../host/host.ts";
import { folderOf, foldersUpFrom, liesIn, pathFrom, repositoriesAround } from "./paths.ts";
import { filesIn, isModelFile, type Selection } from "./selection.ts";
import { attempt, type ExamineOptions, examine, type Subject } from "./subject.ts";

/** Nothing can be compared with a model that cannot be read, so that is an error. */
export async function examineOld(source: ModelSource | Model, options?: ExamineOptions): Promise<Subject> {
  const subject = await examine(source, options);
  if (subject.hasStructure) return subject;
  throw new InputError(`cannot compare with the old model: ${subject.faults[0].message}`);
}

/** The old version of one file. */
export interface OldFile {
  readonly bytes: Uint8Array;
  examine(): Promise<Subject>;
}

/** The old versions of many files. Each is known by the path that it has today. */
export interface OldFiles {
  /** Where they are, as the end of a sentence. */
  readonly place: string;
  /** All of them, whether or not they are models. */
  paths(): string[];
  /** Undefined if the file is new. */
  open(file: string): Promise<OldFile | undefined>;
  /** Frees what the files that have been opened hold. */
  closeFiles(): void;
}

/**
 * The folder that the old one stands for. It is the one that holds all that was selected, or one above it, whichever
 * pairs the most models. So the old folder may be a copy of the models' folder, or of the whole project.
 */
function counterpartOf(old: string, selections: readonly Selection[], files: readonly string[]) {
  const candidates = foldersUpFrom(selections[0].base)
    .filter((folder) => selections.every(({ base }) => liesIn(folder, base)))
    .map((folder) => {
      const isPaired = (file: string) => host.stat(host.join(old, pathFrom(folder, file))) === "file";
      return { folder, pairs: files.filter(isPaired).length };
    });
  const others = candidates.filter(({ folder }) => host.realPath(folder) !== host.realPath(old));
  if (others[0] !== candidates[0]) {
    throw new InputError(`${quote(old)} is the folder that is linted: compare with the folder of the old models`);
  }
  return others.reduce((best, next) => (next.pairs > 0 && next.pairs >= best.pairs ? next : best));
}

export function filesOfFolder(old: string, selections: readonly Selection[], files: readonly string[]): OldFiles {
  const { folder, pairs } = counterpartOf(old, selections, files);
  const oldPathOf = (file: string) => host.join(old, pathFrom(folder, file));
  const all = filesIn(old);
  // A file that is named by itself may well be the one new model, as when a hook passes the files that have changed.
  const mayAllBeNew = selections.every(({ kind }) => kind === "file") && all.some((path) => isModelFile(path));
  if (pairs === 0 && !mayAllBeNew) {
    throw new InputError(
      `no model has an old version in ${quote(old)}: models are paired by their relative paths, so that of ${quote(files[0])} would be ${quote(oldPathOf(files[0]))}`,
    );
  }
  return {
    place: `in ${quote(old)}`,
    paths: () => all.map((path) => host.join(folder, pathFrom(old, path))),
    async open(file) {
      const path = oldPathOf(file);
      // A link that leads nowhere is listed, and reading it says what is wrong.
      if (host.stat(path) !== "file" && !all.includes(path)) return undefined;
      return { bytes: await host.readFile(path), examine: () => examineOld(path) };
    },
    closeFiles() {},
  };
}

/** The data files that a model of a commit names, from the same commit. */
async function dataFilesAt(commit: Commit, path: string, bytes: Uint8Array): Promise<Map<string, FileRanges>> {
  const locations = await attempt(() => locationsOf(tensorsIn("Model", decodeFile(bytes))));
  const names = new Set(locations instanceof TgcError ? [] : [...locations].flatMap((name) => inside(name) ?? []));
  const files = new Map<string, FileRanges>();
  for (const name of names) {
    const file = commit.open(path.slice(0, path.lastIndexOf("/") + 1) + name);
    if (file) files.set(name, file);
  }
  return files;
}

export function filesOfCommit(ref: string, files: readonly string[]): OldFiles {
  const commits = new Map<string, Commit>();

  function locate(file: string): { commit: Commit; path: string } {
    const spelling = [file, host.realPath(file)].find((path) => repositoriesAround(folderOf(path)).length > 0);
    if (spelling === undefined) {
      throw new InputError(`${quote(file)} is not in a git repository, so it has no version at ${quote(ref)}`);
    }
    const [root] = repositoriesAround(folderOf(spelling));
    const commit = commits.get(root) ?? host.openCommit(root, ref);
    commits.set(root, commit);
    return { commit, path: pathFrom(root, spelling) };
  }

  // A wrong `ref` is refused before any model is read.
  for (const file of files) locate(file);
  return {
    place: `at ${quote(ref)}`,
    paths: () => [...commits].flatMap(([root, { paths }]) => paths.map((path) => host.join(root, path))),
    async open(file) {
      const { commit, path } = locate(file);
      const found = commit.open(path);
      if (!found && commit.isIgnored(path))
        throw new InputError("git ignores this file, so no commit holds its old version");
      if (!found) return undefined;
      const bytes = found.read(0, found.size);
      return { bytes, examine: async () => examineOld(bytes, { openFiles: await dataFilesAt(commit, path, bytes) }) };
    },
    closeFiles() {
      for (const commit of commits.values()) commit.closeFiles();
    },
  };
}
