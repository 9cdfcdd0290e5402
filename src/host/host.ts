/** What tgc needs from the platform. Import the one at hand as `#host`. A file that cannot be used is an InputError. */
export interface Host {
  readFile(path: string | URL): Promise<Uint8Array>;
  /** A file whose parts are read on demand. It needs no closing. */
  openFile(path: string | URL): Promise<FileRanges>;
  /** What is at a path, following links. */
  stat(path: string): "file" | "folder" | undefined;
  /** The names in a folder, sorted. */
  list(folder: string): string[];
  /** A path or URL in one absolute spelling. */
  resolve(path: string | URL): string;
  join(folder: string, name: string): string;
  /** The path of `name` in the folder of `path`. */
  beside(path: string, name: string): string;
  baseName(path: string): string;
  /**
   * Writes each file under a temporary name, then renames them all, in order. A failure before that changes no file.
   * Missing folders are made. A file that is replaced stays readable through what `openFile` gave for it.
   */
  writeFiles(files: readonly FileToWrite[]): Promise<void>;
  /** Turns on WebAssembly's relaxed SIMD where the engine has it behind a flag. */
  enableRelaxedSimd(): void;
}

export interface FileRanges {
  readonly size: number;
  read(offset: number, length: number): Uint8Array;
}

export interface FileToWrite {
  readonly path: string;
  /** Taken one at a time, so a file may be larger than memory. */
  readonly chunks: Iterable<Uint8Array>;
}

export const rangesOf = (bytes: Uint8Array): FileRanges => ({
  size: bytes.length,
  read: (offset, length) => bytes.subarray(offset, offset + length),
});
