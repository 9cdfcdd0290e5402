/**
 * Keeps a command from writing over a file that it has read, or has already written. Every read and write goes through
 * the host, so no command needs a check of its own. Files are told apart by identity, which no link or spelling hides.
 */
import { InputError, quote } from "../errors.ts";
import { identityOf } from "./node-paths.ts";

type Use = "reads" | "also writes";

/** By identity. Undefined in a program that uses the library, which may well save a file and later replace it. */
let filesInUse: Map<string, { readonly path: string; readonly use: Use }> | undefined;

/** Turns the protection on for the rest of the process. */
export function protectFilesInUse(): void {
  filesInUse = new Map();
}

export function protect(path: string, use: Use): void {
  const identity = filesInUse && identityOf(path);
  if (identity !== undefined) filesInUse?.set(identity, { path, use });
}

/** Throws if the file at `path` is in use, unless it is the one at `mayReplace`. */
export function requireUnprotected(path: string, mayReplace?: string): void {
  const identity = filesInUse && identityOf(path);
  const file = identity === undefined ? undefined : filesInUse?.get(identity);
  if (!file || (mayReplace !== undefined && identityOf(mayReplace) === identity)) return;
  const what = file.path === path ? "it is a file that" : `it is the same file as ${quote(file.path)}, which`;
  throw new InputError(`cannot write ${quote(path)}: ${what} this command ${file.use}; name another output`);
}
