import { InputError, quote, UnsupportedError } from "../errors.ts";
import { progress } from "../progress.ts";
import { channelToParent, startSessionWorker } from "./browser-channels.ts";
import { MAX_CORES } from "./cores.ts";
import { type Host, rangesOf, type WorkerThread } from "./host.ts";

const escapePath = (name: string) => name.split("/").map(encodeURIComponent).join("/");
const baseName = (url: string) => url.replace(/[?#].*/s, "").replace(/.*\//s, "");

function resolve(url: string | URL): string {
  const base = globalThis.location?.href;
  if (URL.canParse(url, base)) return new URL(url, base).href;
  throw new InputError(`cannot fetch ${quote(String(url))}: give a whole URL, as in https://…`);
}

function beside(url: string, name: string): string {
  const base = resolve(url);
  if (URL.canParse(".", base)) return new URL(escapePath(name), base).href;
  throw new InputError(`no file lies beside a blob: or data: URL, so pass ${quote(name)} in externalData`);
}

function reportingProgress({ headers }: Response, activity: string): TransformStream<Uint8Array, Uint8Array> {
  // The length is that of the compressed bytes, and another origin may hide that they are compressed.
  const length = headers.has("Content-Encoding") ? 0 : Number(headers.get("Content-Length"));
  let received = 0;
  return new TransformStream({
    transform(chunk, controller) {
      received += chunk.length;
      progress(activity, received <= length ? received / length : undefined);
      controller.enqueue(chunk);
    },
  });
}

async function readFile(source: string | URL): Promise<Uint8Array> {
  const url = resolve(source);
  try {
    const response = await fetch(url);
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    const body = response.body?.pipeThrough(reportingProgress(response, `fetching ${baseName(url)}`));
    const bytes = new Uint8Array(await new Response(body).arrayBuffer());
    // Many servers answer any unknown path with the application's page, which must not pass for weights.
    if (/^\s*<(!doctype html|html|!--)/i.test(new TextDecoder().decode(bytes.subarray(0, 64)))) {
      throw new Error("the server answered with a web page, so the file may be missing");
    }
    return bytes;
  } catch (error) {
    throw new InputError(`cannot fetch ${quote(String(source))}: ${(error as Error).message}`, { cause: error });
  }
}

/** A worker that the page's policy forbids never starts. The other threads take its share. */
function startWorker<Data, Message>(
  program: (data: Data) => (message: Message) => void,
  data: Data,
): WorkerThread<Message> {
  const source = `onmessage = (start) => {
    const receive = (${program})(start.data);
    onmessage = (event) => receive(event.data);
  };`;
  const url = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
  try {
    const worker = new Worker(url);
    worker.postMessage(data);
    return { post: (message) => worker.postMessage(message), end: () => worker.terminate() };
  } catch (error) {
    // Trusted Types refuse with a TypeError, and some browsers refuse a worker's source with a SecurityError.
    if (!(error instanceof TypeError || error instanceof DOMException)) throw error;
    return { post() {}, end() {} };
  } finally {
    URL.revokeObjectURL(url);
  }
}

function sameWords(first: Uint8Array, second: Uint8Array): boolean {
  const [a, b] = [first, second].map(
    ({ buffer, byteOffset, length }) => new Int32Array(buffer, byteOffset, length / 4),
  );
  let differences = 0;
  let at = 0;
  for (; at + 3 < a.length; at += 4) {
    differences |= (a[at] ^ b[at]) | (a[at + 1] ^ b[at + 1]) | (a[at + 2] ^ b[at + 2]) | (a[at + 3] ^ b[at + 3]);
  }
  for (; at < a.length; at++) differences |= a[at] ^ b[at];
  return differences === 0;
}

export const host: Host = {
  readFile,
  openFile: async (url) => rangesOf(await readFile(url)),
  peek: () => undefined,
  identityOf: () => undefined,
  realPath: resolve,
  isUnder: (url, folder) => url.startsWith(folder),
  stat: () => undefined,
  versionOf: () => undefined,
  list(folder) {
    throw new UnsupportedError(`a browser cannot list the folder ${quote(folder)}: name each file`);
  },
  resolve,
  join: (folder, name) => `${folder.replace(/\/$/, "")}/${escapePath(name)}`,
  beside,
  baseName,
  async writeFiles() {
    throw new UnsupportedError("a browser cannot write files: get the model's bytes with toOnnx");
  },
  openCommit() {
    throw new UnsupportedError("a browser cannot read a git repository: pass the old model as `against`");
  },
  enableRelaxedSimd() {},
  unclearedMemory: (bytes) => new ArrayBuffer(bytes),
  sameWords,
  heapLimit: () => Number.POSITIVE_INFINITY,
  cores: () => Math.min(navigator.hardwareConcurrency, MAX_CORES),
  canShareMemory: globalThis.crossOriginIsolated === true,
  canBlock: globalThis.document === undefined,
  startWorker,
  startSessionWorker,
  channelToParent,
  yieldIfDue: () => undefined,
  withinTime: (_, task) => task(),
  webGpu() {
    if (navigator.gpu) return navigator.gpu;
    throw new UnsupportedError("this browser has no WebGPU, or the page is not served over HTTPS: use the wasm engine");
  },
  get compiler(): never {
    throw new UnsupportedError("a browser has no native engine: use the wasm engine");
  },
  get processes(): never {
    throw new UnsupportedError("a browser cannot start other programs: use Node for this");
  },
};
