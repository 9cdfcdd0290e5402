import type { Channel, WorkerChannel, WorkerFactory } from "./channels.ts";
import type { Processes } from "./processes.ts";
import type { Storage } from "./storage.ts";

/** What tgc needs from the platform. Import the one at hand as `#host`. A file that cannot be used is an InputError. */
export interface Host {
  readFile(path: string | URL): Promise<Uint8Array>;
  /** A file whose parts are read on demand. It needs no closing. */
  openFile(path: string | URL): Promise<FileRanges>;
  /**
   * The contents of a file, or its first `length` bytes, to decide whether to replace it or a file that it names. That
   * does not make it an input. Undefined if there is no plain file that can be read.
   */
  peek(path: string, length?: number): Uint8Array | undefined;
  /** Text that is the same for every name of one file: links, hard links and other spellings. Undefined if there is none. */
  identityOf(path: string): string | undefined;
  /** The path with every link followed. One that leads nowhere is given back as it is. */
  realPath(path: string): string;
  /** Whether a path lies in a folder or below it, going by their text. */
  isUnder(path: string, folder: string): boolean;
  /** What is at a path, following links. */
  stat(path: string): "file" | "folder" | undefined;
  /** Text that changes whenever a file does. Undefined if that cannot be vouched for. */
  versionOf(path: string | URL): string | undefined;
  /** The names in a folder, sorted. */
  list(folder: string): string[];
  /** A path or URL in one absolute spelling. */
  resolve(path: string | URL): string;
  join(folder: string, name: string): string;
  /** The path of `name` in the folder of `path`. */
  beside(path: string, name: string): string;
  baseName(path: string): string;
  /**
   * Writes each file under a temporary name, then renames them all, in order. A failure or Ctrl-C before that changes no file.
   * Writers to one folder take turns at renaming, so the files of two never mix.
   * Missing folders are made. A file that is replaced stays readable through what `openFile` gave for it.
   * Returns false, having changed nothing, if `isStillValid` said no.
   */
  writeFiles(files: readonly (FileToWrite | FileToRepeat)[], options?: WriteOptions): Promise<boolean>;
  /** A commit of the git repository whose working tree is at `root`. `ref` is a branch, a tag, a hash or the like. */
  openCommit(root: string, ref: string): Commit;
  /** Turns on WebAssembly's relaxed SIMD where the engine has it behind a flag. */
  enableRelaxedSimd(): void;
  /** The bytes to which the JavaScript heap may grow. Infinite where the platform does not say. */
  heapLimit(): number;
  /** New memory that may hold anything, for what will overwrite all of it. */
  unclearedMemory(bytes: number): ArrayBuffer;
  /** Whether two arrays of one length hold the same bytes. Each starts and ends on a multiple of four bytes. */
  sameWords(a: Uint8Array, b: Uint8Array): boolean;
  /** How many cores to keep busy, unless the user asks for a number of threads. */
  cores(): number;
  /** Whether workers can share memory with this thread. A page has to be cross-origin isolated for that. */
  readonly canShareMemory: boolean;
  /** Whether this thread may call `Atomics.wait`. A page's main thread may not. */
  readonly canBlock: boolean;
  /**
   * Runs a function, which names nothing outside itself, on a thread that does not keep the process alive. What it
   * returns is called with each message.
   */
  startWorker<Data, Message>(program: (data: Data) => (message: Message) => void, data: Data): WorkerThread<Message>;
  /** Starts the worker of a session: by default one whose module is `tgc/worker`. */
  startSessionWorker(create?: WorkerFactory): WorkerChannel;
  /** In a worker, its connection to the thread that started it. */
  channelToParent(): Channel;
  /** In Node, a promise that settles after a turn of the event loop, if the last such turn was a while ago. */
  yieldIfDue(): Promise<void> | undefined;
  /** The result of a task, or undefined if it was stopped for taking too long. A browser cannot stop one. */
  withinTime<T>(milliseconds: number, task: () => T): T | undefined;
  /**
   * The entry point of WebGPU. Where there is none, an UnsupportedError says how to get one.
   * @internal The published declarations leave it out, since a user's TypeScript may lack WebGPU's types.
   */
  webGpu(): GPU;
  readonly compiler: Compiler;
  readonly processes: Processes;
  readonly storage?: Storage;
}

