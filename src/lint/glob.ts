/** Wildcards, for names and for paths. */

const literal = (text: string) => text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");

/** `*` stands for any text. All else is itself, as names are full of slashes and brackets. */
export const namePattern = (pattern: string): RegExp =>
  new RegExp(`^${pattern.split(/\*+/).map(literal).join(".*")}$`, "s");

export const isGlob = (text: string): boolean => /[*?]|\{.*,.*\}|\[.+\]/.test(text);

const WILDCARDS = new Map([
  ["**/", "(?:.*/)?"],
  ["**", ".*"],
  ["*", "[^/]*"],
  ["?", "[^/]"],
]);

function globSource(glob: string): string {
  return glob.replace(/\*\*\/?|\{([^{}]*,[^{}]*)\}|\[(!?)((?:0-9|a-z|A-Z|\w)+)\]|./gs, (token, list, not, set) => {
    if (list !== undefined) return `(?:${list.split(",").map(globSource).join("|")})`;
    return set === undefined ? (WILDCARDS.get(token) ?? literal(token)) : `[${not && "^/"}${set}]`;
  });
}

export const withSlashes = (path: string): string => path.replaceAll("\\", "/").replace(/^(\.\/)+/, "");

/** Matches the paths that a glob names, with forward slashes. With `andBelow`, also whatever lies in them. */
export const pathPattern = (glob: string, andBelow = false): RegExp =>
  new RegExp(`^${globSource(withSlashes(glob).replace(/\/$/, ""))}${andBelow ? "(?:/.*)?" : ""}$`, "s");
