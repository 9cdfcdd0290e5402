import fs from "node:fs";
import os from "node:os";
import { afterEach, expect, test, vi } from "vitest";
import { cpuQuota } from "../../src/host/node-cores.ts";
import { settled } from "../../src/runtime/options.ts";

afterEach(() => vi.restoreAllMocks());

const v2 = (group, limits, root = "/") => ({
  "/proc/self/cgroup": `0::${group}\n`,
  "/proc/self/mountinfo": `20 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 20 0:26 ${root} /cg rw shared:4 - cgroup2 cgroup2 rw\n`,
  ...Object.fromEntries(Object.entries(limits).map(([folder, limit]) => [`/cg${folder}/cpu.max`, `${limit}\n`])),
});

const v1 = (group, quotas, root = "/") => ({
  "/proc/self/cgroup": `5:cpuset:/other\n4:cpu,cpuacct:${group}\n0::/\n`,
  "/proc/self/mountinfo": [
    "30 20 0:26 / /cg/cpuset rw - cgroup cgroup rw,cpuset",
    `31 20 0:27 ${root} /cg/cpu\\040time rw - cgroup cgroup rw,cpu,cpuacct`,
    "32 20 0:28 / /cg/unified rw - cgroup2 cgroup2 rw",
  ].join("\n"),
  ...Object.fromEntries(
    Object.entries(quotas).flatMap(([folder, quota]) => [
      [`/cg/cpu time${folder}/cpu.cfs_quota_us`, `${quota}\n`],
      [`/cg/cpu time${folder}/cpu.cfs_period_us`, "100000\n"],
    ]),
  ),
});

test.each([
  ["no files", {}, Infinity],
  ["v2 without a quota", v2("/", { "": "max 100000" }), Infinity],
  ["v2 in a container", v2("/", { "": "150000 100000" }), 1.5],
  ["v2 with a lower quota on a parent", v2("/a/b/c", { "/a": "100000 50000", "/a/b/c": "400000 100000" }), 2],
  ["v2 with a lower quota on its own group", v2("/a/b", { "/a": "800000 100000", "/a/b": "300000 100000" }), 3],
  ["v2 with a quota on a sibling", v2("/a", { "/b": "100000 100000" }), Infinity],
  ["v1 without a quota", v1("/a", { "": -1, "/a": -1 }), Infinity],
  ["v1, nested", v1("/a/b", { "": -1, "/a": 50000, "/a/b": -1 }), 0.5],
  ["v1, mounted at the container's group", v1("/docker/1", { "": 200000 }, "/docker/1"), 2],
  ["v1, below the container's group", v1("/docker/1/job", { "": 400000, "/job": 300000 }, "/docker/1"), 3],
])("the CPU quota of %s", (_, files, quota) => {
  expect(cpuQuota((path) => files[path] ?? "")).toBe(quota);
});

test.runIf(process.platform === "linux").each([
  [8, "max", 8],
  [8, 250000, 2],
  [8, 20000, 1],
  [2, 400000, 2],
  [96, "max", 16],
])("%d cores with a quota of %s give %d threads by default", (cores, quota, threads) => {
  const files = v2("/", { "": `${quota} 100000` });
  vi.spyOn(os, "availableParallelism").mockReturnValue(cores);
  vi.spyOn(fs, "readFileSync").mockImplementation((path) => files[path] ?? "");
  expect(settled({}).threads).toBe(threads);
  expect(settled({ threads: 40 }).threads).toBe(40);
});
