/**
 * onnxruntime's session and run options. Each one that would change a result or write a file is honoured or refused here.
 * The rest tune onnxruntime's own memory, threads, rewrites and log, and mean nothing to tgc.
 */
import { env, type InferenceSession } from "onnxruntime-common";
import { InputError, quote, UnsupportedError } from "../errors.ts";
import type { OpenOptions } from "../runtime/open.ts";
import type { EngineName } from "../runtime/options.ts";

type OrtSessionOptions = InferenceSession.SessionOptions;

const PROVIDERS = ["cpu", "auto", "wasm", "native", "webgpu"];

/** A provider is not bundled if the user must install something for it: a C compiler, or in Node the `webgpu` package. */
const isBundled = (name: string) => (name === "webgpu" ? globalThis.navigator?.gpu !== undefined : name !== "native");

export const listSupportedBackends = (): { name: string; bundled: boolean }[] =>
  PROVIDERS.map((name) => ({ name, bundled: isBundled(name) }));

/** The engines of the providers that tgc has, in order. "cpu" leaves the choice to whoever starts the program. */
export function enginesOf({ executionProviders }: OrtSessionOptions): EngineName[] {
  const names = (executionProviders ?? []).map((provider) => (typeof provider === "string" ? provider : provider.name));
  const known = names.length === 0 ? ["cpu"] : names.filter((name) => PROVIDERS.includes(name));
  const engineOf = (name: string) => (name === "cpu" ? globalThis.process?.env?.TGC_ENGINE || "auto" : name);
  if (known.length > 0) return [...new Set(known.map(engineOf) as EngineName[])];
  const [asked, offered] = [names, PROVIDERS].map((list) => list.map(quote).join(" or "));
  throw new UnsupportedError(`tgc has no execution provider ${asked}: use ${offered}`);
}

export function compileOptionsOf(options: OrtSessionOptions): OpenOptions {
  const [engine, ...fallbacks] = enginesOf(options);
  return {
    engine,
    fallbacks,
    // 0 asks for the default.
    threads: options.intraOpNumThreads || env.wasm.numThreads || undefined,
    flushSubnormals: new Map(entriesOf(options.extra ?? {})).get("session.set_denormal_as_zero") === "1",
  };
}

/** The entries of `extra`, by the dotted keys that onnxruntime makes of its nested objects. */
function entriesOf(extra: object, prefix = ""): [key: string, value: string][] {
  return Object.entries(extra).flatMap(([name, value]): [string, string][] => {
    if (typeof value === "object" && value !== null) return entriesOf(value, `${prefix}${name}.`);
    return value === undefined ? [] : [[prefix + name, String(typeof value === "boolean" ? Number(value) : value)]];
  });
}

const DATA_FOLDER = "session.model_external_initializers_file_folder_path";

/** Where the model's data files lie, if not beside it. */
export const dataFolderOf = ({ extra }: OrtSessionOptions): string | undefined =>
  new Map(entriesOf(extra ?? {})).get(DATA_FOLDER) || undefined;

/** The keys of `extra` that write a file, or say how one is written, unless they are "0" or empty. */
const WRITING_KEYS = [
  "ep.context_enable",
  "session.collect_node_memory_stats_to_file",
  "session.compile_only",
  "session.debug_layout_transformation",
  "session.enable_profiling",
  "session.moe_expert_counter_state_file",
  "session.optimized_model_external_initializers_file_name",
  "session.optimized_model_filepath",
];

function refuse(option: string, instead: string): never {
  throw new UnsupportedError(`tgc cannot honour the option ${option}: ${instead}`);
}

/** Refuses the session options that ask for what tgc cannot do. */
export function checkSessionOptions(options: OrtSessionOptions, isInWorker: boolean): void {
  const { enableProfiling, preferredOutputLocation = "cpu", optimizedModelFilePath = "" } = options;
  const mayBeOnGpu = enginesOf(options).includes("webgpu") && !isInWorker;
  if (enableProfiling) refuse("enableProfiling", "leave it out, and time the model with tgc bench --profile");
  const locations =
    typeof preferredOutputLocation === "string" ? [preferredOutputLocation] : Object.values(preferredOutputLocation);
  const elsewhere = locations.find((place) => !(place.startsWith("cpu") || (place === "gpu-buffer" && mayBeOnGpu)));
  if (elsewhere) {
    const offer = 'ask for "cpu", or for "gpu-buffer" with the provider "webgpu" and no worker';
    refuse("preferredOutputLocation", `${offer}, and not for ${quote(elsewhere)}`);
  }
  const extra = new Map(entriesOf(options.extra ?? {}));
  const writing = WRITING_KEYS.find((key) => (extra.get(key) || "0") !== "0");
  if (writing) refuse(`extra.${writing}`, "it does not write that file, so leave the option out");
  const format = extra.get("session.save_model_format") ?? optimizedModelFilePath.split(".").at(-1);
  if (optimizedModelFilePath && format?.toLowerCase() === "ort") {
    refuse("optimizedModelFilePath", "it does not write the .ort format, so ask for an .onnx file");
  }
}

/** Refuses a run that is to be terminated, or whose options would change its result. */
export function checkRunOptions({ terminate, activeLoraAdapters }: InferenceSession.RunOptions): void {
  if (terminate) throw new InputError("the run was not started, because its option terminate is set");
  if (activeLoraAdapters?.length) refuse("activeLoraAdapters", "merge the adapter into the model's weights");
}

/** onnxruntime's level for errors. Its default is one less, for warnings. */
const ERRORS_ONLY = 3;

/** Prints a session's notes, unless the log is to have only errors. */
export function warnOf(notes: readonly string[], { logSeverityLevel = 0 }: OrtSessionOptions): void {
  if (logSeverityLevel < ERRORS_ONLY) for (const note of notes) console.warn(`tgc: ${note}`);
}
