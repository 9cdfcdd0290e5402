/**
 * Makes `node:fs` refuse what it refuses on Windows. There, libuv renames with `MoveFileExW`, which fails if the target
 * has an open handle. Deleting an open file works, as libuv opens every file with `FILE_SHARE_DELETE`.
 */
import fs from "node:fs";

const identityOf = ({ dev, ino }) => `${dev}:${ino}`;

/** Returns the function that puts `node:fs` back as it was. */
export function refuseAsWindows() {
  const { openSync, closeSync, renameSync } = fs;
  const open = new Map();
  const isOpen = (path) => fs.existsSync(path) && [...open.values()].includes(identityOf(fs.lstatSync(path)));
  Object.assign(fs, {
    openSync(...given) {
      const descriptor = openSync(...given);
      open.set(descriptor, identityOf(fs.fstatSync(descriptor)));
      return descriptor;
    },
    closeSync(descriptor) {
      open.delete(descriptor);
      closeSync(descriptor);
    },
    renameSync(from, to) {
      if (!isOpen(from) && !isOpen(to)) return renameSync(from, to);
      throw Object.assign(new Error("EPERM: operation not permitted, rename"), { code: "EPERM", syscall: "rename" });
    },
  });
  return () => Object.assign(fs, { openSync, closeSync, renameSync });
}
