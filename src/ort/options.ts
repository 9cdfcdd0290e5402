/** The session options that mean something to tgc. The others are accepted, and change nothing. */
import type { InferenceSession } from "onnxruntime-common";
import { host } from "#host";
import { InputError, quote, UnsupportedError } from "../errors.ts";

type Options = InferenceSession.SessionOptions;
type Bytes = ArrayBufferView | ArrayBufferLike;

const ENGINE_OF_PROVIDER = new Map<string, "wasm" | "native">([
  ["wasm", "wasm"],
  ["cpu", "wasm"],
  ["native", "native"],
]);

/** The engine of the first provider that tgc has. */
export function engineOf({ executionProviders = [] }: Options) {
  const names = executionProviders.map((provider) => (typeof provider === "string" ? provider : provider.name));
  const engine = names.map((name) => ENGINE_OF_PROVIDER.get(name)).find(Boolean);
  if (engine || names.length === 0) return engine;
  const [asked, offered] = [names, [...ENGINE_OF_PROVIDER.keys()]].map((list) => list.map(quote).join(" or "));
  throw new UnsupportedError(`tgc has no execution provider ${asked}: use ${offered}`);
}

/** A copy, as tgc reads weights lazily and onnxruntime lets the caller reuse its bytes once the session is made. */
export function copyOf(bytes: Bytes, offset?: number, length?: number): Uint8Array {
  if (ArrayBuffer.isView(bytes)) return new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.byteLength).slice();
  if (bytes?.byteLength === undefined) throw new InputError("expected a path, a URL, a Uint8Array or an ArrayBuffer");
  return new Uint8Array(bytes, offset, length).slice();
}

async function contentsOf(data: string | Blob | Bytes): Promise<Uint8Array> {
  if (typeof data === "string") return host.readFile(data);
  return data instanceof Blob ? new Uint8Array(await data.arrayBuffer()) : copyOf(data);
}

/** Each data file by the location that the model gives it. A lone string is both that location and the file's path. */
export async function readExternalData({ externalData = [] }: Options): Promise<Map<string, Uint8Array>> {
  const entries = externalData.map(async (file) => {
    if (typeof file === "string") return [file, await contentsOf(file)] as const;
    if (!("path" in file)) throw new InputError("each item of externalData must be a path, or { path, data }");
    return [file.path, await contentsOf(file.data)] as const;
  });
  return new Map(await Promise.all(entries));
}
