import type { Worker } from "node:worker_threads";
import { InputError } from "../errors.ts";
import type { Channel, WorkerChannel, WorkerFactory } from "./channels.ts";

/** The build defines this as the path of `tgc/worker` from the bundled code. */
declare const BUNDLED_WORKER: string | undefined;

function startOwnWorker(): Worker {
  const { Worker } = process.getBuiltinModule("node:worker_threads");
  const path = typeof BUNDLED_WORKER === "string" ? BUNDLED_WORKER : "../../dist/worker.js";
  // The application's own flags, such as --import, are not for this thread.
  return new Worker(new URL(path, import.meta.url), { execArgv: [] });
}

export function startSessionWorker(create: WorkerFactory = startOwnWorker): WorkerChannel {
  const worker = create() as Worker;
  return {
    post: (message, transfer) => worker.postMessage(message, transfer),
    onMessage: (listener) => worker.on("message", listener),
    onFailure(listener) {
      worker.on("error", (error) => listener(String(error)));
      worker.on("messageerror", (error) => listener(String(error)));
      worker.on("exit", (code) => listener(`it exited with code ${code}`));
    },
    keepAlive: (isWanted) => (isWanted ? worker.ref() : worker.unref()),
    terminate: () => worker.terminate(),
  };
}

export function channelToParent(): Channel {
  const { parentPort } = process.getBuiltinModule("node:worker_threads");
  if (!parentPort) throw new InputError("tgc/worker can be imported only in a worker");
  return {
    post: (message, transfer) => parentPort.postMessage(message, transfer),
    onMessage: (listener) => parentPort.on("message", listener),
  };
}
