/** Changes how Node finds modules, for `import` and for `require`, in every version that tgc runs on. */
import Module, { type ResolveHook } from "node:module";

const loader = Module as typeof Module & {
  registerHooks?(hooks: { resolve: ResolveHook }): void;
  _resolveFilename(request: string, ...rest: unknown[]): string;
};

/**
 * `resolve` is the hook that the module at `url` exports: before Node 22.15, it is loaded from there on another thread.
 * `redirect` gives the file that a `require` is to get in place of the usual one.
 */
export function installHooks(url: URL, resolve: ResolveHook, redirect: (request: string) => string | undefined): void {
  if (loader.registerHooks) loader.registerHooks({ resolve });
  else loader.register(url);

  // The older hooks do not reach `require`, nor do the newer reach `require.resolve` in every version.
  const resolveFilename = loader._resolveFilename.bind(loader);
  loader._resolveFilename = (request, ...rest) => redirect(request) ?? resolveFilename(request, ...rest);
}
