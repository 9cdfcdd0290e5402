/** Files and folders that the user gives, and the worker that reads them. */
import type { ChosenModel, GivenFile, NumberedReply, NumberedRequest, Request } from "../dropped/messages.ts";
import type { Reply, Source } from "../protocol.ts";
import { answerOf, embedded, scriptUrl } from "./embedded.ts";

/** A folder with more was dropped by mistake. */
const MAX_FILES = 20_000;

export const filesOfInput = (files: Iterable<File> | ArrayLike<File>): GivenFile[] =>
  Array.from(files, (file) => ({ path: file.webkitRelativePath || file.name, file }));

async function entriesOf(folder: FileSystemDirectoryEntry): Promise<FileSystemEntry[]> {
  const reader = folder.createReader();
  const entries: FileSystemEntry[] = [];
  // A reader gives a hundred or so at a time.
  for (;;) {
    const batch = await new Promise<FileSystemEntry[]>((resolve, reject) => reader.readEntries(resolve, reject));
    if (batch.length === 0) return entries;
    entries.push(...batch);
  }
}

/** Call this before the handler of the drop returns, as the browser then empties the transfer. */
export async function filesOfDrop(transfer: DataTransfer): Promise<GivenFile[]> {
  const entries = Array.from(transfer.items).flatMap((item) => item.webkitGetAsEntry() ?? []);
  if (!entries.some(({ isDirectory }) => isDirectory)) return filesOfInput(transfer.files);
  const files: GivenFile[] = [];
  for (const entry of entries) {
    if (entries.length > MAX_FILES)
      throw new Error(`the folder has over ${MAX_FILES} files: give the model's own folder`);
    try {
      if (entry.isDirectory) {
        for (const inner of await entriesOf(entry as FileSystemDirectoryEntry))
          if (!inner.name.startsWith(".")) entries.push(inner);
      } else {
        const file = await new Promise<File>((resolve, reject) => (entry as FileSystemFileEntry).file(resolve, reject));
        files.push({ path: entry.fullPath.slice(1), file });
      }
    } catch {
      throw new Error(`the browser cannot read ${JSON.stringify(entry.name)}: choose it with the button instead`);
    }
  }
  return files;
}

async function unpackInspector(): Promise<string> {
  const packed = Uint8Array.from(atob(embedded("inspector")), (character) => character.charCodeAt(0));
  return scriptUrl(await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).blob());
}

class InspectorWorker {
  private readonly worker: Worker;
  private readonly waiting = new Map<number, (reply: Reply<unknown>) => void>();
  private nextId = 0;
  private whyEnded?: string;

  constructor(url: string) {
    this.worker = new Worker(url);
    this.worker.onmessage = ({ data: { id, reply } }: MessageEvent<NumberedReply>) => {
      this.waiting.get(id)?.(reply);
      this.waiting.delete(id);
    };
    this.worker.onerror = ({ message }) =>
      this.end(`the worker that reads the model has stopped: ${message ?? "it did not start"}`);
  }

  async send<T>(request: Request): Promise<T> {
    if (this.whyEnded) throw new Error(this.whyEnded);
    const id = this.nextId++;
    this.worker.postMessage({ id, request } satisfies NumberedRequest);
    return answerOf(await new Promise((resolve) => this.waiting.set(id, resolve)));
  }

  end(reason: string): void {
    this.whyEnded = reason;
    this.worker.terminate();
    for (const settle of this.waiting.values()) settle({ error: reason });
    this.waiting.clear();
  }
}

let inspectorUrl: Promise<string> | undefined;
let current: { readonly worker: InspectorWorker; readonly models: readonly ChosenModel[] } | undefined;
/** The latest opening. Each waits for the one before, whose model its files may belong to. */
let opening: Promise<unknown> = Promise.resolve();

/** Each opening has a new worker, so it need not wait for slow answers, and a failure leaves the open model as it is. */
async function open(files: readonly GivenFile[], compare: boolean): Promise<Source> {
  inspectorUrl ??= unpackInspector();
  const worker = new InspectorWorker(await inspectorUrl);
  try {
    const models = await worker.send<ChosenModel[]>({ kind: "open", earlier: current?.models ?? [], files, compare });
    current?.worker.end("another model has been opened");
    current = { worker, models };
  } catch (error) {
    worker.end("the model could not be opened");
    throw error;
  }
  return {
    ask: (question, args) => worker.send({ kind: "ask", question, args }),
    download: () => worker.send({ kind: "download" }),
    lacks: () => undefined,
  };
}

/**
 * Opens the one or two models among the files. Files without a model are taken for the data of the open ones. With
 * `compare`, the model is the second of one that was given earlier.
 */
export function openFiles(files: readonly GivenFile[], { compare = false } = {}): Promise<Source> {
  const source = opening.then(() => open(files, compare));
  opening = source.catch(() => {});
  return source;
}
