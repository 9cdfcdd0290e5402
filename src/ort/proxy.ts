/** `env.wasm.proxy` and the option `worker`: the worker calls `InferenceSession.create`, as this thread would have. */
import { env, type InferenceSession } from "onnxruntime-common";
import type { Session } from "../runtime/session.ts";
import { WorkerStartError } from "../runtime/worker/connection.ts";
import { openInWorker, pathForWorker, type WorkerOptions } from "../runtime/worker/open.ts";
import { copyOf } from "./sources.ts";

export type CreateOptions = InferenceSession.SessionOptions & WorkerOptions;

export const wantsWorker = ({ worker }: CreateOptions): boolean => Boolean(worker ?? env.wasm.proxy);

/** A data file in a form that can be posted. One that is malformed is left for the worker to refuse. */
function postable(file: NonNullable<CreateOptions["externalData"]>[number]) {
  if (typeof file === "string") return { path: file, data: pathForWorker(file) };
  if (!("path" in file)) return {};
  const { path, data } = file as { path: string; data: string | URL | Blob | ArrayBufferView | ArrayBufferLike };
  if (typeof data === "string" || data instanceof URL) return { path, data: pathForWorker(data) };
  return { path, data: data instanceof Blob ? data : copyOf(data) };
}

/**
 * `source` is a path, or a copy of the caller's bytes. If only `env.wasm.proxy` asks for the worker and none can be
 * started, as in a bundled application, `createHere` opens the session instead.
 */
export async function openProxied(
  source: string | URL | Uint8Array,
  { worker, externalData = [], ...rest }: CreateOptions,
  createHere: (options: CreateOptions) => Promise<Session>,
): Promise<Session> {
  const files = externalData.map(postable);
  const options = {
    // A framework's proxy objects cannot be posted, and the worker has an `env` of its own.
    ...JSON.parse(JSON.stringify(rest)),
    intraOpNumThreads: rest.intraOpNumThreads || env.wasm.numThreads,
    externalData: files,
    worker: false,
  };
  const copies = [source, ...files.map(({ data }) => data)].filter((data) => data instanceof Uint8Array);
  const transfer = copies.map(({ buffer }) => buffer as ArrayBuffer);
  const posted = source instanceof Uint8Array ? source : pathForWorker(source);
  try {
    return await openInWorker(worker ?? true, { entry: "ort", source: posted, options }, transfer);
  } catch (error) {
    if (worker || !(error instanceof WorkerStartError)) throw error;
    console.warn(`tgc runs this session on the calling thread, in spite of env.wasm.proxy: ${error.message}`);
    return createHere(options);
  }
}
