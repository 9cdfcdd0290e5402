/** Entries in the user's cache. One that is missing or out of date, or that cannot be written, only costs time. */
import { host } from "#host";
import { TgcError } from "../../errors.ts";
import { fromBytes, restamped, toBytes } from "./codec.ts";
import { type Entry, TGC_BUILD } from "./entry.ts";
import type { Source } from "./source.ts";
import type { StoredTarget } from "./targets.ts";

/** Weights that were computed from the model's own, as folded ones are, go into the cache only up to this size. */
const MAX_INLINE_BYTES = 2 ** 25;

/** The key of a model for this tgc. Undefined if the cache is not to be used. */
export function cacheKeyOf(source: Source): string | undefined {
  const key = host.storage?.cachesPlans() ? source.key() : undefined;
  return key && `${TGC_BUILD} ${key}`;
}

const recordKey = (key: string, { name, isSerial }: StoredTarget) => `${key} ${name} ${isSerial}`;

export async function recallEntry(
  key: string,
  target: StoredTarget,
  { home, files }: Pick<Source, "home"> & Partial<Source>,
): Promise<Entry | undefined> {
  const bytes = host.compiler.recall(recordKey(key, target));
  const entry = bytes && ((await fromBytes(bytes, home)) as Entry | undefined);
  // A file that was too new to have a version may have one by now, which saves later starts from reading all of it.
  const updated = entry && files && restamped(bytes, files.stamps());
  if (updated) host.compiler.remember(recordKey(key, target), updated);
  return entry;
}

const withoutExecutables = ({ ports, variants }: Entry): Entry => ({
  ports,
  variants: variants.map((variant) => ({ ...variant, executable: undefined })),
  bodies: new Map(),
});

export function rememberEntry(
  key: string,
  target: StoredTarget,
  source: Pick<Source, "home" | "stamps">,
  entry: Entry,
): void {
  try {
    const stamps = source.stamps();
    const bytesOf = (data: Entry) => stamps && toBytes(data, source.home, stamps, MAX_INLINE_BYTES);
    const parts = bytesOf(entry) ?? bytesOf(withoutExecutables(entry));
    if (parts) host.compiler.remember(recordKey(key, target), parts);
  } catch (error) {
    // A file has become unreadable, or a graph holds an object of the caller's own class.
    if (!(error instanceof TgcError || error instanceof TypeError)) throw error;
  }
}
