/** The model files that a user names: files, folders and globs. */
import { host } from "#host";
import { InputError, quote } from "../errors.ts";
import { identify } from "../formats/identify.ts";
import { foldersOf, globMatcher, isGlob, withSlashes } from "./glob.ts";
import { holdsJsonGraph } from "./json-graphs.ts";
import { folderOf, liesIn, pathFrom } from "./paths.ts";

export const isOnnx = (path: string): boolean => /\.onnx$/i.test(path);
export const isJsonFile = (path: string): boolean => /\.json$/i.test(path);

const isSkipped = (folder: string) => folder.startsWith(".") || folder === "node_modules";

/** Is told of what may hold a model, but is passed over. */
type OnNote = (note: string) => void;

/** The files in a folder, down to `depth` levels. Links to folders are not followed, as they may lead in a circle. */
export function filesIn(folder: string, depth = Number.POSITIVE_INFINITY, onNote?: OnNote): string[] {
  const real = host.realPath(folder);
  return host.list(folder).flatMap((name) => {
    const path = host.join(folder, name);
    if (host.stat(path) !== "folder") return [path];
    if (isSkipped(name) || depth <= 1) return [];
    if (host.realPath(path) === host.join(real, name)) return filesIn(path, depth - 1, onNote);
    onNote?.(`${quote(path)} is a link to a folder, and was not searched: name it to lint its models`);
    return [];
  });
}

const POINTER_START = 64;

/** Whether a file that was not named by itself is a model. */
export function isModelFile(path: string, onNote?: OnNote): boolean {
  if (!isJsonFile(path)) return isOnnx(path);
  const start = host.peek(path, POINTER_START);
  if (start && identify(start)?.includes("Git LFS")) {
    onNote?.(`${quote(path)} is a Git LFS pointer, and was not linted: if it is a model, run \`git lfs pull\``);
  }
  return holdsJsonGraph(path);
}

/** What one file, folder or glob names. */
export class Selection {
  /** The folder that all of it lies in. */
  readonly base: string;
  readonly kind: "file" | "folder" | "glob";
  /** The part of a glob that comes after the base. */
  private readonly pattern: string = "**";
  private readonly matches: (path: string) => boolean;

  /** A relative `operand` starts at the folder `from`. */
  constructor(
    private readonly operand: string,
    from?: string,
  ) {
    const placed = (path: string) => (from === undefined ? path : host.join(from, path));
    this.kind = host.stat(placed(operand)) ?? (isGlob(operand) ? "glob" : "file");
    this.base = this.kind === "file" ? folderOf(placed(operand)) : placed(operand);
    if (this.kind === "glob") {
      const steps = withSlashes(operand).split("/");
      // A list in braces may hold slashes, and then no single step is a glob.
      const fixed = steps.findIndex((step) => isGlob(step) || /[{[]/.test(step));
      this.base = placed(steps.slice(0, fixed).join("/") || (fixed > 0 ? "/" : "."));
      this.pattern = steps.slice(fixed).join("/");
    }
    const name = host.baseName(operand);
    this.matches = this.kind === "file" ? (path) => path === name : globMatcher(this.pattern);
  }

  /** Whether it would take in a model at this path, which need not exist. */
  includes(file: string): boolean {
    const path = pathFrom(this.base, file);
    if (!liesIn(this.base, file) || path.split("/").slice(0, -1).some(isSkipped)) return false;
    return [path, ...foldersOf(path)].some((named) => this.matches(named));
  }

  models(onNote?: OnNote): string[] {
    const { base, pattern } = this;
    if (this.kind === "file") return host.stat(host.join(base, host.baseName(this.operand))) ? [this.operand] : [];
    if (host.stat(base) !== "folder") return [];
    // A glob that ends in an extension says which files are models, but `*.json` takes in many that are not.
    const namesKind = /\.[^*/]+$/.test(pattern);
    const isWanted = (file: string) =>
      (namesKind && !isJsonFile(file) && this.matches(pathFrom(base, file))) || isModelFile(file, onNote);
    const depth = namesKind && !pattern.includes("**") ? pattern.split("/").length : undefined;
    return filesIn(base, depth, onNote).filter((file) => this.includes(file) && isWanted(file));
  }

  /** As `models`, but it is a mistake if there are none. */
  requiredModels(onNote: OnNote): string[] {
    const found = this.models(onNote);
    if (found.length > 0) return found;
    const complaints = {
      file: "there is no file or folder",
      folder: "there is no .onnx file or JSON graph in",
      glob: "no model matches",
    };
    throw new InputError(`${complaints[this.kind]} ${quote(this.operand)}`);
  }
}

/** Each file comes once, under the first spelling that names it. */
export function modelsOf(selections: readonly Selection[], onNote: OnNote): string[] {
  const files = new Map<string, string>();
  for (const path of selections.flatMap((selection) => selection.requiredModels(onNote))) {
    if (!files.has(host.resolve(path))) files.set(host.resolve(path), path);
  }
  return [...files.values()];
}
