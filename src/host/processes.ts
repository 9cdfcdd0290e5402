/** The other programs that tgc starts: a user's command, and onnxruntime. */

export interface Processes {
  /** Lends a new, private folder to `use`. It is deleted afterwards, or when the process ends before that. */
  inScratchFolder<T>(use: (folder: string) => Promise<T>): Promise<T>;
  /** Runs a program without a shell. Whatever it has started ends with it. Throws if it cannot be started. */
  run(command: readonly string[], limits: { seconds: number; signal?: AbortSignal }): Promise<CommandResult>;
  /**
   * Loads the onnxruntime-node of the project in the working directory. It gets a process of its own, as a crash is one
   * of the faults that people look for. Throws if the package is missing or does not load.
   */
  startOnnxruntime(): Promise<OnnxruntimeProcess>;
}

export interface CommandResult {
  /** The exit status, the name of the signal that ended it, or "timeout". */
  readonly ending: number | string;
  /** Its stdout and stderr together. Of a very long text, the start and the end. */
  readonly output: string;
  readonly seconds: number;
}

/** A tensor as it passes between processes: ONNX's raw bytes, or strings. */
export interface RawTensor {
  readonly type: string;
  readonly dims: readonly number[];
  readonly data: Uint8Array | readonly string[];
}

export type RawTensors = ReadonlyMap<string, RawTensor>;

/** It holds one model, and takes one request at a time. An error or a crash of onnxruntime is thrown as a `TgcError`. */
export interface OnnxruntimeProcess {
  load(path: string): Promise<void>;
  run(feeds: RawTensors): Promise<RawTensors>;
  readonly hasEnded: boolean;
  end(): void;
}
