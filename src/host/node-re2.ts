/** The RE2 library in Node. Few models have a pattern, so it is loaded when the first one does. Import it as `#re2`. */
import type * as Re2 from "re2js";

/** The build puts the library in a file of its own, and defines this as its path from the bundled code. */
declare const BUNDLED_RE2: string | undefined;

export function loadRe2(): typeof Re2 {
  const load = process.getBuiltinModule("node:module").createRequire(import.meta.url);
  return load(typeof BUNDLED_RE2 === "string" ? BUNDLED_RE2 : "re2js");
}
