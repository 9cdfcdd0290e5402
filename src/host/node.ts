import { basename, dirname, join, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { InputError, quote } from "../errors.ts";
import type { Host } from "./host.ts";
import { channelToParent, startSessionWorker } from "./node-channels.ts";
import { compiler } from "./node-compiler.ts";
import { cores } from "./node-cores.ts";
import { yieldIfDue } from "./node-event-loop.ts";
import { list, openFile, peek, readFile, settledVersion, stat } from "./node-files.ts";
import { GitCommit } from "./node-git.ts";
import { identityOf, realPath, safeToNormalize } from "./node-paths.ts";
import { processes } from "./node-processes.ts";
import { storage } from "./node-storage.ts";
import { webGpu } from "./node-webgpu.ts";
import { writeFiles } from "./node-writing.ts";

function pathOf(source: string | URL): string {
  if (typeof source === "string" && !/^(file|https?):\/\//.test(source)) return source;
  if (String(source).startsWith("file:")) return fileURLToPath(source);
  throw new InputError(`cannot read ${quote(String(source))}: tgc reads only local files, so download it first`);
}

export const host: Host = {
  readFile: async (path) => readFile(pathOf(path)),
  openFile: async (path) => openFile(pathOf(path)),
  peek,
  identityOf,
  realPath,
  isUnder: (path, folder) => path.startsWith(join(folder, sep)),
  stat,
  versionOf: (path) => settledVersion(pathOf(path)),
  list,
  resolve: (path) => resolve(safeToNormalize(pathOf(path))),
  join: (folder, name) => join(safeToNormalize(folder), name),
  beside: (path, name) => join(safeToNormalize(dirname(path)), name),
  baseName: basename,
  writeFiles,
  openCommit: (root, ref) => new GitCommit(root, ref),
  enableRelaxedSimd() {
    // From V8 11.4 it is on by default, and later versions complain of the flag.
    const [major, minor] = process.versions.v8.split(".").map(Number);
    if (major > 11 || minor >= 4) return;
    process.getBuiltinModule("node:v8").setFlagsFromString("--experimental-wasm-relaxed-simd");
  },
  heapLimit: () => process.getBuiltinModule("node:v8").getHeapStatistics().heap_size_limit,
  unclearedMemory(bytes) {
    const { buffer } = Buffer.allocUnsafeSlow(bytes);
    return buffer.byteLength === bytes ? buffer : new ArrayBuffer(bytes);
  },
  sameWords: (a, b) => Buffer.compare(a, b) === 0,
  cores,
  canShareMemory: true,
  canBlock: true,
  startWorker(program, workerData) {
    const { Worker } = process.getBuiltinModule("node:worker_threads");
    const source = `const { parentPort, workerData } = process.getBuiltinModule("node:worker_threads");
      parentPort.on("message", (${program})(workerData));`;
    // The application's own flags, such as --import, are not for this thread.
    const worker = new Worker(source, { eval: true, workerData, execArgv: [], env: {} });
    // Without a listener, the worker's error would end the process.
    worker.on("error", () => {}).unref();
    return { post: (message) => worker.postMessage(message), end: () => void worker.terminate() };
  },
  startSessionWorker,
  channelToParent,
  yieldIfDue,
  withinTime(timeout, task) {
    try {
      return process.getBuiltinModule("node:vm").runInNewContext("task()", { task }, { timeout });
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "ERR_SCRIPT_EXECUTION_TIMEOUT") return undefined;
      throw error;
    }
  },
  webGpu,
  compiler,
  processes,
  storage,
};
