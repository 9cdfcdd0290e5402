import { env, type InferenceSession as Ort, type Tensor as OrtTensor } from "onnxruntime-common";
import { InputError, quote } from "../errors.ts";
import type { Session } from "../runtime/session.ts";
import { openNative } from "../runtime/stored/open.ts";
import { choices } from "../suggest.ts";
import type { Value } from "../tensor/value.ts";
import { copyOf, engineOf, readExternalData } from "./options.ts";
import { fromOrt, toOrt, writeInto } from "./tensors.ts";

type Options = Ort.SessionOptions;

export class InferenceSession {
  private constructor(private readonly session: Session) {}

  static create(model: string | URL | Uint8Array | ArrayBufferLike, options?: Options): Promise<InferenceSession>;
  static create(buffer: ArrayBufferLike, offset: number, length?: number, options?: Options): Promise<InferenceSession>;
  static async create(
    model: string | URL | Uint8Array | ArrayBufferLike,
    second?: Options | number,
    length?: number,
    fourth?: Options,
  ): Promise<InferenceSession> {
    const [offset, options = {}] = typeof second === "number" ? [second, fourth] : [0, second];
    const engine = engineOf(options);
    // 0 asks for the default.
    const threads = options.intraOpNumThreads || env.wasm.numThreads || undefined;
    const isPath = typeof model === "string" || model instanceof URL;
    if (engine === "native" && isPath && !options.externalData?.length) {
      return new InferenceSession(await openNative(model, { threads }));
    }
    const source = isPath ? model : copyOf(model, offset, length);
    const [{ load }, { compile }] = await Promise.all([import("../formats/load.ts"), import("../runtime/compile.ts")]);
    const loaded = await load(source, { externalData: await readExternalData(options) });
    return new InferenceSession(await compile(loaded, { engine, threads }));
  }

  /** The inputs that have no default. */
  get inputNames(): readonly string[] {
    return this.session.inputNames;
  }

  get outputNames(): readonly string[] {
    return this.session.outputNames;
  }

  /** `fetches` names the outputs to give. One that is given as a tensor is written into that tensor. */
  run(feeds: Ort.FeedsType, options?: Ort.RunOptions): Promise<Ort.ReturnType>;
  run(feeds: Ort.FeedsType, fetches: Ort.FetchesType, options?: Ort.RunOptions): Promise<Ort.ReturnType>;
  async run(feeds: Ort.FeedsType, fetches?: Ort.FetchesType | Ort.RunOptions): Promise<Ort.ReturnType> {
    if (typeof feeds !== "object" || feeds === null) throw new InputError("feeds must be an object of tensors by name");
    const wanted = fetches && this.fetched(fetches);
    const values = new Map<string, Value>();
    for (const name of Object.keys(feeds)) {
      if (feeds[name] !== undefined) values.set(name, fromOrt(name, feeds[name]));
    }
    const results = await this.session.run(values);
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
