/** Finds entries in the prepared folders that the user has named. What keeps one from serving becomes a note. */
import { host } from "#host";
import type { Executable } from "../../backends/cpu/executable.ts";
import { loadAddon } from "../../backends/cpu/native/addon.ts";
import { supportedSets } from "../../backends/cpu/native/flavours.ts";
import { present, quote, UnsupportedError } from "../../errors.ts";
import type { KernelEngine, KernelOptions } from "../options.ts";
import { fromBytes } from "../stored/codec.ts";
import { type Entry, TGC_BUILD } from "../stored/entry.ts";
import type { WeightHome } from "../stored/file-set.ts";
import type { Found } from "../stored/stored-model.ts";
import { nativeTarget, wasmTarget } from "../stored/targets.ts";
import { type Manifest, readManifest } from "./manifest.ts";

/** The entry, with each library at the path that `move` gives for it. */
export function withLibraries({ ports, variants, bodies }: Entry, move: (library: string) => string): Entry {
  const moved = (executable: Executable): Executable =>
    "library" in executable.code ? { ...executable, code: { library: move(executable.code.library) } } : executable;
  return {
    ports,
    variants: variants.map((variant) => ({ ...variant, executable: variant.executable && moved(variant.executable) })),
    bodies: new Map([...bodies].map(([plan, executable]) => [plan, moved(executable)])),
  };
}

const AGAIN = "run tgc prepare again";

/** A folder that was prepared for the session's model, by this tgc. */
export class PreparedFolder {
  private constructor(
    private readonly path: string,
    private readonly manifest: Manifest,
    private readonly home: WeightHome,
    private readonly notes: string[],
  ) {}

  /** The first of these folders that fits. If none does, `notes` gets the reason for each. */
  static async find(paths: readonly string[], home: WeightHome, notes: string[]): Promise<PreparedFolder | undefined> {
    const reasons: string[] = [];
    for (const path of paths) {
      const manifest = readManifest(path);
      const refuse = (reason: string) => reasons.push(`the prepared folder ${quote(path)} is not used, as ${reason}`);
      if (!manifest) refuse(`it is missing or damaged: ${AGAIN}`);
      else if (manifest.build !== TGC_BUILD) refuse(`another version of tgc wrote it: ${AGAIN}`);
      else if (!(await home.matches(manifest.stamps))) refuse("it was prepared for another model");
      else return new PreparedFolder(host.resolve(path), manifest, home, notes);
    }
    notes.push(...reasons);
    return undefined;
  }

  async entryFor(engine: KernelEngine, options: KernelOptions): Promise<Found | undefined> {
    try {
      return await this.read(engine, options);
    } catch (error) {
      if (!(error instanceof UnsupportedError)) throw error;
      this.note(engine, error.message);
      return undefined;
    }
  }

  note(engine: KernelEngine, reason: string): void {
    const note = `the prepared folder ${quote(this.path)} is not used for the ${engine} engine, as ${reason}`;
    if (!this.notes.includes(note)) this.notes.push(note);
  }

  private async read(engine: KernelEngine, options: KernelOptions): Promise<Found> {
    const { entries } = this.manifest;
    const target = engine === "wasm" ? wasmTarget(options) : nativeTarget(this.bestInstructionSet(), options);
    const suitable = entries.filter((entry) => entry.target === target.name);
    // Native kernels are right for any number of threads. A wasm module says whether its memory is shared.
    const chosen =
      suitable.find(({ isSerial }) => isSerial === target.isSerial) ?? (engine === "native" && suitable[0]);
    if (!chosen) throw new UnsupportedError(`it has no code for ${target.name} with threads: ${options.threads}`);
    for (const library of chosen.libraries) this.contentsOf(library);
    const entry = (await fromBytes(this.contentsOf(chosen.file), this.home)) as Entry;
    return { entry: withLibraries(entry, (name) => host.join(this.path, name)), target, isPrepared: true };
  }

  /** It loads the folder's addon, which tells what the CPU has. */
  private bestInstructionSet(): string {
    const { addon, platform, entries } = this.manifest;
    if (addon === undefined) throw new UnsupportedError("it has no native code");
    if (platform !== host.storage?.platform) throw new UnsupportedError(`its native code is for ${platform}`);
    this.contentsOf(addon);
    loadAddon(host.join(this.path, addon));
    const supported = supportedSets();
    const best = supported.find((name) => entries.some(({ target }) => target === name));
    if (best) return best;
    throw new UnsupportedError(`it has no code for this CPU: ${AGAIN}, with --isa ${supported[0]}`);
  }

  private contentsOf(name: string): Uint8Array {
    const bytes = host.peek(host.join(this.path, name));
    if (bytes && present(host.storage).digest([bytes]) === this.manifest.written[name]) return bytes;
    throw new UnsupportedError(`its file ${quote(name)} is missing or damaged: ${AGAIN}`);
  }
}
