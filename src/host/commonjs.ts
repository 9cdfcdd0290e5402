/** Gives an ES module what `require` would give it. */

/** Undefined where there is no `require`, as in a browser. */
export const requireFrom = (
  moduleUrl: string,
): (((id: string) => unknown) & { resolve(id: string): string }) | undefined =>
  globalThis.process?.getBuiltinModule?.("node:module").createRequire(moduleUrl);
