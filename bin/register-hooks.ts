/** The module hook of `tgc/register`. Before Node 22.15 it runs on a thread of its own, so it is an entry point. */
import { createRequire, type ResolveHook } from "node:module";
import { fileURLToPath, pathToFileURL } from "node:url";

/** Resolves from here, as the importer may not depend on tgc. */
const fileOf = createRequire(import.meta.url).resolve;

/** The ES module, which lies beside the entry point for `require`. */
const ORT = new URL("ort.js", pathToFileURL(fileOf("tgc/ort")));

/** A library may bring a copy of its own, in which tgc is no backend, and whose `Tensor` is another class. */
const COMMON = "onnxruntime-common";
const COMMON_FILE = fileOf(COMMON);

/** Either package, or an entry point in it. Its manifest and its WebAssembly assets are not the API, and stay its own. */
const isOnnxruntime = (specifier: string): boolean =>
  /^onnxruntime-(node|web)(\/|$)/.test(specifier) && !/\/(package\.json$|ort-wasm)/.test(specifier);

export const resolve: ResolveHook = (specifier, context, next) => {
  if (isOnnxruntime(specifier)) return { url: ORT.href, shortCircuit: true };
  return next(specifier, specifier === COMMON ? { ...context, parentURL: ORT.href } : context);
};

/** The same for `require`. */
export function redirect(request: string): string | undefined {
  if (isOnnxruntime(request)) return fileURLToPath(ORT);
  return request === COMMON ? COMMON_FILE : undefined;
}
