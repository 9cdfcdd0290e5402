/** The one way from a model and options to a session. Where stored executables serve, it does not load the compiler. */
import { host } from "#host";
import { TgcError } from "../errors.ts";
import { type Model, requireModel } from "../graph/model.ts";
import { PLUGIN_OPERATORS } from "../ops/plugged.ts";
import { AutoModel } from "./auto-model.ts";
import { openFirst } from "./fallback-model.ts";
import type { GpuOptions } from "./on-gpu.ts";
import type { OpenedModel, Opening } from "./opening.ts";
import { type CompileOptions, type EngineName, settled } from "./options.ts";
import { PinnedModel } from "./pinned-model.ts";
import { PreparedFolder } from "./prepared/folder.ts";
import { modelIn } from "./prepared/manifest.ts";
import { type Runnable, Session } from "./session.ts";
import { FileSource, MODEL_FILE } from "./stored/file-source.ts";
import { ModelSource } from "./stored/model-source.ts";
import type { Source } from "./stored/source.ts";

/** A graph; the path or URL of a model's file or of a prepared folder; or a file's bytes, which must not change. */
export type SessionSource = Model | string | URL | Uint8Array;

export interface OpenOptions extends CompileOptions {
  /** The engines to try, in order, if `engine` cannot run the model. */
  readonly fallbacks?: readonly EngineName[];
  /** The contents of data files by their locations, which must not change. */
  readonly externalData?: ReadonlyMap<string, Uint8Array>;
  /** @internal The published declarations leave it out, since a user's TypeScript may lack WebGPU's types. */
  readonly gpu?: GpuOptions;
}

/** A smaller graph compiles in about the time that it takes to name it and to read its entry. */
const MIN_NODES_TO_STORE = 32;

/** Nothing can vouch for a plugin's code, so nothing is stored or recalled while one has added operators. */
const canStore = () => host.storage !== undefined && PLUGIN_OPERATORS.size === 0;

const isFile = (given: SessionSource): given is string | URL | Uint8Array =>
  typeof given === "string" || given instanceof URL || given instanceof Uint8Array;

async function sourceOfModel(model: Model, engines: readonly EngineName[]): Promise<Source> {
  const source = new ModelSource(model);
  // `auto` has no other way to native code than the cache.
  const isStored = engines[0] === "wasm" || engines[0] === "native";
  const isWorthIt = engines.includes("auto") || (isStored && model.nodes.length >= MIN_NODES_TO_STORE);
  if (isWorthIt && canStore() && host.storage?.cachesPlans()) await source.identify();
  return source;
}

async function sourceOf(
  given: SessionSource,
  engines: readonly EngineName[],
  externalData: ReadonlyMap<string, Uint8Array> = new Map(),
): Promise<Source> {
  if (!isFile(given)) return sourceOfModel(requireModel(given), engines);
  if (canStore() && given instanceof Uint8Array) {
    return FileSource.open(undefined, new Map([...externalData, [MODEL_FILE, given]]));
  }
  // What is no plain file, such as a pipe, can be read only once.
  const path = canStore() && !(given instanceof Uint8Array) ? host.resolve(given) : undefined;
  if (path !== undefined && host.identityOf(path) !== undefined) return FileSource.open(path, externalData);
  const { loadWith } = await import("../formats/load.ts");
  return sourceOfModel(await loadWith(given, { externalData, skims: true }), engines);
}

async function openOn(engine: EngineName, opening: Opening, gpu?: GpuOptions): Promise<OpenedModel> {
  if (engine === "auto" && canStore()) return AutoModel.open(opening);
  if (engine === "webgpu") {
    const { compileOnGpu } = await import("./on-gpu.ts");
    const { ports, runnable } = await compileOnGpu(() => opening.source.load(), gpu);
    return { ...runnable, ports };
  }
  if (engine !== "reference") return PinnedModel.open(opening, engine === "auto" ? "wasm" : engine);
  const [model, { compileParts }] = await Promise.all([opening.source.load(), import("./compile.ts")]);
  const { ports, runnable } = compileParts(model, { ...opening.options, engine });
  return { ...runnable, ports };
}

/** The engine is `auto` by default for a prepared folder. A graph has been copied by the time that this returns. */
export async function openSession(given: SessionSource, openOptions: OpenOptions = {}): Promise<Session> {
  const path = typeof given === "string" || given instanceof URL ? host.resolve(given) : undefined;
  const inFolder = path === undefined ? undefined : modelIn(path);
  const { engine, ...options } = settled({
    ...openOptions,
    engine: openOptions.engine ?? (inFolder ? "auto" : undefined),
  });
  const engines = [engine, ...(openOptions.fallbacks ?? [])];
  const source = await sourceOf(inFolder ?? given, engines, openOptions.externalData);
  const notes: string[] = [];
  try {
    // Native code is loaded only from a folder that the user has named.
    const named = [...(path && inFolder ? [path] : []), ...(host.storage?.preparedFolders() ?? [])];
    const mayBePrepared = source instanceof FileSource && engine !== "reference";
    const folder = mayBePrepared ? await PreparedFolder.find(named, source.home, notes) : undefined;
    const model = await openFirst(
      engines,
      (name) => openOn(name, { source, options, folder, notes }, openOptions.gpu),
      notes,
    );
    const runnable: Runnable = {
      get engine() {
        return model.engine;
      },
      notes,
      run: (inputs) => model.run(inputs),
      release() {
        model.release();
        source.release();
      },
    };
    return new Session(model.ports, runnable);
  } catch (error) {
    source.release();
    if (error instanceof TgcError) error.message = [error.message, ...notes].join("\n  ");
    throw error;
  }
}
