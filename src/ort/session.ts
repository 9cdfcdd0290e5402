import type { InferenceSession as Ort, Tensor as OrtTensor } from "onnxruntime-common";
import { InputError, quote } from "../errors.ts";
import { openSession } from "../runtime/open.ts";
import type { Session, SessionRunOptions } from "../runtime/session.ts";
import { choices } from "../suggest.ts";
import { fetched, isResident } from "../tensor/resident.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { withEmptyFeedsSized } from "./empty-feeds.ts";
import { GpuPort, isOnGpu, ortTensorOnGpu, residentOf } from "./gpu.ts";
import { metadataOf } from "./metadata.ts";
import { checkRunOptions, checkSessionOptions, compileOptionsOf, dataFolderOf, enginesOf, warnOf } from "./options.ts";
import { type CreateOptions, openProxied, wantsWorker } from "./proxy.ts";
import { copyOf, loadable, readExternalData } from "./sources.ts";
import { fromOrt, requireFit, toOrt, writeInto } from "./tensors.ts";

type OrtRunOptions = Ort.RunOptions & SessionRunOptions;

/** The outputs that a caller wants, each with the tensor to write it into, or null for a new one. */
type Fetches = ReadonlyMap<string, OrtTensor | null>;

/** Copies of the feeds on the host. Those that are there already are copied before the caller can change them. */
async function onHost(feeds: ReadonlyMap<string, Tensor>): Promise<Map<string, Tensor>> {
  const tensors = await fetched(Array.from(feeds.values(), (tensor) => tensor.copy()));
  return new Map(Array.from(feeds.keys(), (name, slot) => [name, tensors[slot]]));
}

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
  private constructor(
    private readonly session: Session,
    private readonly gpu?: GpuPort,
  ) {}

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
    checkSessionOptions(options, wantsWorker(options));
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
    const gpu = enginesOf(options).includes("webgpu") ? await GpuPort.open(options) : undefined;
    const session = await openSession(graph ?? source, { ...how, externalData, gpu: gpu?.options });
    warnOf(session.notes, options);
    return new InferenceSession(session, gpu);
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
    const wanted = fetches && this.wantedBy(fetches);
    const runOptions = options ?? (wanted ? undefined : (fetches as OrtRunOptions)) ?? {};
    checkRunOptions(runOptions);
    const cancellation = runOptions.signal && { signal: runOptions.signal };
    const values = new Map<string, Tensor>();
    // As in onnxruntime-node, other feeds are passed over: a tokenizer may give more than the model takes.
    for (const { name, fact } of this.session.inputs) {
      const feed = fieldOf(feeds, name);
      if (feed === undefined) continue;
      const isScalar = fact.shape?.length === 0;
      values.set(name, isOnGpu(feed) ? residentOf(name, feed, isScalar, this.gpu) : fromOrt(name, feed, isScalar));
    }
    const resident = [...values.values()].filter(isResident);
    // The caller may dispose a feed as soon as this returns.
    for (const { elements } of resident) elements.retain();
    try {
      const mustFetch = resident.length > 0 && !this.takesGpuFeeds();
      const results = await this.runOn(mustFetch ? await onHost(values) : values, cancellation);
      return await this.delivered(results, wanted);
    } finally {
      for (const { elements } of resident) elements.release();
    }
  }

  async release(): Promise<void> {
    this.session.release();
  }

  /** These two do nothing, as in onnxruntime-node. `tgc bench --profile` times each kernel. */
  startProfiling(): void {}
  endProfiling(): void {}

  /** The engine does not look for them inside an optional value. */
  private takesGpuFeeds(): boolean {
    return this.engine === "webgpu" && this.session.inputs.every(({ fact }) => fact.kind !== "optional");
  }

  private runOn(feeds: ReadonlyMap<string, Tensor>, options?: SessionRunOptions): Promise<Record<string, Tensor>> {
    const sized = withEmptyFeedsSized(this.session.inputs, feeds);
    return this.session.run(feeds, options).catch((error: unknown) => {
      // Only after a refusal, as a model that can run on the shapes as given may read them.
      if (!(sized && error instanceof InputError)) throw error;
      return this.session.run(sized, options);
    });
  }

  /** The wanted results, as onnxruntime's tensors. Those on the GPU that the caller does not get are freed. */
  private async delivered(results: Record<string, Tensor>, wanted?: Fetches): Promise<Ort.ReturnType> {
    const entries: [string, OrtTensor][] = [];
    const isReturned = (name: string) => !wanted || wanted.get(name) === null;
    let isComplete = false;
    try {
      for (const name of this.outputNames) {
        const result = results[name];
        const target = wanted?.get(name);
        if (target) entries.push([name, await this.writeInto(name, target, result)]);
        else if (isReturned(name))
          entries.push([name, isResident(result) ? ortTensorOnGpu(name, result) : toOrt(name, result)]);
      }
      isComplete = true;
      return Object.fromEntries(entries);
    } finally {
      for (const name of this.outputNames) {
        const result = results[name];
        if (isResident(result) && !(isComplete && isReturned(name))) result.elements.release();
      }
    }
  }

  /** Copies a result into the tensor that the caller set aside for it. Either may be on the GPU. */
  private async writeInto(name: string, target: OrtTensor, result: Tensor): Promise<OrtTensor> {
    if (!isOnGpu(target))
      return writeInto(name, target, toOrt(name, isResident(result) ? await result.onHost() : result));
    requireFit(name, target, result.dtype, result.shape);
    await GpuPort.required(this.gpu, `the fetch ${quote(name)}`).write(target.gpuBuffer, result);
    return target;
  }

  /** As in onnxruntime, an object that names no output holds run options, and asks for every output. */
  private wantedBy(fetches: Ort.FetchesType | Ort.RunOptions): Fetches | undefined {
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
