/** The module hook of `--plugin`. Before Node 22.15 it runs on a thread of its own, so it is an entry point. */
import { createRequire, type ResolveHook } from "node:module";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const ownRequire = createRequire(import.meta.url);

/** The files of the running tgc. A plugin gets these, though its project may have another copy of tgc, or none. */
export const OWN_ENTRIES: ReadonlyMap<string, string> = new Map(
  ["tgc", "tgc/builder", "tgc/ort"].map((name) => [name, ownRequire.resolve(name)]),
);

/** Put before a package's name, it has the package looked for from the working folder. */
export const FROM_PROJECT = "tgc-project:";

export const resolve: ResolveHook = (specifier, context, next) => {
  const own = OWN_ENTRIES.get(specifier);
  if (own) return { url: pathToFileURL(own).href, shortCircuit: true };
  if (!specifier.startsWith(FROM_PROJECT)) return next(specifier, context);
  const parentURL = pathToFileURL(join(process.cwd(), "package.json")).href;
  return next(specifier.slice(FROM_PROJECT.length), { ...context, parentURL });
};
