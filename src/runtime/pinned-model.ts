/**
 * A model on one kernel engine. It runs stored executables while those serve, and else compiles the model, whose
 * variants then go into the cache.
 */
import { buildAddonAhead } from "../backends/cpu/native/addon.ts";
import { type Awaitable, andThen } from "../plan/backend.ts";
import type { InputValues } from "../plan/sizes.ts";
import type { Value } from "../tensor/value.ts";
import type { CompiledModel } from "./compiled-model.ts";
import { OnDemand } from "./on-demand.ts";
import { cachePlace, findCached, type OpenedModel, type Opening, openFound, openPrepared } from "./opening.ts";
import type { KernelEngine } from "./options.ts";
import type { Ports } from "./session.ts";
import { rememberEntry } from "./stored/cache.ts";
import { covers, type Entry, MAX_VARIANTS, NOT_STORED, type StoredVariant } from "./stored/entry.ts";
import type { Sample } from "./stored/samples.ts";
import type { StoredModel } from "./stored/stored-model.ts";

export async function compileSource(
  { source, options }: Opening,
  engine: KernelEngine,
  only?: readonly StoredVariant[],
): Promise<CompiledModel> {
  const addon = engine === "native" ? buildAddonAhead() : undefined;
  const [model, { CompiledModel }] = await Promise.all([source.load(), import("./compiled-model.ts"), addon]);
  return new CompiledModel(model, engine, options, only);
}

/** A new entry, with the variants of an earlier one that it lacks. */
function merged(entry: Entry, earlier: Entry | undefined): Entry {
  const others = earlier?.variants.filter(({ sample }) => sample && !covers(entry.variants, sample)) ?? [];
  const bodies = new Map([...entry.bodies, ...((others.length > 0 && earlier?.bodies) || [])]);
  return { ports: entry.ports, variants: [...entry.variants, ...others].slice(0, MAX_VARIANTS), bodies };
}

export class PinnedModel implements OpenedModel {
  private readonly compiled: OnDemand<CompiledModel>;
  /** The cache's entry, as it was when the session was opened. */
  private readonly cached?: Entry;
  private stored?: StoredModel;
  /** The variants of `compiled` that are in the cache, or will be once `timer` fires. */
  private storedCount = 0;
  private timer?: ReturnType<typeof setTimeout>;

  private constructor(
    private readonly opening: Opening,
    readonly engine: KernelEngine,
    readonly ports: Ports,
    stored?: StoredModel,
  ) {
    this.stored = stored;
    this.cached = stored?.found.isPrepared ? undefined : stored?.found.entry;
    this.compiled = new OnDemand(() => compileSource(opening, engine));
  }

  /** A lazy one loads no code and no weight before a run needs them. */
  static async open(opening: Opening, engine: KernelEngine, isLazy = false): Promise<PinnedModel> {
    const openCached = async () => {
      const found = await findCached(opening, engine);
      return found?.entry.variants[0].executable && openFound(found, engine, opening.options, isLazy);
    };
    const stored = (await openPrepared(opening, engine, engine, isLazy)) ?? (await openCached());
    if (stored) return new PinnedModel(opening, engine, stored.ports, stored);
    const compiled = await compileSource(opening, engine);
    try {
      if (!isLazy) compiled.preload();
    } catch (error) {
      compiled.release();
      throw error;
    }
    const model = new PinnedModel(opening, engine, compiled.ports);
    model.compiled.opened = compiled;
    return model;
  }

  /** One for each variant that has run. */
  get samples(): Sample[] {
    return [...(this.stored?.samples ?? []), ...(this.compiled.opened?.samples ?? [])];
  }

  run(inputs: InputValues): Awaitable<Value[]> {
    try {
      if (this.stored) return this.stored.run(inputs);
    } catch (error) {
      if (error !== NOT_STORED) throw error;
    }
    return andThen(this.compiled.run(inputs), this.afterCompiledRun);
  }

  release(): void {
    if (this.timer !== undefined) this.store();
    // A run that is still waiting for the compiler must not store anything afterwards.
    this.storedCount = Number.POSITIVE_INFINITY;
    this.stored?.release();
    this.stored = undefined;
    this.compiled.release();
  }

  private readonly afterCompiledRun = (outputs: Value[]): Value[] => {
    const count = this.compiled.opened?.variantCount ?? 0;
    if (count <= this.storedCount) return outputs;
    this.storedCount = count;
    // The two hold the weights twice. Prepared variants stay all the same, as there may be no C compiler for them.
    if (this.cached) {
      this.stored?.release();
      this.stored = undefined;
    }
    // Encoding takes a while, and the result need not wait for it.
    if (cachePlace(this.opening, this.engine)) this.timer ??= setTimeout(() => this.store());
    return outputs;
  };

  private store(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    const { source } = this.opening;
    const place = cachePlace(this.opening, this.engine);
    const entry = this.compiled.opened?.entry();
    if (place && entry) rememberEntry(place.key, place.target, source, merged(entry, this.cached));
  }
}
