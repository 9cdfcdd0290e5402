import { InputError, quote, UnsupportedError } from "../errors.ts";
import { type Host, rangesOf } from "./host.ts";

async function readFile(url: string | URL): Promise<Uint8Array> {
  try {
    const response = await fetch(url);
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    return new Uint8Array(await response.arrayBuffer());
  } catch (error) {
    throw new InputError(`cannot fetch ${quote(String(url))}: ${(error as Error).message}`, { cause: error });
  }
}

const resolve = (url: string | URL) => new URL(url, globalThis.location?.href).href;
const escapePath = (name: string) => name.split("/").map(encodeURIComponent).join("/");

export const host: Host = {
  readFile,
  openFile: async (url) => rangesOf(await readFile(url)),
  stat: () => undefined,
  versionOf: () => undefined,
  list(folder) {
    throw new UnsupportedError(`a browser cannot list the folder ${quote(folder)}: name each file`);
  },
  resolve,
  join: (folder, name) => `${folder.replace(/\/$/, "")}/${escapePath(name)}`,
  beside: (url, name) => new URL(escapePath(name), resolve(url)).href,
  baseName: (url) => url.slice(url.lastIndexOf("/") + 1),
  async writeFiles() {
    throw new UnsupportedError("a browser cannot write files: get the model's bytes with toOnnx");
  },
  enableRelaxedSimd() {},
  cores: () => navigator.hardwareConcurrency,
  canShareMemory: globalThis.crossOriginIsolated === true,
  canBlock: globalThis.document === undefined,
  startWorker(program, data, onDeath) {
    const source = `onmessage = (event) => { (${program})(event.data); close(); };`;
    const url = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
    const worker = new Worker(url);
    URL.revokeObjectURL(url);
    worker.onerror = onDeath;
    worker.postMessage(data);
  },
  get compiler(): never {
    throw new UnsupportedError("a browser has no native engine: use the wasm engine");
  },
};
