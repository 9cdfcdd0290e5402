/** What the engines of one session share: the model, and the places where executables of it are stored. */
import { hasAddon } from "../backends/cpu/native/addon.ts";
import { supportedSets } from "../backends/cpu/native/flavours.ts";
import type { KernelEngine, KernelOptions } from "./options.ts";
import type { PreparedFolder } from "./prepared/folder.ts";
import type { Ports, Runnable } from "./session.ts";
import { cacheKeyOf, recallEntry } from "./stored/cache.ts";
import type { Source } from "./stored/source.ts";
import { type Found, StoredModel } from "./stored/stored-model.ts";
import { nativeTarget, type StoredTarget, wasmTarget } from "./stored/targets.ts";

export interface Opening {
  readonly source: Source;
  readonly options: KernelOptions;
  readonly folder?: PreparedFolder;
  /** Why something that the user asked for was passed over. */
  readonly notes: string[];
}

export interface OpenedModel extends Runnable {
  readonly ports: Ports;
}

/** Flushing on wasm makes new weights, all of which an entry would have to hold. */
const isStorable = (engine: KernelEngine, { flushSubnormals }: KernelOptions) =>
  engine === "native" || !flushSubnormals;

/** The key and the target under which the cache keeps an engine's entry. Undefined if it keeps none. */
export function cachePlace(
  { source, options }: Opening,
  engine: KernelEngine,
): { key: string; target: StoredTarget } | undefined {
  const key = isStorable(engine, options) ? cacheKeyOf(source) : undefined;
  // Only the addon can tell the CPU's instruction set, and looking in the cache must not build it.
  if (key === undefined || (engine === "native" && !hasAddon())) return undefined;
  return { key, target: engine === "wasm" ? wasmTarget(options) : nativeTarget(supportedSets()[0], options) };
}

export async function findCached(opening: Opening, engine: KernelEngine): Promise<Found | undefined> {
  const place = cachePlace(opening, engine);
  const entry = place && (await recallEntry(place.key, place.target, opening.source));
  return entry && { entry, target: place.target, isPrepared: false };
}

/** Undefined if its code does not load. A lazy one finds that out only in a run. */
export async function openFound(
  found: Found,
  bodyEngine: KernelEngine,
  options: KernelOptions,
  isLazy = false,
): Promise<StoredModel | undefined> {
  const stored = await StoredModel.open(found, bodyEngine, options);
  let isLoaded = false;
  try {
    isLoaded = isLazy || stored.preload();
    return isLoaded ? stored : undefined;
  } finally {
    if (!isLoaded) stored.release();
  }
}

export async function openPrepared(
  { folder, options }: Opening,
  engine: KernelEngine,
  bodyEngine: KernelEngine,
  isLazy = false,
): Promise<StoredModel | undefined> {
  const found = isStorable(engine, options) ? await folder?.entryFor(engine, options) : undefined;
  const stored = found && (await openFound(found, bodyEngine, options, isLazy));
  if (found && !stored) folder?.note(engine, "its code does not load on this system");
  return stored;
}
