import { host } from "#host";
import { InputError, InvalidModelError, quote } from "../errors.ts";
import type { Model } from "../graph/model.ts";
import { type FileRanges, rangesOf } from "../host/host.ts";
import { LimitError } from "../limits.ts";
import { checkOptions, type OptionTable } from "../options.ts";
import { progress } from "../progress.ts";
import { DataFiles } from "./data-files.ts";
import { identify } from "./identify.ts";
import { decodeJson, isJson } from "./json/document.ts";
import { locationsOf } from "./onnx/contents.ts";
import { importModel, type OnFault } from "./onnx/import.ts";
import type { Proto } from "./onnx/messages.ts";
import type { FileProperties } from "./onnx/notes.ts";
import { skim } from "./onnx/skim.ts";
import { decode, tensorsIn } from "./onnx/wire.ts";
import { placed } from "./within.ts";

type ModelBytes = Uint8Array | ArrayBuffer;

export interface LoadOptions {
  /** The contents of the model's data files, by the location that the model gives each. */
  readonly externalData?: ReadonlyMap<string, ModelBytes> | Readonly<Record<string, ModelBytes>>;
}

export const LOAD_OPTIONS: OptionTable<LoadOptions> = { externalData: "object" };

interface ReadOptions extends LoadOptions {
  readonly onFault?: OnFault;
  /** The model's file, if it is open already. It is read in place of what is at the path now. */
  readonly file?: FileRanges;
  /** Data files that are open already, by location. */
  readonly openFiles?: ReadonlyMap<string, FileRanges>;
  /** Where the data files lie, if not beside the model. */
  readonly dataFolder?: string;
  /** Leaves the weights inside a large file there, to be read on demand as those of a data file are. */
  readonly skims?: boolean;
}

export type ModelSource = string | URL | ModelBytes | Blob;

/** The tag of `ir_version`, which every writer puts first. */
const ONNX_START = 0x08;

/** Whether a file that starts with these bytes could be a model. */
export const mayBeModel = (start: Uint8Array): boolean => start[0] === ONNX_START || isJson(start);

function isTensor(bytes: Uint8Array): boolean {
  try {
    const { dataType, unread } = decode("Tensor", bytes);
    return dataType !== undefined && !unread;
  } catch {
    return false;
  }
}

function decodeModel(bytes: Uint8Array): Proto<"Model"> {
  let fault: unknown;
  try {
    const proto = decode("Model", bytes);
    if (proto.graph) return proto;
  } catch (error) {
    if (error instanceof LimitError && bytes[0] === ONNX_START) throw error;
    fault = error;
  }
  const what = identify(bytes) ?? (isTensor(bytes) ? "an ONNX tensor" : undefined);
  if (what) throw new InvalidModelError(`not a model: the file is ${what}`);
  if (bytes[0] !== ONNX_START) throw new InvalidModelError("not an ONNX model, nor any format that tgc knows");
  throw fault ?? new InvalidModelError("it has no graph: it may be truncated");
}

/** An ONNX file or a JSON graph, as ONNX's message. */
export const decodeFile = (bytes: Uint8Array): Proto<"Model"> =>
  isJson(bytes) ? decodeJson(bytes) : decodeModel(bytes);

const NOT_A_SOURCE = "expected a model's path, URL, bytes or Blob";

function bytesOf(given: ModelBytes, complaint: string): Uint8Array {
  if (ArrayBuffer.isView(given)) return new Uint8Array(given.buffer, given.byteOffset, given.byteLength);
  if (given?.byteLength === undefined) throw new InputError(complaint);
  return new Uint8Array(given);
}

function givenFiles({ externalData = {}, openFiles }: ReadOptions): Map<string, FileRanges> {
  const entries: [string, ModelBytes][] =
    externalData instanceof Map ? [...externalData] : Object.entries(externalData);
  const complaint = "externalData must give a Uint8Array or an ArrayBuffer for each location";
  return new Map([
    ...(openFiles ?? []),
    ...entries.map(([location, data]) => [location, rangesOf(bytesOf(data, complaint))] as const),
  ]);
}

