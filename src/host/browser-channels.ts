import { InputError } from "../errors.ts";
import type { Channel, WorkerChannel, WorkerFactory } from "./channels.ts";

function startOwnWorker(): Worker {
  // `String` hides the URL from bundlers. They would otherwise bundle tgc a second time for every application.
  const url = new URL("../worker.js", String(import.meta.url));
  if (url.origin === location.origin) return new Worker(url, { type: "module" });
  // A worker's own module must be of the page's origin, but it may import from another, such as a CDN.
  const importer = URL.createObjectURL(new Blob([`import ${JSON.stringify(url.href)};`], { type: "text/javascript" }));
  try {
    return new Worker(importer, { type: "module" });
  } finally {
    URL.revokeObjectURL(importer);
  }
}

/** A worker's global scope has these two methods as its `Worker` has them. */
const channelTo = (target: Pick<Worker, "postMessage" | "addEventListener">): Channel => ({
  post: (message, transfer = []) => target.postMessage(message, transfer),
  onMessage: (listener) => target.addEventListener("message", ({ data }) => listener(data)),
});

const NOT_LOADED = "its module is missing, or the page's Content Security Policy forbids it";

export function startSessionWorker(create: WorkerFactory = startOwnWorker): WorkerChannel {
  const worker = create() as Worker;
  return {
    ...channelTo(worker),
    onFailure(listener) {
      worker.addEventListener("error", ({ message }) => listener(message || NOT_LOADED));
      worker.addEventListener("messageerror", () => listener("a message from it could not be read"));
    },
    keepAlive() {},
    terminate: () => worker.terminate(),
  };
}

export function channelToParent(): Channel {
  if (globalThis.document) throw new InputError("tgc/worker can be imported only in a worker");
  return channelTo(globalThis as unknown as Worker);
}
