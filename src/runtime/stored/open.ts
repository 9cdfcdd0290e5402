/**
 * Opens a model file on the native engine. Beside its kernels, the cache keeps the executables that ran them, so that a
 * later process neither loads the compiler nor reads the graph. Inputs that none of them accepts go to the compiler.
 */
import { host } from "#host";
import type { LoadedCode } from "../../backends/cpu/contract.ts";
import type { Executable } from "../../backends/cpu/executable.ts";
import { Loader } from "../../backends/cpu/loader.ts";
import { createNativeDevice, type NativeOptions } from "../../backends/cpu/native/device.ts";
import { nativeFlavour } from "../../backends/cpu/native/flavours.ts";
import type { CpuProgram } from "../../backends/cpu/program.ts";
import { InputError, UnsupportedError } from "../../errors.ts";
import type { FileProperties } from "../../formats/onnx/notes.ts";
import type { Model } from "../../graph/model.ts";
import { type FileRanges, keepAll } from "../../host/host.ts";
import { PLUGIN_OPERATORS } from "../../ops/plugged.ts";
import type { Awaitable, Program } from "../../plan/backend.ts";
import { accepts, type InputValues } from "../../plan/sizes.ts";
import { copyValue, type Value } from "../../tensor/value.ts";
import { type CompileOptions, settled } from "../options.ts";
import { Runner } from "../runner.ts";
import { type Ports, type Runnable, Session } from "../session.ts";
import { fromBytes, toBytes } from "./codec.ts";
import { isStorable, type StoredEntry, storedPorts } from "./entry.ts";

/** Variants kept for one model. */
const MAX_VARIANTS = 4;

/** Names the model file, tgc's own code and the CPU as they are now. */
function keyOf(path: string): string | undefined {
  const versions = [path, import.meta.url].map((file) => host.versionOf(file));
  return versions.includes(undefined) || PLUGIN_OPERATORS.size > 0
    ? undefined
    : JSON.stringify([versions, nativeFlavour()]);
}

/** Kernels for one thread have larger tasks than those for several, so the two are stored apart. */
const entryKey = (key: string, { threads }: CompileOptions) => `${key} ${threads === 1 ? "serial" : "parallel"}`;

/** The files that an entry was made from. */
interface Files {
  readonly model: FileRanges;
  /** By location. */
  readonly data: ReadonlyMap<string, FileRanges>;
}

const isCurrent = (path: string, key: string | undefined, dataFiles: StoredEntry["dataFiles"]) =>
  keyOf(path) === key &&
  dataFiles.every(([location, version]) => host.versionOf(host.beside(path, location)) === version);

async function recall(
  path: string,
  key: string,
  options: CompileOptions,
): Promise<{ entry: StoredEntry; files: Files } | undefined> {
  const bytes = host.compiler.recall(entryKey(key, options));
  if (!bytes) return undefined;
  const entry = (await fromBytes(bytes)) as StoredEntry;
  const open = async (location: string) => [location, await host.openFile(host.beside(path, location))] as const;
  const data = new Map(await Promise.all(entry.dataFiles.map(([location]) => open(location))));
  const files = { model: await host.openFile(path), data };
  return isCurrent(path, key, entry.dataFiles) ? { entry, files } : undefined;
}

/** The model that an entry was made from: by its path if the files there are still the same, so that variants can be added. */
async function loadAgain(path: string, key: string, { dataFiles }: StoredEntry, files: Files): Promise<Model> {
  const { loadWith } = await import("../../formats/load.ts");
  const model = await loadWith(path, { skims: true }).catch(() => undefined);
  if (model && isCurrent(path, key, dataFiles)) return model;
  return loadWith(files.model.read(0, files.model.size), { openFiles: files.data });
}

/** Compiles the model. If it was loaded from `path`, the variant of the first inputs that run is stored with the earlier ones. */
async function compileModel(
  model: Model,
  path: string,
  options: CompileOptions,
  key: string | undefined,
  earlier: readonly Executable[],
): Promise<{ ports: Ports; runnable: Runnable }> {
  const { origin }: FileProperties = model.properties;
  const locations = [...(origin?.openFiles.keys() ?? [])];
  const dataFiles = locations.map((location) => [location, host.versionOf(host.beside(path, location)) ?? ""] as const);
  const { compileParts } = await import("../compile.ts");
  const { ports, runnable, engine, variants } = compileParts(model, options);
  const store = (inputs: InputValues) => {
    const shown = storedPorts(ports);
    if (key === undefined || !shown || !engine || !variants || !origin || !isCurrent(path, key, dataFiles)) return;
    // If a speculative plan failed, the general one has run after it.
    const plans = [variants.planFor(inputs), ...engine.generalPlans];
    const used = [...new Set(plans)].map((plan) => (engine.compile(plan) as CpuProgram).outline);
    const executables = [...used, ...earlier].slice(0, MAX_VARIANTS);
    const parts = used.every(isStorable) && toBytes({ dataFiles, ports: shown, executables } satisfies StoredEntry);
    if (parts) host.compiler.remember(entryKey(key, options), parts);
  };
  let isStored = false;
  const run = (inputs: InputValues) => {
    const outputs = runnable.run(inputs);
    try {
      if (!isStored) store(inputs);
    } catch (error) {
      // A file that has become unreadable costs the next process time, and must not cost this run its result.
      if (!(error instanceof InputError)) throw error;
    }
    isStored = true;
    return outputs;
  };
  return { ports, runnable: { run, release: runnable.release } };
}

