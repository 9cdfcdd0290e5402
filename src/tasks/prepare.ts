/** Builds a model's kernels ahead of time, into a folder that runs with no compiler. */
import { host } from "#host";
import { buildAddon } from "../backends/cpu/native/addon.ts";
import { instructionSets, supportedSets } from "../backends/cpu/native/flavours.ts";
import { InputError, present, quote, UnsupportedError } from "../errors.ts";
import { joinBytes } from "../formats/bytes.ts";
import { loadWith } from "../formats/load.ts";
import type { FileProperties } from "../formats/onnx/notes.ts";
import { readInputs } from "../formats/values/inputs.ts";
import { findSamples } from "../formats/values/samples.ts";
import type { Model } from "../graph/model.ts";
import { type FileRanges, rangesOf } from "../host/host.ts";
import { PLUGIN_OPERATORS } from "../ops/plugged.ts";
import { checkOptions } from "../options.ts";
import { progress } from "../progress.ts";
import { portsFor } from "../runtime/compile.ts";
import { arrangeFeeds } from "../runtime/feeds.ts";
import { settled } from "../runtime/options.ts";
import { withLibraries } from "../runtime/prepared/folder.ts";
import { FORMAT, MANIFEST, MODEL, modelIn, type PreparedEntry } from "../runtime/prepared/manifest.ts";
import { WatchedFile } from "../runtime/prepared/reads.ts";
import { checkFolder, writeFolder } from "../runtime/prepared/write.ts";
import { buildEntries } from "../runtime/stored/build.ts";
import { toBytes } from "../runtime/stored/codec.ts";
import { type Entry, TGC_BUILD } from "../runtime/stored/entry.ts";
import { FileSource, MODEL_FILE } from "../runtime/stored/file-source.ts";
import { type Sample, sampleOf } from "../runtime/stored/samples.ts";
import { nativeTarget, type StoredTarget, wasmTarget } from "../runtime/stored/targets.ts";
import { choices } from "../suggest.ts";

export interface PrepareOptions {
  /** Instruction sets of this kind of CPU, and "wasm". By default this CPU's, AVX2 if it has that, and wasm. */
  readonly isa?: readonly string[];
  /** Files or folders of inputs, as for `runModel`. The variants that they need are built too. */
  readonly input?: readonly string[];
  /** Builds only for this number of threads. By default there is code for one thread, and code for several. */
  readonly threads?: number;
}

export interface Prepared {
  readonly isa: readonly string[];
  /** How many variants of the model each instruction set has. */
  readonly variants: number;
  /** Of the whole folder. */
  readonly bytes: number;
}

const WASM = "wasm";

/** The most that can be read back as one file. */
const MAX_ENTRY_BYTES = 2 ** 31 - 2 ** 28;

function chosenSets(isa: PrepareOptions["isa"]): string[] {
  if (!isa) return [...supportedSets().filter((name, rank) => rank === 0 || name === "avx2"), WASM];
  const known = [...Object.keys(instructionSets()), WASM];
  const unknown = isa.length === 0 ? "" : isa.find((name) => !known.includes(name));
  if (unknown === undefined) return [...new Set(isa)];
  throw new InputError(`this kind of CPU has no instruction set ${quote(unknown)}${choices(unknown, known)}`);
}

function targetsOf(name: string, threads: number | undefined): StoredTarget[] {
  return (threads === undefined ? [2, 1] : [threads]).map((count) => {
    const options = { threads: count, flushSubnormals: false };
    return name === WASM ? wasmTarget(options) : nativeTarget(name, options);
  });
}

async function samplesOf(model: Model, input: readonly string[]): Promise<Sample[]> {
  if (input.length === 0) return [];
  const { inputs } = portsFor(model);
  const samples: Sample[] = [];
  for (const { specs } of findSamples(model, input)?.samples ?? [{ specs: input }]) {
    const { feeds } = await readInputs(model, specs, new Map());
    samples.push(sampleOf(arrangeFeeds(inputs, feeds), true));
  }
  return samples;
}

