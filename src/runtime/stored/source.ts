import type { Model } from "../../graph/model.ts";
import type { Weight } from "../../tensor/weight.ts";
import type { FileSet, Stamps, WeightHome } from "./file-set.ts";

/** A source as data, from which another process opens it. */
export type SourceData =
  | { readonly path?: string; readonly inMemory: ReadonlyMap<string, Uint8Array> }
  | { readonly model: Model; readonly weights: readonly Weight[] };

/** A model as it was when its session was opened. It stays so until `release`, whatever happens to the original. */
export interface Source {
  /** The files that `describe` refers to. */
  readonly files: FileSet;
  readonly home: WeightHome;
  /** Names the model in the cache. Undefined if nothing is to be cached for it. */
  key(): string | undefined;
  /** What an entry depends on, beside the key. Undefined if the model is no longer the one that the key names. */
  stamps(): Stamps | undefined;
  /** The result is not to be changed. */
  load(): Promise<Model>;
  describe(): SourceData;
  release(): void;
}
