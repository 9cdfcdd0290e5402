/** A model that is given as a graph. That may have been changed since it was loaded, so its key follows from its contents. */
import { host } from "#host";
import { present, TgcError } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import { keepAll } from "../../host/host.ts";
import { type Encoded, encode } from "../../plan/codec.ts";
import type { Weight } from "../../tensor/weight.ts";
import { dataFilesOf } from "../files.ts";
import { FileSet, type Stamps, type WeightHome } from "./file-set.ts";
import type { Source, SourceData } from "./source.ts";

/** Finds each weight by its position in a table. */
export function homeOf(weights: readonly Weight[]): WeightHome {
  const positions = new Map(weights.map(({ contents }, position) => [contents, position]));
  return {
    locate({ contents }) {
      const position = positions.get(contents);
      return position === undefined ? undefined : ["", position];
    },
    weightAt: (_dtype, shape, _name, position) => weights[position].reshape(shape),
    matches: async () => true,
  };
}

function* contentsOf(weights: readonly Weight[]): Generator<Uint8Array | string> {
  for (const weight of weights) {
    if (weight.dtype === "string") yield JSON.stringify(weight.tensor().data);
    else yield* weight.chunks();
  }
}

const digestOf = (weights: readonly Weight[]) => present(host.storage).digest(contentsOf(weights));

/** Undefined for a graph that holds an object of the caller's own class. */
function encodeIfPlain(model: Model): Encoded | undefined {
  try {
    return encode(model);
  } catch (error) {
    if (error instanceof TypeError) return undefined;
    throw error;
  }
}

export class ModelSource implements Source {
  /** Each file is named by its path. */
  readonly files = new FileSet((path) => path);
  home = homeOf([]);
  private readonly model: Model;
  private readonly releaseFiles: () => void;
  private weights: readonly Weight[] = [];
  private digest?: string;
  /** Of the weights that the caller can still change, as they are tensors or are computed from some. */
  private changeableDigest?: string;

  constructor(model: Model) {
    this.model = model.clone();
    this.releaseFiles = keepAll(dataFilesOf(model));
  }

  /** Works out the key. A weight counts by its contents, or by its place in a data file, whose stamp the entry holds. */
  async identify(): Promise<void> {
    const encoded = encodeIfPlain(this.model);
    if (!encoded) return;
    const { text, weights } = encoded;
    const { files } = this;
    for (const { place } of weights) if (place?.file) await files.add(place.path, place.file, place.path);
    // Two weights may come from files that were at one path at different times.
    const places = weights.map((weight) => (weight.place?.file ? files.locate(weight) : undefined));
    const rows = weights.map(({ dtype, shape, isStored }, index) => [dtype, shape, isStored, places[index]]);
    this.weights = weights;
    this.home = { ...homeOf(weights), matches: (stamps) => files.matches(stamps) };
    try {
      this.changeableDigest = this.digestChangeable();
      const inMemory = digestOf(weights.filter(({ isStored }, index) => isStored && !places[index]));
      const rest = JSON.stringify([rows, inMemory, this.changeableDigest]);
      this.digest = present(host.storage).digest([text, rest]);
    } catch (error) {
      // A weight cannot be read or computed. Compiling says so, if it is needed at all.
      if (!(error instanceof TgcError)) throw error;
    }
  }

  key(): string | undefined {
    return this.digest;
  }

  stamps(): Stamps | undefined {
    return this.digestChangeable() === this.changeableDigest ? this.files.stamps() : undefined;
  }

  async load(): Promise<Model> {
    return this.model;
  }

  describe(): SourceData {
    return { model: this.model, weights: this.weights };
  }

  release(): void {
    this.files.release();
    this.releaseFiles();
  }

  private digestChangeable(): string {
    return digestOf(this.weights.filter(({ isStored }) => !isStored));
  }
}
