import type { InferenceSession as Ort, Tensor as OrtTensor } from "onnxruntime-common";
import { InputError, quote } from "../errors.ts";
import type { Session } from "../runtime/session.ts";
import { openNative } from "../runtime/stored/open.ts";
import { choices } from "../suggest.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { withEmptyFeedsSized } from "./empty-feeds.ts";
import { metadataOf } from "./metadata.ts";
import { compileOptionsOf } from "./options.ts";
import { copyOf, isRemote, loadable, readExternalData } from "./sources.ts";
import { fromOrt, toOrt, writeInto } from "./tensors.ts";

type Options = Ort.SessionOptions;

/** The types that programs name through the class. */
export declare namespace InferenceSession {
  type OnnxValueMapType = Ort.OnnxValueMapType;
  type NullableOnnxValueMapType = Ort.NullableOnnxValueMapType;
  type FeedsType = Ort.FeedsType;
  type FetchesType = Ort.FetchesType;
  type ReturnType = Ort.ReturnType;
  type SessionOptions = Ort.SessionOptions;
  type RunOptions = Ort.RunOptions;
  type ExecutionProviderConfig = Ort.ExecutionProviderConfig;
  type ExecutionProviderName = Ort.ExecutionProviderName;
  type ExecutionProviderOption = Ort.ExecutionProviderOption;
  type ExecutionProviderOptionMap = Ort.ExecutionProviderOptionMap;
  type ValueMetadata = Ort.ValueMetadata;
  type TensorValueMetadata = Ort.TensorValueMetadata;
  type NonTensorValueMetadata = Ort.NonTensorValueMetadata;
}

export class InferenceSession implements Ort {
  private readonly scalars: ReadonlySet<string>;

  private constructor(private readonly session: Session) {
    this.scalars = new Set(session.inputs.filter(({ fact }) => fact.shape?.length === 0).map(({ name }) => name));
  }

  static create(model: string | URL | Uint8Array | ArrayBufferLike, options?: Options): Promise<InferenceSession>;
  static create(buffer: ArrayBufferLike, offset: number, length?: number, options?: Options): Promise<InferenceSession>;
  static async create(
    model: string | URL | Uint8Array | ArrayBufferLike,
    second?: Options | number,
    length?: number,
    fourth?: Options,
  ): Promise<InferenceSession> {
    const [offset, given] = typeof second === "number" ? [second, fourth] : [0, second];
    const options = given ?? {};
    const how = compileOptionsOf(options);
    const sizes = Object.entries(options.freeDimensionOverrides ?? {});
    const isPath = typeof model === "string" || model instanceof URL;
    if (how.engine === "native" && isPath && !isRemote(model) && !options.externalData?.length && sizes.length === 0) {
      return new InferenceSession(await openNative(model, how));
    }
    const [source, externalData, { compileSource }] = await Promise.all([
      isPath ? loadable(model) : copyOf(model, offset, length),
      readExternalData(options),
      import("./compile.ts"),
    ]);
    return new InferenceSession(await compileSource(source, externalData, sizes, how));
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
  run(feeds: Ort.FeedsType, options?: Ort.RunOptions): Promise<Ort.ReturnType>;
  run(feeds: Ort.FeedsType, fetches: Ort.FetchesType, options?: Ort.RunOptions): Promise<Ort.ReturnType>;
  async run(feeds: Ort.FeedsType, fetches?: Ort.FetchesType | Ort.RunOptions): Promise<Ort.ReturnType> {
    if (typeof feeds !== "object" || feeds === null) throw new InputError("feeds must be an object of tensors by name");
    const wanted = fetches && this.fetched(fetches);
    const values = new Map<string, Tensor>();
    for (const name of Object.keys(feeds)) {
      if (feeds[name] !== undefined) values.set(name, fromOrt(name, feeds[name], this.scalars.has(name)));
    }
    const results = await this.session.run(values).catch((error: unknown) => {
      // Only after a refusal, as a model that can run on the shapes as given may read them.
      const sized = error instanceof InputError && withEmptyFeedsSized(this.session.inputs, values);
      if (!sized) throw error;
      return this.session.run(sized);
    });
    return Object.fromEntries(
      (wanted ? [...wanted.keys()] : this.outputNames).map((name) => {
        const [result, target] = [toOrt(name, results[name]), wanted?.get(name)];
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
    const entries: [string, unknown][] = Array.isArray(fetches)
      ? fetches.map((name) => [name, null])
      : Object.entries(fetches).filter(([, value]) => value === null || value?.dims !== undefined);
    if (!Array.isArray(fetches) && !entries.some(([name]) => names.includes(name))) return undefined;
    if (entries.length === 0) throw new InputError("fetches is empty: name an output, or leave it out to get all");
    for (const [name] of entries) {
      if (!names.includes(name)) throw new InputError(`the model has no output ${quote(name)}${choices(name, names)}`);
    }
    return new Map(entries as [string, OrtTensor | null][]);
  }
}
