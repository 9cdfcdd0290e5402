/** Opens a session whose model is loaded, compiled and run in a worker of its own. `src/worker.ts` is the other end. */
import { host } from "#host";
import { InputError, quote } from "../../errors.ts";
import type { WorkerFactory } from "../../host/channels.ts";
import { PLUGIN_OPERATORS } from "../../ops/plugged.ts";
import { type Ports, Session } from "../session.ts";
import { Connection } from "./connection.ts";
import { unpackData } from "./data.ts";
import type { Opening, Reply } from "./messages.ts";
import { RunQueue } from "./run-queue.ts";

export interface WorkerOptions {
  /**
   * Loads, compiles and runs the model in a worker thread. Give a function that starts the `Worker` if the application is
   * bundled, or has plugins. That worker's module must import `tgc/worker`.
   */
  readonly worker?: boolean | WorkerFactory;
}

/** A path or URL as text that names the same file in the worker, where a page's relative URL would not. */
export const pathForWorker = (path: string | URL): string =>
  globalThis.location && !URL.canParse(path) ? host.resolve(path) : String(path);

/** The buffers in `transfer` move to the worker, unless that cannot be started. */
export async function openInWorker(
  worker: NonNullable<WorkerOptions["worker"]>,
  opening: Opening,
  transfer: ArrayBuffer[],
): Promise<Session> {
  if (worker !== true && typeof worker !== "function") {
    throw new InputError(`the option worker must be true, false or a function, not ${quote(String(worker))}`);
  }
  const connection = await Connection.start(worker === true ? undefined : worker);
  try {
    const reply = await connection.ask({ kind: "open", opening, pluginOperators: [...PLUGIN_OPERATORS] }, transfer);
    const { ports, status } = reply as Reply & { kind: "opened" };
    return new Session((await unpackData(ports)) as Ports, new RunQueue(connection, status));
  } catch (error) {
    connection.end();
    throw error;
  }
}
