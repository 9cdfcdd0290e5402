/** Weights that lie in files beside a model. */
import { host } from "#host";
import { InputError, InvalidModelError, quote } from "../errors.ts";
import type { FileRanges } from "../host/host.ts";
import type { ByteSource, FilePosition, Weight } from "../tensor/weight.ts";
import { type BytesOrWeight, lengthOf } from "./bytes.ts";
import { identify } from "./identify.ts";
import { LEAST_SKIPPED } from "./onnx/skim.ts";

/** A stretch of a data file. Without a length, it is as long as its tensor. */
export interface Reference {
  readonly location: string;
  readonly offset: number;
  readonly length?: number;
}

/** The location's plain spelling, unless its text leaves the folder. */
export function inside(location: string): string | undefined {
  if (/^([/\\]|[a-z]:)|\0/i.test(location)) return undefined;
  const steps: string[] = [];
  for (const step of location.split(/[/\\]/)) {
    if (step === ".." && steps.pop() === undefined) return undefined;
    if (step !== ".." && step !== "." && step !== "") steps.push(step);
  }
  return steps.join("/") || undefined;
}

/**
 * Where a data file really is. It must be under the model's folder, or a link could make tgc read any file, and copy it
 * into an output. A cache such as Hugging Face's links the model and its data into one store, so the folder that the
 * model really lies in counts too.
 */
function realDataPath(path: string, modelPath: string, location: string): string {
  const real = host.realPath(path);
  const folders = [modelPath, host.realPath(modelPath)].map((file) => host.realPath(host.beside(file, ".")));
  if (folders.some((folder) => host.isUnder(real, folder))) return real;
  throw new InvalidModelError(
    `its data file ${quote(location)} is reached through a link to ${quote(real)}, which is not inside the model's folder: if you trust that file, copy it there in place of the link`,
  );
}

/** The data files of a model that is being read. */
export class DataFiles {
  /** Those that were found beside the model. */
  readonly paths: string[] = [];
  /** The same files, by the plain spelling of their locations. */
  readonly opened = new Map<string, FileRanges>();
  /** Their size, all together. */
  bytes = 0;
  /** A failure is reported only when a tensor needs the file, so that the message can name the tensor. */
  private readonly files = new Map<string, FileRanges | Error>();

  constructor(
    private readonly modelPath?: string,
    private readonly given?: ReadonlyMap<string, FileRanges>,
    private readonly modelBytes?: Uint8Array,
    /** The model's file, if it was only skimmed. */
    private readonly skimmed?: FileRanges,
  ) {}

  /** Where a reference points, or where a part of the model's own bytes lies, if that is in a file. */
  placeOf(data: Reference | Uint8Array): FilePosition | undefined {
    const { modelPath, modelBytes } = this;
    if (modelPath === undefined) return undefined;
    if (data instanceof Uint8Array) {
      const offset = data.byteOffset - (modelBytes?.byteOffset ?? 0);
      const isInside = data.buffer === modelBytes?.buffer && offset >= 0 && offset + data.length <= modelBytes.length;
      const file = data.length >= LEAST_SKIPPED ? this.skimmed : undefined;
      return isInside ? { path: modelPath, offset, file } : undefined;
    }
    const file = this.files.get(data.location) as FileRanges;
    // A file on the disk may have been given already open.
    if (this.paths.length === 0 && !file.keep) return undefined;
    const path = host.beside(modelPath, inside(data.location) ?? "");
    return this.paths.includes(path) || file.keep ? { path, offset: data.offset, file } : undefined;
  }

  async open(locations: Iterable<string>): Promise<void> {
    for (const location of new Set(locations)) {
      this.files.set(location, await this.find(location).catch((error: Error) => error));
    }
  }

  source({ location, offset, length }: Reference, needed: number): ByteSource {
    const file = this.files.get(location) ?? new InputError(`its data lies in another file, ${quote(location)}`);
    const inFile = { kind: "data-file", origin: location } as const;
    // Each tensor puts its own name before the message, so each gets an error of its own.
    if (file instanceof InputError) throw new InputError(file.message, inFile);
    if (file instanceof InvalidModelError) throw new InvalidModelError(file.message, inFile);
    if (file instanceof Error) throw file;
    if (length !== undefined && length !== needed) {
      throw new InvalidModelError(`it needs ${needed} bytes, but is given ${length} of ${quote(location)}`);
    }
    const what = file.size < 200 ? identify(file.read(0, file.size)) : undefined;
    const isPointer = what?.includes("Git LFS");
    if (offset + needed > file.size || isPointer) {
      const fault = isPointer ? what : `truncated: it has ${file.size} bytes, and the data ends at ${offset + needed}`;
      throw new InvalidModelError(`its data file ${quote(location)} is ${fault}`, inFile);
    }
    return (start, count, spare) => file.read(offset + start, count, spare);
  }

  private async find(location: string): Promise<FileRanges> {
    const plain = inside(location);
    if (!plain) throw new InvalidModelError(`its data file ${quote(location)} is not inside the model's folder`);
    const given = this.given?.get(location) ?? this.given?.get(plain);
    if (given) return given;
    if (this.modelPath === undefined) {
      throw new InputError(`its data is in ${quote(location)}: load the model by its path, or pass externalData`);
    }
    const path = host.beside(this.modelPath, plain);
    // Opening a file that is not there says what is wrong with it.
    const real = host.stat(path) ? realDataPath(path, this.modelPath, location) : path;
    const file = await host.openFile(real).catch((error: unknown) => {
      if (error instanceof InputError) error.message += "; the model needs this data file beside it";
      throw error;
    });
    if (this.paths.includes(path)) return file;
    this.paths.push(path);
    this.opened.set(plain, file);
    if (path !== this.modelPath) this.bytes += file.size;
    return file;
  }
}

/** A weight of this many bytes counts as large. */
export const LARGE = 1024;

/** The data file of a model that is being written. */
export class DataFileWriter {
  readonly parts: BytesOrWeight[] = [];
  private size = 0;

  constructor(readonly location: string) {}

  /** Big weights start on a page, so that a runtime can map them. The rest are aligned for vector loads. */
  add(weight: Weight): Required<Reference> {
    const alignment = weight.byteLength >= 1 << 16 ? 4096 : 64;
    const offset = Math.ceil(this.size / alignment) * alignment;
    const added = [new Uint8Array(offset - this.size), weight];
    this.parts.push(...added);
    this.size += lengthOf(added);
    return { location: this.location, offset, length: weight.byteLength };
  }
}
