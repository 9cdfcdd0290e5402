/** Writes a prepared folder. It replaces or deletes only files that tgc wrote there, and that nobody has changed since. */
import { host } from "#host";
import { InputError, present, quote } from "../../errors.ts";
import { inside } from "../../formats/data-files.ts";
import type { FileRanges, FileToWrite } from "../../host/host.ts";
import { chunksOf, contentStamp } from "../stored/file-set.ts";
import { MANIFEST, type Manifest, readManifest } from "./manifest.ts";

export interface FolderContents {
  readonly manifest: Omit<Manifest, "written">;
  /** By their paths in the folder. */
  readonly files: ReadonlyMap<string, FileRanges>;
  /** The model's own files. What is written is no more readable than these. */
  readonly sources: readonly string[];
}

const refusal = (folder: string, name: string) =>
  new InputError(
    `${quote(folder)} has a ${quote(name)} that tgc did not write, or that has been changed since: move it away, or name another folder`,
  );

/** Refuses a path that cannot become a prepared folder. Call it before long work. */
export function checkFolder(folder: string): void {
  if (host.stat(folder) === "file") throw new InputError(`${quote(folder)} is a file: name a folder to prepare`);
  if (host.stat(host.join(folder, MANIFEST)) && !readManifest(folder)) throw refusal(folder, MANIFEST);
}

/** The files of the old manifest that are as tgc wrote them, and that the new folder has no use for. */
function obsoleteIn(folder: string, old: Manifest["written"], files: FolderContents["files"]): string[] {
  return Object.entries(old).flatMap(([name, digest]) => {
    const path = host.join(folder, name);
    const bytes = files.has(name) || inside(name) !== name ? undefined : host.peek(path);
    return bytes && present(host.storage).digest([bytes]) === digest ? [path] : [];
  });
}

/** `isGenerated` tells tgc's own code, which is named by its digest, from the model's files. */
export async function writeFolder(
  folder: string,
  { manifest, files, sources }: FolderContents,
  isGenerated: (name: string) => boolean,
): Promise<void> {
  checkFolder(folder);
  const old = readManifest(folder)?.written ?? {};
  const written: Record<string, string> = Object.create(null);
  const toWrite: FileToWrite[] = [];
  for (const [name, file] of files) {
    const path = host.join(folder, name);
    const { digest } = contentStamp(file);
    const found = host.stat(path) && contentStamp(await host.openFile(path)).digest;
    const isOurs = !found || found === old[name] || isGenerated(name);
    if (isOurs) written[name] = digest;
    if (found === digest) continue;
    if (!isOurs) throw refusal(folder, name);
    toWrite.push({ path, chunks: chunksOf(file), sources, predecessors: [], mayReplace: path });
  }
  const text = JSON.stringify({ ...manifest, written } satisfies Manifest);
  toWrite.push({ path: host.join(folder, MANIFEST), chunks: [new TextEncoder().encode(`${text}\n`)], sources });
  const inUse = new Set(sources.map(host.identityOf));
  const obsolete = obsoleteIn(folder, old, files).filter((path) => !inUse.has(host.identityOf(path)));
  await host.writeFiles(toWrite, { obsolete });
}
