import type { InferenceSession as Ort, Tensor as OrtTensor } from "onnxruntime-common";
import { InputError, quote } from "../errors.ts";
import { openSession } from "../runtime/open.ts";
import type { Session, SessionRunOptions } from "../runtime/session.ts";
import { choices } from "../suggest.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { withEmptyFeedsSized } from "./empty-feeds.ts";
import { metadataOf } from "./metadata.ts";
import { checkRunOptions, checkSessionOptions, compileOptionsOf, dataFolderOf, warnOf } from "./options.ts";
import { type CreateOptions, openProxied, wantsWorker } from "./proxy.ts";
import { copyOf, loadable, readExternalData } from "./sources.ts";
import { fromOrt, toOrt, writeInto } from "./tensors.ts";

type OrtRunOptions = Ort.RunOptions & SessionRunOptions;

/** Inherited fields count, but not those that every object has. */
const fieldOf = <T>(object: Readonly<Record<string, T>>, name: string): T | undefined =>
  Object.hasOwn(object, name) || !(name in Object.prototype) ? object[name] : undefined;

/** The types that programs name through the class. */
export declare namespace InferenceSession {
  type OnnxValueMapType = Ort.OnnxValueMapType;
  type NullableOnnxValueMapType = Ort.NullableOnnxValueMapType;
  type FeedsType = Ort.FeedsType;
  type FetchesType = Ort.FetchesType;
  type ReturnType = Ort.ReturnType;
  type SessionOptions = CreateOptions;
  type RunOptions = OrtRunOptions;
  type ExecutionProviderConfig = Ort.ExecutionProviderConfig;
  type ExecutionProviderName = Ort.ExecutionProviderName;
  type ExecutionProviderOption = Ort.ExecutionProviderOption;
  type ExecutionProviderOptionMap = Ort.ExecutionProviderOptionMap;
  type ValueMetadata = Ort.ValueMetadata;
  type TensorValueMetadata = Ort.TensorValueMetadata;
  type NonTensorValueMetadata = Ort.NonTensorValueMetadata;
}

export class InferenceSession implements Ort {
  private constructor(private readonly session: Session) {}

  static create(model: string | URL | Uint8Array | ArrayBufferLike, options?: CreateOptions): Promise<InferenceSession>;
  static create(
    buffer: ArrayBufferLike,
    offset: number,
    length?: number,
    options?: CreateOptions,
  ): Promise<InferenceSession>;
  static async create(
    model: string | URL | Uint8Array | ArrayBufferLike,
    second?: CreateOptions | number,
    length?: number,
    fourth?: CreateOptions,
  ): Promise<InferenceSession> {
    const [offset, given] = typeof second === "number" ? [second, fourth] : [0, second];
    const options = given ?? {};
    checkSessionOptions(options);
    const how = compileOptionsOf(options);
    const sizes = Object.entries(options.freeDimensionOverrides ?? {});
    const isPath = typeof model === "string" || model instanceof URL;
    if (wantsWorker(options)) {
      const source = isPath ? model : copyOf(model, offset, length);
      const createHere = async (local: CreateOptions) => (await InferenceSession.create(source, local)).session;
      return new InferenceSession(await openProxied(source, options, createHere));
    }
    const dataFolder = dataFolderOf(options);
    const { optimizedModelFilePath: path, graphOptimizationLevel } = options;
    const copy = path ? { path, isOptimised: graphOptimizationLevel !== "disabled" } : undefined;
    const [source, externalData] = await Promise.all([
      isPath ? loadable(model) : copyOf(model, offset, length),
      readExternalData(options),
    ]);
    const isAsInFile = sizes.length === 0 && !dataFolder && !copy;
    const graph = isAsInFile
      ? undefined
      : await (await import("./load.ts")).loadSource(source, { externalData, dataFolder, sizes, copy });
    const session = await openSession(graph ?? source, { ...how, externalData });
    warnOf(session.notes, options);
    return new InferenceSession(session);
  }

  /** The engine that it is on now. onnxruntime has no such property. */
  get engine(): Session["engine"] {
    return this.session.engine;
  }

  /** The inputs that have no default. */
  get inputNames(): readonly string[] {
    return this.session.inputNames;
  }

  get outputNames(): readonly string[] {
    return this.session.outputNames;
  }

  get inputMetadata(): readonly Ort.ValueMetadata[] {
    const names = new Set(this.inputNames);
    return this.session.inputs.filter(({ name }) => names.has(name)).map(metadataOf);
  }

  get outputMetadata(): readonly Ort.ValueMetadata[] {
    return this.session.outputs.map(metadataOf);
  }

  /** `fetches` names the outputs to give. One that is given as a tensor is written into that tensor. */
  run(feeds: Ort.FeedsType, options?: OrtRunOptions): Promise<Ort.ReturnType>;
  run(feeds: Ort.FeedsType, fetches: Ort.FetchesType, options?: OrtRunOptions): Promise<Ort.ReturnType>;
  async run(
    feeds: Ort.FeedsType,
    fetches?: Ort.FetchesType | OrtRunOptions,
    options?: OrtRunOptions,
  ): Promise<Ort.ReturnType> {
    if (typeof feeds !== "object" || feeds === null) throw new InputError("feeds must be an object of tensors by name");
    const wanted = fetches && this.fetched(fetches);
    const runOptions = options ?? (wanted ? undefined : (fetches as OrtRunOptions)) ?? {};
    checkRunOptions(runOptions);
    const cancellation = runOptions.signal && { signal: runOptions.signal };
    const values = new Map<string, Tensor>();
    // As in onnxruntime-node, other feeds are passed over: a tokenizer may give more than the model takes.
    for (const { name, fact } of this.session.inputs) {
      const feed = fieldOf(feeds, name);
      if (feed !== undefined) values.set(name, fromOrt(name, feed, fact.shape?.length === 0));
    }
    const sized = withEmptyFeedsSized(this.session.inputs, values);
    const results = await this.session.run(values, cancellation).catch((error: unknown) => {
      // Only after a refusal, as a model that can run on the shapes as given may read them.
      if (!(sized && error instanceof InputError)) throw error;
      return this.session.run(sized, cancellation);
    });
    return Object.fromEntries(
      this.outputNames
        .filter((name) => wanted?.has(name) ?? true)
        .map((name) => {
          const result = toOrt(name, results[name]);
          const target = wanted?.get(name);
          return [name, target ? writeInto(name, target, result) : result];
        }),
    );
  }

  async release(): Promise<void> {
    this.session.release();
  }

  /** These two do nothing, as in onnxruntime-node. `tgc bench --profile` times each kernel. */
  startProfiling(): void {}
  endProfiling(): void {}

  /** As in onnxruntime, an object that names no output holds run options, and asks for every output. */
  private fetched(fetches: Ort.FetchesType | Ort.RunOptions): Map<string, OrtTensor | null> | undefined {
    const names = this.outputNames;
    if (!Array.isArray(fetches)) {
      const named = Object.entries(fetches).filter(
        ([name, value]) => names.includes(name) && (value === null || value?.dims),
      );
      return named.length > 0 ? new Map(named) : undefined;
    }
    if (fetches.length === 0) throw new InputError("fetches is empty: name an output, or leave it out to get all");
    for (const name of fetches) {
      if (!names.includes(name)) throw new InputError(`the model has no output ${quote(name)}${choices(name, names)}`);
    }
    return new Map(fetches.map((name) => [name, null]));
  }
}
