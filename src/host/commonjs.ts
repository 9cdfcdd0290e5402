/** Lets an ES module act on what `require` gives to others. */

/** Loads a file that lies beside a package's entry point. */
export type RequireBeside = (name: string) => unknown;

/**
 * Calls `use` with a package's CommonJS exports: now if they are loaded, or else when someone first requires them, so
 * that no other program spends time on loading them. It does nothing where `require` cannot find the package from
 * `moduleUrl`, as in a browser or in an application's bundle.
 */
export function whenRequired(
  id: string,
  moduleUrl: string,
  use: (exports: unknown, requireBeside: RequireBeside) => void,
): void {
  const modules = globalThis.process?.getBuiltinModule?.("node:module");
  if (!modules) return;
  let path: string;
  try {
    path = modules.createRequire(moduleUrl).resolve(id);
  } catch {
    return;
  }
  const require = modules.createRequire(path);
  function load(): unknown {
    const exports = require(path);
    use(exports, (name) => require(`./${name}`));
    return exports;
  }
  if (require.cache[path]) {
    load();
    return;
  }
  const placeholder = Object.assign(new modules.Module(path), { filename: path, loaded: true });
  require.cache[path] = Object.defineProperty(placeholder, "exports", {
    get() {
      if (require.cache[path] === placeholder) delete require.cache[path];
      return load();
    },
  });
}
