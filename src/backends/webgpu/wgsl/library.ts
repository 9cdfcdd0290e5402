/** Functions in WGSL that kernels share. A shader gets those that it names, and those that they name in turn. */

/** Declarations by their names. */
export type Library = ReadonlyMap<string, string>;

/** Splits WGSL at each `fn` that starts a line. */
export function libraryOf(...sources: readonly string[]): Library {
  const functions = sources.flatMap((source) => source.split(/^(?=fn )/m).filter((text) => text.startsWith("fn ")));
  return new Map(functions.map((text) => [text.slice("fn ".length, text.indexOf("(")), text.trimEnd()]));
}

/** The functions of a library that some code calls, directly or through others. */
export function calledBy(code: string, library: Library): string[] {
  const needed = new Set([code]);
  for (const text of needed) {
    for (const [name] of text.matchAll(/\w+(?=\()/g)) needed.add(library.get(name) ?? code);
  }
  return [...needed].slice(1);
}
