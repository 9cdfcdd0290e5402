/**
 * Opens a model file on the native engine. Beside its kernels, the cache keeps the plans that ran them, so that a later
 * process neither loads the compiler nor reads the graph. Inputs that no stored route serves go to the compiler.
 */
import { host } from "#host";
import { InputError } from "../../errors.ts";
import type { FileProperties } from "../../formats/onnx/notes.ts";
import type { Model } from "../../graph/model.ts";
import { type FileRanges, keepAll } from "../../host/host.ts";
import { PLUGIN_OPERATORS } from "../../ops/plugged.ts";
import { createNativeDevice, nativeFlavour } from "../../backends/cpu/native/device.ts";
import { copyValue, type Value } from "../../tensor/value.ts";
import type { Inputs } from "../feeds.ts";
import { Machine } from "../machine.ts";
import { type CompileOptions, settled } from "../options.ts";
import type { Program } from "../program.ts";
import { Dispatcher } from "../routes.ts";
import { type Backend, type Ports, Session } from "../session.ts";
import { decode, encode } from "./codec.ts";
import { type Entry, restore, type StoredRoute, serves, storedPorts, storedRoute } from "./entry.ts";

/** Routes kept for one model. */
const MAX_ROUTES = 4;

/** Names the model file, tgc's own code and the CPU as they are now. */
function keyOf(path: string): string | undefined {
  const versions = [path, import.meta.url].map((file) => host.versionOf(file));
  return versions.includes(undefined) || PLUGIN_OPERATORS.size > 0
    ? undefined
    : JSON.stringify([versions, nativeFlavour()]);
}

/** The files that an entry was made from. */
interface Files {
  readonly model: FileRanges;
  /** By location. */
  readonly data: ReadonlyMap<string, FileRanges>;
}

const isCurrent = (path: string, key: string | undefined, dataFiles: Entry["dataFiles"]) =>
  keyOf(path) === key &&
  dataFiles.every(([location, version]) => host.versionOf(host.beside(path, location)) === version);

async function recall(path: string, key: string): Promise<{ entry: Entry; files: Files } | undefined> {
  const bytes = host.compiler.recall(key);
  if (!bytes) return undefined;
  const entry = (await decode(bytes)) as Entry;
  const open = async (location: string) => [location, await host.openFile(host.beside(path, location))] as const;
  const data = new Map(await Promise.all(entry.dataFiles.map(([location]) => open(location))));
  const files = { model: await host.openFile(path), data };
  return isCurrent(path, key, entry.dataFiles) ? { entry, files } : undefined;
}

/** The model that an entry was made from: by its path if the files there are still the same, so that routes can be added. */
async function loadAgain(path: string, key: string, { dataFiles }: Entry, files: Files): Promise<Model> {
  const { load, loadWith } = await import("../../formats/load.ts");
  const model = await load(path).catch(() => undefined);
  if (model && isCurrent(path, key, dataFiles)) return model;
  return loadWith(files.model.read(0, files.model.size), { openFiles: files.data });
}

/** Compiles the model. If it was loaded from `path`, the route of the first inputs that run is stored, with the earlier routes. */
async function compileModel(
  model: Model,
  path: string,
  options: CompileOptions,
  key: string | undefined,
  earlier: readonly StoredRoute[],
): Promise<{ ports: Ports; backend: Backend }> {
  const { origin }: FileProperties = model.properties;
  const locations = [...(origin?.openFiles.keys() ?? [])];
  const dataFiles = locations.map((location) => [location, host.versionOf(host.beside(path, location)) ?? ""] as const);
  const { compileParts } = await import("../compile.ts");
  const { ports, backend, runner, machine } = compileParts(model, options);
  const store = (inputs: Inputs) => {
    const isUnchanged = origin && isCurrent(path, key, dataFiles);
    const route = isUnchanged && runner && machine && storedRoute(runner.routeFor(inputs), inputs, machine);
    const shown = storedPorts(ports);
    const entry = route && shown && { dataFiles, ports: shown, routes: [route, ...earlier].slice(0, MAX_ROUTES) };
    const parts = entry && encode(entry satisfies Entry);
    if (key !== undefined && parts) host.compiler.remember(key, parts);
  };
  let isStored = false;
  const run = (inputs: Inputs) => {
    const outputs = backend.run(inputs);
    try {
      if (!isStored) store(inputs);
    } catch (error) {
      // A file that has become unreadable costs the next process time, and must not cost this run its result.
      if (!(error instanceof InputError)) throw error;
    }
    isStored = true;
    return outputs;
  };
  return { ports, backend: { run, release: backend.release } };
}

/** Runs stored routes until some inputs have none, and from then on the model as it is compiled afresh. */
class StoredBackend implements Backend {
  private readonly machine: Machine;
  private readonly dispatcher: Dispatcher;
  private readonly programs = new Map<StoredRoute, Program | undefined>();
  private readonly releaseFiles: () => void;
  private compiling?: Promise<Backend>;
  private compiled?: Backend;
  private isReleased = false;

  constructor(
    { routes }: Entry,
    files: Files,
    threads: number,
    private readonly compileAfresh: () => Promise<Backend>,
  ) {
    const hasSwitches = routes.some(({ facts }) => facts.some((fact) => fact?.values));
    this.dispatcher = new Dispatcher(hasSwitches, (inputs) => {
      const route = routes.find((route) => serves(route, inputs));
      return route && this.programOf(route);
    });
    this.machine = new Machine(createNativeDevice({ threads }));
    this.releaseFiles = keepAll([files.model, ...files.data.values()]);
    try {
      this.programOf(routes[0]);
    } catch (error) {
      this.release();
      throw error;
    }
  }

  run(inputs: Inputs): Value[] | Promise<Value[]> {
    if (this.compiled) return this.compiled.run(inputs);
    // The caller may reuse its buffers as soon as this returns, and the compiler takes a while to load.
    return this.dispatcher.run(inputs) ?? this.runAfresh(inputs.map((value) => value && copyValue(value)));
  }

  release(): void {
    this.isReleased = true;
    this.machine.device.release();
    this.compiled?.release();
    this.releaseFiles();
  }

  private programOf(route: StoredRoute): Program | undefined {
    if (!this.programs.has(route)) this.programs.set(route, restore(route, this.machine));
    return this.programs.get(route);
  }

  private async runAfresh(inputs: Inputs): Promise<Value[]> {
    // If compiling fails, the stored routes go on serving, and the next run that needs the compiler tries again.
    this.compiling ??= this.compileAfresh().finally(() => {
      this.compiling = undefined;
    });
    const backend = await this.compiling;
    this.compiled = backend;
    this.machine.device.release();
    if (!this.isReleased) return backend.run(inputs);
    backend.release();
    throw new InputError("the session has been released");
  }
}

export async function openNative(source: string | URL, given: Pick<CompileOptions, "threads">): Promise<Session> {
  const options = settled({ ...given, engine: "native" });
  // The working folder may have changed by the time that the file is read again.
  const path = host.resolve(source);
  const key = keyOf(path);
  // A data file may be gone. Compiling afresh then says so.
  const stored = key === undefined ? undefined : await recall(path, key).catch(() => undefined);
  if (key === undefined || !stored) {
    const { load } = await import("../../formats/load.ts");
    const { ports, backend } = await compileModel(await load(path), path, options, key, []);
    return new Session(ports, backend);
  }
  const { entry, files } = stored;
  const compileAfresh = async () =>
    (await compileModel(await loadAgain(path, key, entry, files), path, options, key, entry.routes)).backend;
  return new Session(entry.ports, new StoredBackend(entry, files, options.threads, compileAfresh));
}
