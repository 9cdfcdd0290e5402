/** What a path leads to, whatever its spelling. A path that leads nowhere is no error here: using it will say why. */
import fs from "node:fs";
import { resolve } from "node:path";

export function realPath(path: string): string {
  try {
    return fs.realpathSync.native(path);
  } catch {
    return path;
  }
}

/** Only a plain file has one. */
export function identityOf(path: string): string | undefined {
  try {
    const stats = fs.statSync(path, { bigint: true });
    return stats.isFile() ? `${stats.dev}:${stats.ino}` : undefined;
  } catch {
    return undefined;
  }
}

/**
 * `join` and `resolve` shorten `a/..` to nothing, but where `a` is a link, the system goes to the parent of its target.
 * This gives a spelling on which they agree.
 */
export function safeToNormalize(path: string): string {
  const [start] = /^.*[/\\]\.\.(?=[/\\]|$)/s.exec(path) ?? [];
  if (start === undefined || !fs.existsSync(start)) return path;
  const real = realPath(start);
  return real === realPath(resolve(start)) ? path : real + path.slice(start.length);
}
