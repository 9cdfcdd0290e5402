/** The two ends of the connection between a thread and a worker that it has started. */

export interface Channel {
  /** The buffers in `transfer` move to the other thread, and are unusable here afterwards. */
  post(message: unknown, transfer?: ArrayBuffer[]): void;
  onMessage(listener: (message: unknown) => void): void;
}

export interface WorkerChannel extends Channel {
  /** The listener is called, perhaps more than once, if the worker fails to start, throws or exits. */
  onFailure(listener: (reason: string) => void): void;
  /** Sets whether the worker keeps the process alive. At first it does. */
  keepAlive(isWanted: boolean): void;
  terminate(): void;
}

/** Starts a `Worker`, of the web or of Node, whose module imports `tgc/worker`. */
export type WorkerFactory = () => { terminate(): unknown };