/** Once the thread has died, or if it never started, these do nothing. */
export interface WorkerThread<Message> {
  post(message: Message): void;
  end(): void;
}

/** The files of a git commit. Its paths start at the repository's root, and have forward slashes. */
export interface Commit {
  readonly paths: readonly string[];
  /** A file as a checkout would give it, following links and Git LFS pointers. Undefined if the commit has none. */
  open(path: string): FileRanges | undefined;
  /** Whether git is told not to track this file of the working tree. */
  isIgnored(path: string): boolean;
  /** Frees all the files that have been opened so far. */
  closeFiles(): void;
}

/** Ways to build a library sooner. They do not change what it computes. */
export interface BuildHints {
  /**
   * The source can be compiled as up to this many translation units, one for each core. The macro `UNITS` is then their
   * number, and `UNIT` counts them from 0.
   */
  readonly maxUnits?: number;
  /** Further flags, which are dropped if the build fails with them. */
  readonly gccFlags?: readonly string[];
}

export interface Compiler {
  /** As Node names it: "x64" or "arm64", say. */
  readonly architecture: string;
  /** Whether there is a program by the compiler's name. It may yet fail to build. */
  isAvailable(): boolean;
  /**
   * The path of a shared library of this C source. It is built once for each source, flags and compiler. Where no
   * compiler works, a library that another one has built serves.
   */
  build(source: string, flags: readonly string[], hints?: BuildHints): string;
  /** Puts in the cache what `build` will want, while this thread does other work. It leaves failures for `build` to report. */
  buildAhead(source: string, flags: readonly string[]): Promise<void>;
  /** Calls `open`, which loads the library at `path`. Throws instead if that came from `build` and has been damaged. */
  load<T>(path: string, open: () => T): T;
  /** The path that `build` would give without compiling, if the cache has such a library. */
  cached(source: string, flags: readonly string[]): string | undefined;
  /** Keeps bytes in the cache under a key, if it can. This and `recall` need no compiler. */
  remember(key: string, parts: readonly Uint8Array[]): void;
  recall(key: string): Uint8Array | undefined;
  loadAddon(path: string): unknown;
  /** The error for a library that was built, but does not load. */
  unloadable(path: string, reason: string): Error;
}

export interface FileRanges {
  readonly size: number;
  /** The result may lie in `spare`, which must be long enough. */
  read(offset: number, length: number, spare?: Uint8Array): Uint8Array;
  /**
   * From now until the result is called, reads give the present contents, even if the file is replaced, deleted or
   * written over. A file that cannot be read any more is no error here: a read will say why.
   */
  keep?(): () => void;
  /** While a large file is kept, the descriptor from which it can be mapped. It may change between runs. */
  readonly descriptor?: number;
}

export interface FileToWrite {
  readonly path: string;
  /** Taken one at a time, so a file may be larger than memory. */
  readonly chunks: Iterable<Uint8Array>;
  /** The files whose permissions it takes over. By default, the one at its path. */
  readonly predecessors?: readonly string[];
  /** The files that its contents come from. Without a predecessor, it is no more readable than these. */
  readonly sources?: readonly string[];
  /** An input that the user asked to have replaced by it. */
  readonly mayReplace?: string;
}

export interface WriteOptions {
  /** The contents reach the disk before any rename, so that a power cut cannot lose both old and new. */
  readonly durable?: boolean;
  /** Files to delete once all the others are in place. */
  readonly obsolete?: readonly string[];
  /** Asked just before the renames, while no other writer can change the folder. */
  readonly isStillValid?: () => boolean;
}

/** A second name for a file that comes earlier in the same write. */
export interface FileToRepeat {
  readonly path: string;
  readonly sameAs: FileToWrite;
}

export const rangesOf = (bytes: Uint8Array): FileRanges => ({
  size: bytes.length,
  read: (offset, length) => bytes.subarray(offset, offset + length),
});

/** Keeps each file until the result is called. */
export function keepAll(files: Iterable<FileRanges>): () => void {
  const releases = [...new Set(files)].flatMap((file) => file.keep?.() ?? []);
  return () => {
    for (const release of releases.splice(0)) release();
  };
}
