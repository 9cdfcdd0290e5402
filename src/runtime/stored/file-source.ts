/** A model that is given as a file or as a file's bytes. A stored entry runs it without its graph being read. */
import { host } from "#host";
import { present } from "../../errors.ts";
import type { FileProperties } from "../../formats/onnx/notes.ts";
import type { Model } from "../../graph/model.ts";
import { type FileRanges, rangesOf } from "../../host/host.ts";
import { FileSet, type Stamps } from "./file-set.ts";
import type { Source, SourceData } from "./source.ts";

/** The name of the model's own file. Its data files go by their locations. */
export const MODEL_FILE = "";

export class FileSource implements Source {
  readonly files = new FileSet((name) => this.pathOf(name));
  readonly home = this.files;

  private constructor(private readonly path: string | undefined) {}

  /**
   * `path` is absolute, as the working folder may change. `given` has files by name, which are then not looked for on
   * the disk.
   */
  static async open(
    path: string | undefined,
    given: ReadonlyMap<string, Uint8Array | FileRanges>,
  ): Promise<FileSource> {
    const source = new FileSource(path);
    for (const [name, file] of given) {
      if (file instanceof Uint8Array) await source.files.add(name, rangesOf(file));
      else await source.files.add(name, file, source.pathOf(name));
    }
    if (!given.has(MODEL_FILE)) await source.files.add(MODEL_FILE, await host.openFile(present(path)), path);
    return source;
  }

  /** The entry of a path serves only while the files there have its stamps. */
  key(): string {
    return this.path ?? JSON.stringify(this.stamps());
  }

  stamps(): Stamps {
    return this.files.stamps();
  }

  async load(): Promise<Model> {
    const { loadWith } = await import("../../formats/load.ts");
    const { path, files } = this;
    const openFiles = files.files;
    const file = present(openFiles.get(MODEL_FILE));
    openFiles.delete(MODEL_FILE);
    if (path === undefined) return loadWith(file.read(0, file.size), { openFiles });
    const model = await loadWith(path, { file, openFiles, skims: true });
    const { origin }: FileProperties = model.properties;
    const found = [...(origin?.openFiles ?? [])];
    // If the model has been replaced meanwhile, the data files that were found may be the new one's.
    if (found.length > 0 && (await host.openFile(path)) !== file) {
      await files.replace(MODEL_FILE, await host.openFile(path), path);
      return this.load();
    }
    await Promise.all(found.map(([name, data]) => files.add(name, data, this.pathOf(name))));
    return model;
  }

  describe(): SourceData {
    return { path: this.path, inMemory: this.files.inMemory };
  }

  release(): void {
    this.files.release();
  }

  private pathOf(name: string): string | undefined {
    return this.path === undefined || name === MODEL_FILE ? this.path : host.beside(this.path, name);
  }
}
