/** Where a model and its data files come from. */
import type { InferenceSession } from "onnxruntime-common";
import { host } from "#host";
import { InputError } from "../errors.ts";

export type BinarySource = ArrayBufferView | ArrayBufferLike;

/** Whether only `fetch` can read it. */
export const isRemote = (path: string | URL): boolean => /^(https?:\/\/|blob:|data:)/i.test(String(path));

/** Node's host reads only files, but the browser's fetches in Node too. */
const hostFor = async (path: string | URL) => (isRemote(path) ? (await import("../host/browser.ts")).host : host);

/** The path itself if `load` can read it, as it then finds the data files beside it. Otherwise the bytes there. */
export async function loadable(path: string | URL): Promise<string | URL | Uint8Array> {
  const reader = await hostFor(path);
  return reader === host ? path : reader.readFile(path);
}

/** A copy, as tgc reads weights lazily and onnxruntime lets the caller reuse its bytes once the session is made. */
export function copyOf(bytes: BinarySource, offset = 0, length?: number): Uint8Array {
  if (ArrayBuffer.isView(bytes)) return new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.byteLength).slice();
  if (bytes?.byteLength === undefined) throw new InputError("expected a path, a URL, a Uint8Array or an ArrayBuffer");
  const count = length ?? bytes.byteLength - offset;
  if (![offset, count].every((n) => Number.isInteger(n) && n >= 0) || offset + count > bytes.byteLength) {
    throw new InputError(`a buffer of ${bytes.byteLength} bytes does not have ${count} bytes at offset ${offset}`);
  }
  return new Uint8Array(bytes, offset, count).slice();
}

async function contentsOf(data: string | URL | Blob | BinarySource): Promise<Uint8Array> {
  if (typeof data === "string" || data instanceof URL) return (await hostFor(data)).readFile(data);
  return data instanceof Blob ? new Uint8Array(await data.arrayBuffer()) : copyOf(data);
}

/** Each data file by the location that the model gives it. A lone string is both that location and the file's path. */
export async function readExternalData(options: InferenceSession.SessionOptions): Promise<Map<string, Uint8Array>> {
  const entries = (options.externalData ?? []).map(async (file) => {
    if (typeof file === "string") return [file, await contentsOf(file)] as const;
    if (!("path" in file)) throw new InputError("each item of externalData must be a path, or { path, data }");
    return [file.path, await contentsOf(file.data)] as const;
  });
  // Files often spell a location "./name" where callers say "name", or the reverse.
  return new Map((await Promise.all(entries)).map(([path, bytes]) => [path.replace(/^\.\//, ""), bytes]));
}
