/** How many cores this process may keep busy. On Linux, a container's CPU quota is set through its control groups. */
import fs from "node:fs";
import { MAX_CORES } from "./cores.ts";

/** Gives no text for a file that is missing or may not be read. */
type ReadText = (path: string) => string;

function readText(path: string): string {
  try {
    return fs.readFileSync(path, "utf8");
  } catch {
    return "";
  }
}

/** A hierarchy of control groups that can limit CPU time. `root` is the group that shows at the mount point. */
interface Mount {
  readonly version: 1 | 2;
  readonly root: string;
  readonly point: string;
}

/** The kernel writes a space in a path as `\040`. */
const unescaped = (path: string) =>
  path.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(Number.parseInt(octal, 8)));

function mountsIn(mountInfo: string): Mount[] {
  return mountInfo.split("\n").flatMap((line) => {
    const [mount, fileSystem = ""] = line.split(" - ");
    const [type, , options = ""] = fileSystem.split(" ");
    const version = type === "cgroup2" ? 2 : type === "cgroup" && options.split(",").includes("cpu") ? 1 : undefined;
    const [, , , root, point] = mount.split(" ");
    return version ? [{ version, root: unescaped(root), point: unescaped(point) }] : [];
  });
}

/** The folders of this process's group and of the groups around it, as far as the mount shows them. */
function foldersOf({ version, root, point }: Mount, memberships: string): string[] {
  const membership = version === 2 ? /^0::(.*)$/m : /^\d+:(?:[^:\n]*,)?cpu(?:,[^:\n]*)?:(.*)$/m;
  const namesIn = (path: string) => path.split("/").filter(Boolean);
  const group = namesIn(memberships.match(membership)?.[1] ?? "");
  const above = namesIn(root);
  const isShown = above.every((name, depth) => name === group[depth]) && !group.includes("..");
  const below = isShown ? group.slice(above.length) : [];
  return [point, ...below.map((_, depth) => [point, ...below.slice(0, depth + 1)].join("/"))];
}

/** A group without a quota has "max" or -1 in its place. */
function quotaIn(folder: string, version: Mount["version"], read: ReadText): number {
  const [time, period] =
    version === 2
      ? read(`${folder}/cpu.max`).split(" ")
      : [read(`${folder}/cpu.cfs_quota_us`), read(`${folder}/cpu.cfs_period_us`)];
  const quota = Number(time) / Number(period);
  return quota > 0 ? quota : Number.POSITIVE_INFINITY;
}

/** The CPU time that this process may use, in cores: the least quota of the groups that it is in. */
export function cpuQuota(read: ReadText = readText): number {
  const memberships = read("/proc/self/cgroup");
  const quotas = mountsIn(read("/proc/self/mountinfo")).flatMap((mount) =>
    foldersOf(mount, memberships).map((folder) => quotaIn(folder, mount.version, read)),
  );
  return Math.min(...quotas);
}

/** The quota is rounded down: a process that exceeds it is stopped for the rest of the period, event loop and all. */
export function cores(): number {
  const available = process.getBuiltinModule("node:os").availableParallelism();
  const quota = process.platform === "linux" ? Math.floor(cpuQuota()) : available;
  return Math.max(Math.min(available, quota, MAX_CORES), 1);
}
