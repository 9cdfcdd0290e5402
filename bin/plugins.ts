/** `--plugin`: finds modules, and adds what they export. Nothing else makes the command load code. */
import { createRequire } from "node:module";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { host } from "#host";
import { PluginError, present, quote } from "../src/errors.ts";
import { describeThrown } from "../src/plugins/blame.ts";
import { addModule } from "../src/plugins/plugin.ts";
import { installHooks } from "./module-hooks.ts";
import { FROM_PROJECT, OWN_ENTRIES, resolve } from "./plugin-hooks.ts";

/** Whether a package of this name is installed where the file `from` would find it. */
function isInstalled(source: string, from: string): boolean {
  const name = source.match(/^(@[^/]+\/)?[^./][^/]*/)?.[0];
  const folders = (name && createRequire(from).resolve.paths(name)) || [];
  return folders.some((folder) => host.stat(join(folder, present(name))) === "folder");
}

/** What to import. A file comes first, then a package of the project, then one beside a global tgc, then a folder. */
function specifierOf(source: string): string {
  const path = host.resolve(source);
  const project = host.resolve("package.json");
  if (host.stat(path) === "file") return pathToFileURL(path).href;
  if (isInstalled(source, project)) return FROM_PROJECT + source;
  if (isInstalled(source, fileURLToPath(import.meta.url))) return source;
  try {
    return pathToFileURL(createRequire(project).resolve(path)).href;
  } catch {
    const problem =
      host.stat(path) === "folder"
        ? "it is a folder with no index.js: name the module in it"
        : "there is no such file, and no such package is installed: check the path, or npm install the package";
    throw new PluginError(`plugin ${quote(source)} cannot be loaded: ${problem}`);
  }
}

export async function loadPlugins(sources: readonly string[]): Promise<void> {
  const hooks = new URL("plugin-hooks.js", pathToFileURL(present(OWN_ENTRIES.get("tgc"))));
  installHooks(hooks, resolve, (request) => OWN_ENTRIES.get(request));
  for (const source of sources) {
    const specifier = specifierOf(source);
    // No command writes over a file that the host has read.
    if (specifier.startsWith("file:")) await host.readFile(specifier);
    const exported = await import(specifier).catch((error: unknown) => {
      throw new PluginError(`plugin ${quote(source)} cannot be loaded: ${describeThrown(error)}`, { cause: error });
    });
    addModule(exported, source);
  }
}
