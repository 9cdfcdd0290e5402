/** The module hook of `tgc/register`. Before Node 22.15 it runs on a thread of its own, so it is an entry point. */
import { createRequire, type ResolveHook } from "node:module";
import { pathToFileURL } from "node:url";

/** Resolved from here, as the importer may not depend on tgc. */
export const ORT = createRequire(import.meta.url).resolve("tgc/ort");

/** Either package, or an entry point in it. Its manifest and its WebAssembly assets are not the API, and stay its own. */
export const isOnnxruntime = (specifier: string): boolean =>
  /^onnxruntime-(node|web)(\/|$)/.test(specifier) && !/\/(package\.json$|ort-wasm)/.test(specifier);

export const resolve: ResolveHook = (specifier, context, next) =>
  isOnnxruntime(specifier) ? { url: pathToFileURL(ORT).href, shortCircuit: true } : next(specifier, context);
