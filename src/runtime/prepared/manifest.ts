/** The file that says what a prepared folder holds. */
import { host } from "#host";
import type { Stamps } from "../stored/file-set.ts";

export const MANIFEST = "tgc-prepared.json";

/** The name of the model's file in the folder. */
export const MODEL = "model.onnx";

/** The value of `format`, which tells a manifest from another file of its name. */
export const FORMAT = "tgc prepared folder";

/** A stored entry for one kind of device. */
export interface PreparedEntry {
  readonly target: string;
  readonly isSerial: boolean;
  readonly file: string;
  readonly libraries: readonly string[];
}

export interface Manifest {
  readonly format: typeof FORMAT;
  /** The tgc that wrote it. The other fields, but for `written`, mean something only to that one. */
  readonly build: string;
  readonly platform: string;
  /** Of the bytes of the model's files that the entries were made from. */
  readonly stamps: Stamps;
  readonly addon?: string;
  readonly entries: readonly PreparedEntry[];
  /** The digest of each file that tgc wrote, by its path in the folder. It replaces or deletes no other. */
  readonly written: Readonly<Record<string, string>>;
}

/** The path of the model in a prepared folder. Undefined for any other path. */
export const modelIn = (path: string): string | undefined =>
  host.stat(path) === "folder" && host.stat(host.join(path, MANIFEST)) ? host.join(path, MODEL) : undefined;

/** Undefined if the folder has none that can be read. */
export function readManifest(folder: string): Manifest | undefined {
  try {
    const manifest = JSON.parse(new TextDecoder().decode(host.peek(host.join(folder, MANIFEST))));
    const isWhole = manifest?.written && Array.isArray(manifest.stamps) && Array.isArray(manifest.entries);
    return isWhole && manifest.format === FORMAT ? manifest : undefined;
  } catch (error) {
    if (error instanceof SyntaxError) return undefined;
    throw error;
  }
}
