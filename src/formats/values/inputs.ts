/** Reads the files of `--input [NAME=]PATH`, and decides which input each value is for. */
import { host } from "#host";
import { InputError, quote } from "../../errors.ts";
import { type DeclaredType, typeOfFact } from "../../graph/declared.ts";
import type { Model, Port } from "../../graph/model.ts";
import { storedValue } from "../../graph/op.ts";
import { didYouMean, listNames } from "../../suggest.ts";
import type { Value } from "../../tensor/value.ts";
import { identify } from "../identify.ts";
import { placed, within } from "../within.ts";
import { fitValue } from "./fit.ts";
import { isNpy, readNpy } from "./npy.ts";
import { isNpz, readNpz } from "./npz.ts";
import { nameInPb, readPb } from "./pb.ts";

export interface LoadedInputs {
  readonly feeds: Map<string, Value>;
  /** What was done that the user did not ask for, such as a cast. */
  readonly notes: string[];
}

/** A value in a file. Without a port, it goes to the first input that still needs one. */
interface Offer {
  readonly path: string;
  readonly port?: Port;
  /** Whether its place in a numbered list says which input it is for. */
  readonly isNumbered?: boolean;
  read(type: DeclaredType | undefined): Value;
}

const listOf = (names: Iterable<string>) => [...names].map(quote).join(", ") || "none";

/** The names that match, by the number in each. */
function numbered(names: Iterable<string>, pattern: RegExp): string[] {
  const numberOf = (name: string) => Number(pattern.exec(name)?.[1]);
  return [...names].filter((name) => pattern.test(name)).sort((a, b) => numberOf(a) - numberOf(b));
}

/** `[NAME=]PATH` as its parts. Names and paths may both hold "=", so the model's own names decide where it divides. */
export function splitSpec(model: Model, spec: string): { port?: Port; path: string } {
  const names = [...spec.matchAll(/=/g)].map(({ index }) => spec.slice(0, index));
  const port = names.map((name) => model.inputs.find((input) => input.name === name)).findLast(Boolean);
  return { port, path: port ? spec.slice(port.name.length + 1) : spec };
}

class InputReader {
  readonly notes: string[] = [];
  /** The arrays of each archive that are for no input. */
  private readonly strays = new Map<string, string[]>();
  private readonly ports: ReadonlyMap<string | undefined, Port>;

  constructor(private readonly model: Model) {
    this.ports = new Map(model.inputs.map((port) => [port.name, port]));
  }

  private get inputList(): string {
    return `the model's inputs are ${listOf(this.model.inputs.map(({ name }) => name))}`;
  }

  async offers(spec: string): Promise<Offer[]> {
    const { port, path } = splitSpec(this.model, spec);
    const found = host.stat(path);
    if (!found && !port && /^[^=]+=/.test(spec)) {
      throw new InputError(`there is no input ${quote(spec.slice(0, spec.indexOf("=")))}: ${this.inputList}`);
    }
    if (found !== "folder") return this.file(path, port);
    if (port) throw new InputError(`${quote(path)} is a folder: name one file in it, or leave out the input's name`);
    const files = numbered(host.list(path), /^input_(\d+)\.pb$/);
    if (files.length === 0 && this.required().length > 0) {
      throw new InputError(`the folder ${quote(path)} has no input_0.pb: name a test_data_set_N folder, or a file`);
    }
    const offers: Offer[] = [];
    for (const [index, file] of files.entries()) {
      const [offer] = await this.file(host.join(path, file));
      if (!offer.port && file !== `input_${index}.pb`) {
        throw new InputError(`${quote(offer.path)} names no input, and input_${index}.pb before it is missing`);
      }
      offers.push({ ...offer, isNumbered: true });
    }
    return offers;
  }

  private async file(path: string, port?: Port): Promise<Offer[]> {
    const bytes = await host.readFile(path);
    const namesake = this.ports.get(host.baseName(path).replace(/\.np[yz]$/i, ""));
    try {
      if (isNpz(bytes)) return this.archive(path, await readNpz(bytes), port, namesake);
      if (isNpy(bytes)) return [{ path, port: port ?? namesake, read: () => readNpy(bytes) }];
      if (/\.pb$/i.test(path)) {
        return [{ path, port: port ?? this.ports.get(nameInPb(bytes)), read: (type) => readPb(bytes, type) }];
      }
      throw new InputError(`not a .npy, .npz or .pb file: it is ${identify(bytes) ?? "in another format"}`);
    } catch (error) {
      throw placed(error, quote(path));
    }
  }

