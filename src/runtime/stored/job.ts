/** A build of native code for the cache, which a session hands to another process. */
import { host } from "#host";
import { supportedSets } from "../../backends/cpu/native/flavours.ts";
import { present } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import type { KernelOptions } from "../options.ts";
import { recallEntry, rememberEntry } from "./cache.ts";
import { fromBytes, toBytes } from "./codec.ts";
import { TGC_BUILD } from "./entry.ts";
import { FileSet, type Stamps, type WeightHome } from "./file-set.ts";
import { FileSource } from "./file-source.ts";
import { homeOf } from "./model-source.ts";
import type { Sample } from "./samples.ts";
import type { Source, SourceData } from "./source.ts";
import { nativeTarget } from "./targets.ts";

interface Job {
  /** The files of tgc may have been replaced since the session's process started. */
  readonly build: string;
  readonly key: string;
  readonly stamps: Stamps;
  readonly source: SourceData;
  readonly samples: readonly Sample[];
  readonly options: KernelOptions;
}

const filesByPath = () => new FileSet((path) => path);

/** Settles when the build is over. Returns false if it was one that another session had started. */
export function requestBuild(
  source: Source,
  key: string,
  samples: readonly Sample[],
  options: KernelOptions,
): Promise<boolean> {
  return present(host.storage).buildInBackground(`${key} ${options.threads === 1}`, () => {
    const data = source.describe();
    const job: Job = { build: TGC_BUILD, key, stamps: present(source.stamps()), source: data, samples, options };
    const files = "model" in data ? source.files : filesByPath();
    return present(toBytes(job, files, files.stamps()));
  });
}

/** Undefined if the files have changed. */
async function openSource({ source, stamps }: Job): Promise<{ model: Model; home: WeightHome } | undefined> {
  if ("model" in source) return { model: source.model, home: homeOf(source.weights) };
  const opened = await FileSource.open(source.path, source.inMemory);
  return (await opened.home.matches(stamps)) ? { model: await opened.load(), home: opened.home } : undefined;
}

/** The new entry also has the variants of the one that it replaces. */
export async function doJob(bytes: Uint8Array): Promise<void> {
  const job = (await fromBytes(bytes, filesByPath())) as Job | undefined;
  const opened = job?.build === TGC_BUILD ? await openSource(job) : undefined;
  if (!job || !opened) return;
  const { model, home } = opened;
  const target = nativeTarget(supportedSets()[0], job.options);
  const earlier = await recallEntry(job.key, target, { home });
  const samples = [...job.samples, ...(earlier?.variants.flatMap(({ sample }) => sample ?? []) ?? [])];
  const { buildEntries } = await import("./build.ts");
  const [entry] = buildEntries(model, [target], samples, false);
  rememberEntry(job.key, target, { home, stamps: () => job.stamps }, entry);
}