/** A model's file as a message, with its data files found. */
interface Opened {
  readonly bytes: Uint8Array;
  readonly proto: Proto<"Model">;
  readonly tensors: readonly Proto<"Tensor">[];
  readonly files: DataFiles;
}

async function open(
  bytes: Uint8Array,
  path: string | undefined,
  options: ReadOptions,
  skimmed?: FileRanges,
): Promise<Opened> {
  const proto = decodeFile(bytes);
  const tensors = tensorsIn("Model", proto);
  const { dataFolder } = options;
  // Data files are looked for beside a model, so the model is taken to lie in their folder.
  const files =
    dataFolder === undefined
      ? new DataFiles(path, givenFiles(options), bytes, skimmed)
      : new DataFiles(host.join(dataFolder, "model.onnx"), givenFiles(options));
  await files.open(locationsOf(tensors));
  return { bytes, proto, tensors, files };
}

function modelOf({ bytes, proto, tensors, files }: Opened, path: string | undefined, options: ReadOptions): Model {
  const model = importModel(proto, files, options.onFault);
  const properties: FileProperties = {
    ...model.properties,
    hadExternalData: tensors.some(({ storage, dataLocation }) => (storage ? storage === "external" : !!dataLocation)),
    origin:
      path === undefined
        ? undefined
        : { path, dataFiles: files.paths, openFiles: files.opened, bytes: bytes.length + files.bytes },
  };
  return Object.assign(model, { properties });
}

/** A smaller file is held in memory by a session anyway. */
const WORTH_SKIMMING = 2 ** 24;

async function ifWorthSkimming(path: string, opened?: FileRanges): Promise<FileRanges | undefined> {
  const start = opened ? opened.read(0, Math.min(opened.size, 1)) : host.peek(path, 1);
  if (start?.[0] !== ONNX_START) return undefined;
  const file = opened ?? (await host.openFile(path));
  return file.size > WORTH_SKIMMING && file.size < 2 ** 31 ? file : undefined;
}

/** Reads an ONNX model or a JSON graph. Given bytes are copied, so the caller may reuse them at once. */
export async function load(source: ModelSource, options: LoadOptions = {}): Promise<Model> {
  checkOptions("load", options, LOAD_OPTIONS);
  const isInMemory = ArrayBuffer.isView(source) || source instanceof ArrayBuffer;
  const copies = [...givenFiles(options)].map(
    ([location, file]) => [location, file.read(0, file.size).slice()] as const,
  );
  return loadWith(isInMemory ? bytesOf(source, NOT_A_SOURCE).slice() : source, { externalData: new Map(copies) });
}

/**
 * Weights are read from given bytes on demand, so those must not change afterwards. With `onFault`, the model may have
 * stand-ins for its faulty parts, and is fit only to be looked at.
 */
export async function loadWith(source: ModelSource, options: ReadOptions): Promise<Model> {
  if (typeof source !== "string" && !(source instanceof URL)) {
    const given = source instanceof Blob ? await source.arrayBuffer() : source;
    const bytes = bytesOf(given, NOT_A_SOURCE);
    return modelOf(await open(bytes, undefined, options), undefined, options);
  }
  const path = host.resolve(source);
  const name = quote(String(source));
  if (host.stat(path) === "folder") {
    const models = host.list(path).filter((file) => /\.onnx$/i.test(file));
    throw new InputError(
      `${name} is a folder, not a model${models[0] ? `: name a file in it, such as ${quote(models[0])}` : ""}`,
    );
  }
  progress("reading");
  for (;;) {
    const identity = host.identityOf(path);
    const { file, skims, dataFolder } = options;
    const skimmed = skims && dataFolder === undefined ? await ifWorthSkimming(path, file) : undefined;
    const bytes = skimmed ? skim(skimmed) : (file?.read(0, file.size) ?? (await host.readFile(source)));
    try {
      const opened = await open(bytes, path, options, skimmed);
      // If the model has been replaced meanwhile, the data files may be the new one's, so it is read again.
      if (host.identityOf(path) === identity) return modelOf(opened, path, options);
    } catch (error) {
      throw placed(error, name);
    }
  }
}