/** The model's file and its data files, by their names in a `FileSource`. */
async function watchFiles(path: string): Promise<Map<string, WatchedFile>> {
  const { origin }: FileProperties = (await loadWith(path, { skims: true })).properties;
  const own = await host.openFile(path);
  const clash = [MODEL, MANIFEST].find((name) => (origin?.openFiles.get(name) ?? own) !== own);
  if (clash) throw new UnsupportedError(`a prepared folder has no room for a data file named ${quote(clash)}`);
  const files = [[MODEL_FILE, own] as const, ...(origin?.openFiles ?? [])];
  return new Map(files.map(([name, file]) => [name, new WatchedFile(file)]));
}

/** The files of generated code. Each is named by its digest. */
class CodeFiles {
  readonly files = new Map<string, FileRanges>();

  constructor(private readonly source: FileSource) {}

  /** It keeps the name that the cache gave it. */
  addLibrary(path: string): string {
    const bytes = host.peek(path);
    if (!bytes) throw new InputError(`${quote(path)} has left the cache while it was needed: try again`);
    this.files.set(host.baseName(path), rangesOf(bytes));
    return host.baseName(path);
  }

  addEntry(entry: Entry, { name, isSerial }: StoredTarget): PreparedEntry {
    const libraries = new Set<string>();
    const portable = withLibraries(entry, (path) => {
      const library = this.addLibrary(path);
      libraries.add(library);
      return library;
    });
    const parts = toBytes(portable, this.source.home, [], MAX_ENTRY_BYTES);
    if (!parts) throw new UnsupportedError("the weights that tgc computes from this model's are too large to prepare");
    const file = `plan-${present(host.storage).digest(parts).slice(0, 40)}.bin`;
    this.files.set(file, rangesOf(joinBytes(parts)));
    return { target: name, isSerial, file, libraries: [...libraries] };
  }
}

/** `model` is the path of a model's file, or of a prepared folder, whose model is then prepared again. */
export async function prepare(
  model: string | URL,
  folder: string | URL,
  options: PrepareOptions = {},
): Promise<Prepared> {
  checkOptions("prepare", options, { isa: "list", input: "list", threads: "other" });
  const { input = [], threads } = options;
  settled({ threads });
  if (![model, folder].every((path) => (typeof path === "string" && path !== "") || path instanceof URL)) {
    throw new InputError("prepare takes the path of a model, and the path of a folder");
  }
  if (!host.storage) throw new UnsupportedError("a browser cannot prepare a model");
  if (PLUGIN_OPERATORS.size > 0) throw new UnsupportedError("no model can be prepared while a plugin adds operators");
  const [given, destination] = [model, folder].map(host.resolve);
  const path = modelIn(given) ?? given;
  checkFolder(destination);
  const watched = await watchFiles(path);
  const isa = chosenSets(options.isa);
  const source = await FileSource.open(path, watched);
  try {
    const loaded = await source.load();
    const samples = await samplesOf(loaded, input);
    const code = new CodeFiles(source);
    const addon = isa.some((name) => name !== WASM) ? code.addLibrary(buildAddon()) : undefined;
    let variants = 0;
    const entries = isa.flatMap((name, done) => {
      progress(`building for ${name}`, done / isa.length);
      const targets = targetsOf(name, threads);
      const built = buildEntries(loaded, targets, samples, true);
      variants = built[0].variants.length;
      if (variants > 0) return built.map((entry, index) => code.addEntry(entry, targets[index]));
      throw new InputError("the model does not declare the types and ranks of its inputs: give some with --input");
    });
    // Only now has everything been read that the entries depend on.
    const stamps = [...watched].map(([name, file]) => [name, file.stamp()] as const);
    const manifest = {
      format: FORMAT,
      build: TGC_BUILD,
      platform: host.storage.platform,
      stamps,
      addon,
      entries,
    } as const;
    const copies = [...watched].map(([name, { file }]) => [name === MODEL_FILE ? MODEL : name, file] as const);
    // A model must not appear before its data.
    const files = new Map([...code.files, ...copies.reverse()]);
    const sources = [...watched.keys()].map((name) => (name === MODEL_FILE ? path : host.beside(path, name)));
    await writeFolder(destination, { manifest, files, sources }, (name) => code.files.has(name));
    return { isa, variants, bytes: [...files.values()].reduce((sum, { size }) => sum + size, 0) };
  } finally {
    source.release();
  }
}
