/** Wildcards, for names and for paths. */
import picomatch from "picomatch/posix.js";

/** The source of a regular expression that matches this very text. */
export const literal = (text: string): string => text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");

/** `*` stands for any text. All else is itself, as names are full of slashes and brackets. */
export const namePattern = (pattern: string): RegExp =>
  new RegExp(`^${pattern.split(/\*+/).map(literal).join(".*")}$`, "s");

export const withSlashes = (path: string): string => path.replaceAll("\\", "/").replace(/^(\.\/)+/, "");

/** As picomatch is to read it. Parentheses and the like are common in the names of files, so they are no syntax. */
const escaped = (glob: string) =>
  withSlashes(glob)
    .replace(/[()|"]/g, "\\$&")
    .replace(/\*\*(?=[^/*,}])/g, "**/*");

const OPTIONS = { dot: true, posix: true, nonegate: true, noextglob: true };

export const isGlob = (text: string): boolean => picomatch.scan(escaped(text), { nonegate: true }).isGlob;

/** Tests whether a glob names a path, which has forward slashes. */
export const globMatcher = (glob: string): ((path: string) => boolean) =>
  picomatch(escaped(glob).replace(/\/+$/, "").replace(/^\.?$/, "**"), OPTIONS);

/** The folders that a relative path leads through, outermost first. */
export function foldersOf(path: string): string[] {
  const steps = path.split("/");
  return steps.slice(1).map((_, index) => steps.slice(0, index + 1).join("/"));
}

/** Whether a glob names a path, or a folder that it lies in. */
export function covers(glob: string, path: string): boolean {
  const matches = globMatcher(glob);
  return [path, ...foldersOf(path)].some((named) => matches(named));
}