/** Thrown where no stored executable serves a run. */
const NOT_STORED = new Error("no stored executable accepts these inputs");

/** Runs stored executables until some inputs have none, and from then on the model as it is compiled afresh. */
class StoredModel implements Runnable {
  private readonly loader: Loader;
  private readonly runner: Runner;
  private readonly programs = new Map<Executable, Program | undefined>();
  private readonly releaseFiles: () => void;
  private compiling?: Promise<Runnable>;
  private compiled?: Runnable;
  private isReleased = false;

  constructor(
    { executables }: StoredEntry,
    files: Files,
    options: NativeOptions,
    private readonly compileAfresh: () => Promise<Runnable>,
  ) {
    const hasSwitches = executables.some(({ inputs }) => inputs.some((input) => input?.fact.values));
    const programFor = (inputs: InputValues, mayAssume: boolean) => {
      const executable = executables.find((stored) => (mayAssume || !stored.isSpeculative) && accepts(stored, inputs));
      const program = executable && this.programOf(executable);
      if (!program) throw NOT_STORED;
      return program;
    };
    this.runner = new Runner({ hasSwitches, programFor }, {});
    this.loader = new Loader(createNativeDevice(options));
    this.releaseFiles = keepAll([files.model, ...files.data.values()]);
    try {
      this.programOf(executables[0]);
    } catch (error) {
      this.release();
      throw error;
    }
  }

  run(inputs: InputValues): Awaitable<Value[]> {
    if (this.compiled) return this.compiled.run(inputs);
    try {
      return this.runner.run(inputs);
    } catch (error) {
      if (error !== NOT_STORED) throw error;
      // The caller may reuse its buffers as soon as this returns, and the compiler takes a while to load.
      return this.runAfresh(inputs.map((value) => value && copyValue(value)));
    }
  }

  release(): void {
    this.isReleased = true;
    this.loader.release();
    this.compiled?.release();
    this.releaseFiles();
  }

  /** Undefined if the executable's library is gone. */
  private programOf(executable: Executable): Program | undefined {
    if (!this.programs.has(executable)) {
      const code = this.loadCode(executable);
      this.programs.set(executable, code && this.loader.load(executable, code));
    }
    return this.programs.get(executable);
  }

  private loadCode({ code }: Executable): LoadedCode | undefined {
    try {
      return this.loader.device.load(code);
    } catch (error) {
      if (error instanceof UnsupportedError) return undefined;
      throw error;
    }
  }

  private async runAfresh(inputs: InputValues): Promise<Value[]> {
    // If compiling fails, the stored executables go on serving, and the next run that needs the compiler tries again.
    this.compiling ??= this.compileAfresh().finally(() => {
      this.compiling = undefined;
    });
    const runnable = await this.compiling;
    this.compiled = runnable;
    this.loader.release();
    if (!this.isReleased) return runnable.run(inputs);
    runnable.release();
    throw new InputError("the session has been released");
  }
}

export async function openNative(source: string | URL, given: Omit<CompileOptions, "engine">): Promise<Session> {
  const options = settled({ ...given, engine: "native" });
  // The working folder may have changed by the time that the file is read again.
  const path = host.resolve(source);
  const key = keyOf(path);
  // A data file may be gone. Compiling afresh then says so.
  const stored = key === undefined ? undefined : await recall(path, key, options).catch(() => undefined);
  if (key === undefined || !stored) {
    const { loadWith } = await import("../../formats/load.ts");
    const { ports, runnable } = await compileModel(await loadWith(path, { skims: true }), path, options, key, []);
    return new Session(ports, runnable);
  }
  const { entry, files } = stored;
  const compileAfresh = async () =>
    (await compileModel(await loadAgain(path, key, entry, files), path, options, key, entry.executables)).runnable;
  return new Session(entry.ports, new StoredModel(entry, files, options, compileAfresh));
}