  private archive(path: string, arrays: ReadonlyMap<string, () => Value>, port?: Port, namesake?: Port): Offer[] {
    const named = [...arrays.keys()].filter((key) => (port ? key === port.name : this.ports.has(key)));
    const unnamed = port ? [] : numbered(arrays.keys(), /^arr_(\d+)$/).filter((key) => !this.ports.has(key));
    const used = arrays.size === 1 ? [...arrays.keys()] : [...named, ...unnamed];
    if (used.length === 0) {
      const wanted = port ? `none is called ${quote(port.name)}` : this.inputList;
      throw new InputError(`its arrays are ${listOf(arrays.keys())}, but ${wanted}: save them under the inputs' names`);
    }
    const isUsed = new Set(used);
    const unused = [...arrays.keys()].filter((key) => !isUsed.has(key));
    if (unused.length > 0 && !port) this.strays.set(path, unused);
    return used.map((key) => ({
      path,
      port: port ?? this.ports.get(key) ?? (arrays.size === 1 ? namesake : undefined),
      isNumbered: arrays.size > 1,
      read: arrays.get(key) as () => Value,
    }));
  }

  private required(): Port[] {
    return this.model.inputs.filter(({ outlet }) => !storedValue(this.model.node(outlet.node).op));
  }

  /**
   * An array for no input is harmless beside a value for every input. Otherwise its name may be a slip, and a default or
   * a made-up value would pass for it. One that is named after a tensor of the model, as in a dump, is no slip.
   */
  checkStrays(feeds: ReadonlyMap<string, Value>): void {
    if (this.strays.size === 0) return;
    const unfed = this.model.inputs.map(({ name }) => name).filter((name) => !feeds.has(name));
    const outlets = this.model.nodes.flatMap(({ outputs }) => outputs);
    const tensors = new Set([...outlets, ...this.model.outputs].map(({ name }) => name));
    for (const [path, keys] of this.strays) {
      const slip = unfed.length > 0 ? keys.find((key) => !tensors.has(key)) : undefined;
      if (slip !== undefined) {
        const advice = didYouMean(slip, unfed) || "; rename that array, or take it out";
        throw new InputError(
          `${quote(path)}: the model has no input for ${quote(slip)}, and nothing is given for ${listNames(unfed)}${advice}`,
        );
      }
      this.notes.push(`${quote(path)}: the model has no input for ${listNames(keys)}`);
    }
  }

  feeds(offers: readonly Offer[], given: ReadonlyMap<string, Value>): Map<string, Value> {
    const claimed = new Set([
      ...offers.map(({ port }) => port),
      ...[...given.keys()].map((name) => this.ports.get(name)),
    ]);
    const open = this.required().filter((port) => !claimed.has(port));
    const isAmbiguous = open.length > 1;
    const feeds = new Map(given);
    for (const { path, port = open.shift(), isNumbered, read } of offers) {
      if (!port) throw new InputError(`no input is left for ${quote(path)}: ${this.inputList}; write NAME=PATH`);
      const input = `input ${quote(port.name)}`;
      if (feeds.has(port.name)) throw new InputError(`${input} is given twice, the second time by ${quote(path)}`);
      if (isAmbiguous && !claimed.has(port) && !isNumbered) this.notes.push(`${quote(path)} is taken as ${input}`);
      const type = port.type ?? typeOfFact(this.model.fact(port.outlet));
      const casts = new Set<string>();
      const fit = () => fitValue(read(type), type, (from, to) => casts.add(`${input} was cast from ${from} to ${to}`));
      feeds.set(
        port.name,
        within(() => `${quote(path)} for ${input}`, fit),
      );
      this.notes.push(...casts);
    }
    return feeds;
  }
}

/** The `given` values, and those that the specs name. An input that has neither is left out of the feeds. */
export async function readInputs(
  model: Model,
  specs: readonly string[],
  given: ReadonlyMap<string, Value> = new Map(),
): Promise<LoadedInputs> {
  const reader = new InputReader(model);
  const offers: Offer[] = [];
  for (const spec of specs) for (const offer of await reader.offers(spec)) offers.push(offer);
  const feeds = reader.feeds(offers, given);
  reader.checkStrays(feeds);
  return { feeds, notes: reader.notes };
}
