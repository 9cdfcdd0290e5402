/**
 * The `auto` engine. A run takes native code if that is stored for its inputs, and wasm if not. What has run on wasm is
 * built by another process, and the session changes over once it is there.
 */
import { host } from "#host";
import { TgcError } from "../errors.ts";
import { type Awaitable, andThen } from "../plan/backend.ts";
import type { InputValues } from "../plan/sizes.ts";
import type { Value } from "../tensor/value.ts";
import type { CompiledModel } from "./compiled-model.ts";
import { OnDemand } from "./on-demand.ts";
import { findCached, type OpenedModel, type Opening, openFound, openPrepared } from "./opening.ts";
import type { KernelEngine } from "./options.ts";
import { compileSource, PinnedModel } from "./pinned-model.ts";
import type { Ports } from "./session.ts";
import { cacheKeyOf } from "./stored/cache.ts";
import { covers, NOT_STORED } from "./stored/entry.ts";
import { requestBuild } from "./stored/job.ts";
import type { Sample } from "./stored/samples.ts";
import type { Found, StoredModel } from "./stored/stored-model.ts";

/** Either throws `NOT_STORED` where it would need the C compiler. */
type NativeSide = StoredModel | CompiledModel;

async function openNative(opening: Opening, found: Found): Promise<NativeSide | undefined> {
  const { variants } = found.entry;
  if (variants[0].executable) return openFound(found, "wasm", opening.options);
  // An entry without executables says which variants have their kernels in the cache. Those may have been pruned since.
  return host.compiler.isAvailable() ? compileSource(opening, "native", variants) : undefined;
}

async function findNative(opening: Opening): Promise<NativeSide | undefined> {
  try {
    const prepared = await openPrepared(opening, "native", "wasm");
    const found = prepared ? undefined : await findCached(opening, "native");
    return prepared ?? (found && (await openNative(opening, found)));
  } catch (error) {
    if (!(error instanceof TgcError)) throw error;
    opening.notes.push(`the native engine is not used: ${error.message}`);
    return undefined;
  }
}

export class AutoModel implements OpenedModel {
  /** That of the last run, or of the next once the session has changed over. */
  engine: KernelEngine;
  private wasm: OnDemand<PinnedModel>;
  private build: "idle" | "running" | "abandoned" = "idle";
  private isReleased = false;

  private constructor(
    private readonly opening: Opening,
    readonly ports: Ports,
    private native?: NativeSide,
  ) {
    this.engine = native ? "native" : "wasm";
    this.wasm = this.wasmOnDemand();
  }

  static async open(opening: Opening): Promise<AutoModel> {
    const native = await findNative(opening);
    if (native) return new AutoModel(opening, native.ports, native);
    const wasm = await PinnedModel.open(opening, "wasm");
    const model = new AutoModel(opening, wasm.ports);
    model.wasm.opened = wasm;
    return model;
  }

  run(inputs: InputValues): Awaitable<Value[]> {
    try {
      const outputs = this.native?.run(inputs);
      if (outputs) {
        this.engine = "native";
        return outputs;
      }
    } catch (error) {
      if (error !== NOT_STORED) throw error;
    }
    return andThen(this.wasm.run(inputs), this.afterWasmRun);
  }

  release(): void {
    this.isReleased = true;
    this.native?.release();
    this.native = undefined;
    this.wasm.release();
  }

  /** It is lazy, so that inputs which the model refuses do not cost a second copy of the weights. */
  private wasmOnDemand(): OnDemand<PinnedModel> {
    return new OnDemand(() => PinnedModel.open(this.opening, "wasm", true));
  }

  private readonly afterWasmRun = (outputs: Value[]): Value[] => {
    this.engine = "wasm";
    if (this.build !== "idle" || this.isReleased) return outputs;
    this.build = "running";
    // Whatever goes wrong there, the session stays as it is.
    this.buildAndChangeOver()
      .catch(() => false)
      .then((hasChanged) => {
        this.build = hasChanged ? "idle" : "abandoned";
      });
    return outputs;
  };

  private samples(): Sample[] {
    return [...(this.wasm.opened?.samples ?? []), ...(this.native?.samples ?? [])];
  }

  private async buildAndChangeOver(): Promise<boolean> {
    const { source, options } = this.opening;
    const key = host.compiler.isAvailable() ? cacheKeyOf(source) : undefined;
    while (key !== undefined) {
      const asked = this.samples();
      const wasOwn = await requestBuild(source, key, asked, options);
      const found = this.isReleased ? undefined : await findCached(this.opening, "native");
      if (this.isReleased) break;
      if (found && this.samples().every((sample) => covers(found.entry.variants, sample)))
        return this.changeOver(found);
      // The build has failed, unless it was another session's or runs have met new variants meanwhile.
      if (wasOwn && this.samples().length <= asked.length) break;
    }
    return false;
  }

  /** Kernels run without waiting, so this never falls within a run. The caches of both sides outlive their release. */
  private async changeOver(found: Found): Promise<boolean> {
    const native = await openNative(this.opening, found);
    if (!native || this.isReleased) {
      native?.release();
      return false;
    }
    this.native?.release();
    this.wasm.release();
    this.native = native;
    this.wasm = this.wasmOnDemand();
    this.engine = "native";
    return true;
  }
}
