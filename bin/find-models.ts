/** The model files that a command line names: files, folders and globs. */
import { readdirSync } from "node:fs";
import { posix } from "node:path";
import { host } from "#host";
import { InputError, quote } from "../src/errors.ts";
import { attempt } from "../src/host/node-files.ts";
import { isGlob, pathPattern, withSlashes } from "../src/lint/glob.ts";

const isSkipped = (folder: string) => folder.startsWith(".") || folder === "node_modules";

const entriesOf = (folder: string) =>
  attempt("read", folder, () => readdirSync(folder, { withFileTypes: true })).sort((a, b) =>
    a.name < b.name ? -1 : 1,
  );

/** What lies in a folder, down to `depth` levels. Links to folders are not followed, as they may lead in a circle. */
function pathsIn(folder: string, depth = Number.POSITIVE_INFINITY): string[] {
  return entriesOf(folder).flatMap((entry) => {
    const path = posix.join(folder, entry.name);
    if (!entry.isDirectory()) return [path];
    return isSkipped(entry.name) ? [] : [path, ...(depth > 1 ? pathsIn(path, depth - 1) : [])];
  });
}

const isOnnx = (path: string) => /\.onnx$/i.test(path) && host.stat(path) !== "folder";

function matchesOf(glob: string): string[] {
  const steps = posix.normalize(withSlashes(glob)).split("/");
  const fixed = steps.findIndex(isGlob);
  const base = steps.slice(0, fixed).join("/") || (fixed > 0 ? "/" : ".");
  if (host.stat(base) !== "folder") return [];
  const pattern = pathPattern(steps.join("/"));
  const matches = pathsIn(base, glob.includes("**") ? undefined : steps.length - fixed).filter((path) =>
    pattern.test(path),
  );
  // A glob that does not say which kind of file it means would take in data files and READMEs too.
  const isLoose = /\*\/?$/.test(glob);
  return matches.flatMap((path) =>
    host.stat(path) === "folder" ? pathsIn(path).filter(isOnnx) : !isLoose || isOnnx(path) ? [path] : [],
  );
}

function modelsAt(operand: string): string[] {
  const kind = host.stat(operand);
  if (kind === "file") return [operand];
  if (!kind && !isGlob(operand)) throw new InputError(`there is no file or folder ${quote(operand)}`);
  const found = kind ? pathsIn(operand).filter(isOnnx) : matchesOf(operand);
  if (found.length > 0) return found;
  throw new InputError(kind ? `there is no .onnx file in ${quote(operand)}` : `no model matches ${quote(operand)}`);
}

/** Each file comes once, under the first spelling that names it. */
export function findModels(operands: readonly string[]): string[] {
  const files = new Map<string, string>();
  for (const path of operands.flatMap(modelsAt)) files.set(host.resolve(path), files.get(host.resolve(path)) ?? path);
  return [...files.values()];
}
