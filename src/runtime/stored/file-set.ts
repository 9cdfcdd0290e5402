/** The files that a model's weights lie in, and the stamps by which they are known again. */
import { host } from "#host";
import { InputError, present } from "../../errors.ts";
import type { FileRanges } from "../../host/host.ts";
import type { DType } from "../../tensor/dtype.ts";
import type { Shape } from "../../tensor/shape.ts";
import { Weight } from "../../tensor/weight.ts";

export type ByteRange = readonly [offset: number, length: number];

/** The digest of some of a file's bytes. It holds for a copy of the file too. */
export interface ContentStamp {
  readonly size: number;
  readonly ranges: readonly ByteRange[];
  readonly digest: string;
}

/** A version costs no reading, but only a file on the disk has one, and only once it is some seconds old. */
export type Stamp = { readonly version: string } | ContentStamp;

/** By the name of each file. */
export type Stamps = readonly (readonly [name: string, stamp: Stamp])[];

/** Where the weights of a stored entry are to be found, so that it need not hold them. */
export interface WeightHome {
  /** Undefined for a weight that was computed from others. */
  locate(weight: Weight): readonly [name: string, offset: number] | undefined;
  /** Call it only after `matches` has passed. */
  weightAt(dtype: DType, shape: Shape, name: string, offset: number): Weight;
  /** Whether the files are those that the stamps were taken of. */
  matches(stamps: Stamps): Promise<boolean>;
}

/** Bytes that are read at a time. They stay in the CPU's cache until they are digested. */
const CHUNK = 2 ** 18;

/** Each chunk lasts only until the next. */
export function* chunksOf(file: FileRanges, ranges: readonly ByteRange[] = [[0, file.size]]): Generator<Uint8Array> {
  const spare = new Uint8Array(CHUNK);
  for (const [start, length] of ranges) {
    for (let done = 0; done < length; done += CHUNK)
      yield file.read(start + done, Math.min(CHUNK, length - done), spare);
  }
}

export const contentStamp = (file: FileRanges, ranges: readonly ByteRange[] = [[0, file.size]]): ContentStamp => ({
  size: file.size,
  ranges,
  digest: present(host.storage).digest(chunksOf(file, ranges)),
});

interface KeptFile {
  readonly file: FileRanges;
  /** Absent for bytes in memory. */
  readonly path?: string;
  release?: () => void;
  readonly version?: string;
  whole?: ContentStamp;
}

function wholeStamp(kept: KeptFile): ContentStamp {
  kept.whole ??= contentStamp(kept.file);
  return kept.whole;
}

/** The version of the file at a path, if that is still the one that is open. */
async function versionOf(file: FileRanges, path: string): Promise<string | undefined> {
  try {
    const version = host.versionOf(path);
    return (await host.openFile(path)) === file ? version : undefined;
  } catch (error) {
    if (error instanceof InputError) return undefined;
    throw error;
  }
}

/** It keeps each file as it was when it was added, until `release`. */
export class FileSet implements WeightHome {
  private readonly kept = new Map<string, KeptFile>();
  private isReleased = false;

  /** `pathOf` says where to look for a file that a stamp names. */
  constructor(private readonly pathOf: (name: string) => string | undefined) {}

  get files(): Map<string, FileRanges> {
    return new Map([...this.kept].map(([name, { file }]) => [name, file]));
  }

  /** The contents of the files that have no path. */
  get inMemory(): Map<string, Uint8Array> {
    const pathless = [...this.kept].filter(([, { path }]) => path === undefined);
    return new Map(pathless.map(([name, { file }]) => [name, file.read(0, file.size)]));
  }

  /** The file is kept by the time that this returns its promise. */
  async add(name: string, file: FileRanges, path?: string): Promise<void> {
    if (this.kept.has(name)) return;
    const kept = { file, path, release: this.isReleased ? undefined : file.keep?.() };
    this.kept.set(name, kept);
    if (path !== undefined) Object.assign(kept, { version: await versionOf(file, path) });
  }

  replace(name: string, file: FileRanges, path: string): Promise<void> {
    this.remove(name);
    return this.add(name, file, path);
  }

  stamps(): Stamps {
    return [...this.kept].map(([name, kept]) => [name, kept.version ? { version: kept.version } : wholeStamp(kept)]);
  }

  async matches(stamps: Stamps): Promise<boolean> {
    const earlier = new Set(this.kept.keys());
    for (const [name, stamp] of stamps) {
      if (await this.hasStamp(name, stamp)) continue;
      // The stamps may be another model's, whose files this one has no use for.
      for (const added of this.kept.keys()) if (!earlier.has(added)) this.remove(added);
      return false;
    }
    return true;
  }

  locate(weight: Weight): readonly [name: string, offset: number] | undefined {
    const { place } = weight;
    // A weight in memory is a view of the bytes that it was loaded from.
    const view = weight.isStored && !place ? weight.read() : undefined;
    for (const [name, { file, path }] of this.kept) {
      if (place && (place.file ? place.file === file : place.path === path)) return [name, place.offset];
      if (!view || path !== undefined) continue;
      const { buffer, byteOffset } = file.read(0, 0);
      const offset = view.byteOffset - byteOffset;
      if (view.buffer === buffer && offset >= 0 && offset + view.length <= file.size) return [name, offset];
    }
    return undefined;
  }

  weightAt(dtype: DType, shape: Shape, name: string, start: number): Weight {
    const { file, path } = present(this.kept.get(name));
    const place = path === undefined ? undefined : { path, offset: start, file };
    return Weight.ofBytes(dtype, shape, (offset, length, spare) => file.read(start + offset, length, spare), place);
  }

  /** Work that is under way can still read the files, unless they change. */
  release(): void {
    this.isReleased = true;
    for (const kept of this.kept.values()) {
      kept.release?.();
      kept.release = undefined;
    }
  }

  private remove(name: string): void {
    this.kept.get(name)?.release?.();
    this.kept.delete(name);
  }

  private async hasStamp(name: string, stamp: Stamp): Promise<boolean> {
    try {
      const path = this.kept.has(name) ? undefined : this.pathOf(name);
      if (path !== undefined) await this.add(name, await host.openFile(path), path);
      const kept = this.kept.get(name);
      if (!kept) return false;
      if ("version" in stamp) return stamp.version === kept.version;
      if (stamp.size !== kept.file.size) return false;
      if (`${stamp.ranges}` !== `0,${stamp.size}`) return contentStamp(kept.file, stamp.ranges).digest === stamp.digest;
      return wholeStamp(kept).digest === stamp.digest;
    } catch (error) {
      // A file may be gone. Loading the model then says so.
      if (error instanceof InputError) return false;
      throw error;
    }
  }
}
