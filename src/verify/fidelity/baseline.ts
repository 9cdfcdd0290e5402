/** Holds less precise models against an original, sample by sample, in memory that does not grow with the samples. */
import { countWeights } from "../../../passes/census.ts";
import { InputError, quote, TgcError } from "../../errors.ts";
import { placed } from "../../formats/within.ts";
import type { Model } from "../../graph/model.ts";
import { graphsOf } from "../../graph/op.ts";
import type { SlotValues } from "../../interpreter/interpreter.ts";
import { isDequantiser, isRandom } from "../../ops/traits.ts";
import { progress, quietly } from "../../progress.ts";
import { compileParts } from "../../runtime/compile.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Value } from "../../tensor/value.ts";
import { partsOf } from "../compare.ts";
import { Evaluator, type Workbench } from "../evaluator.ts";
import type { FeedMap } from "../inputs.ts";
import { seedByName } from "../randomness.ts";
import { isAlwaysEmpty } from "../reach.ts";
import { attempt, ComparedModel } from "../subject.ts";
import { Deviation, type OutputFidelity, summarise } from "./figures.ts";
import type { Sample, SampleSources } from "./samples.ts";

/** A model with more bytes of weights than this has them read on each run, and not held by its kernels. */
const MAX_PACKED_BYTES = 2 ** 24;

/** A run node by node turns quantised weights into float32, which its kernels would then hold. */
const dequantisedBytes = (model: Model) =>
  graphsOf(model)
    .flatMap((graph) => graph.nodes.filter(({ op }) => isDequantiser(op)).map((node) => graph.fact(node.input())))
    .reduce((bytes, { constant }) => bytes + Float32Array.BYTES_PER_ELEMENT * (constant?.size ?? 0), 0);

/** The most elements of the original's outputs that are kept for the next comparison. */
const MAX_CACHED_ELEMENTS = 2 ** 23;

/** Samples tend to share their sizes, so a kernel for an elementwise node repays its compiling from this size on. */
const LEAST_KERNEL_ELEMENTS = 2 ** 14;

/** Suits a workbench to many runs, in memory that does not grow with the size of its model. */
export function forMeasuring(bench: Workbench): Workbench {
  bench.leastKernelElements = LEAST_KERNEL_ELEMENTS;
  bench.feedsWeights = countWeights(bench.model).bytes + dequantisedBytes(bench.model) > MAX_PACKED_BYTES;
  return bench;
}

/** The feeds in the order of a model's inputs. A float is cast to the input's type, which may have been narrowed. */
export const inputsOf = (model: Model, feeds: FeedMap): SlotValues =>
  model.inputs.map(({ name, outlet }) => {
    const value = feeds.get(name);
    const { dtype } = model.fact(outlet);
    return value instanceof Tensor && isFloat(value.dtype) && dtype && dtype !== value.dtype
      ? value.cast(dtype)
      : value;
  });

const elementsOf = (value: Value): number =>
  value instanceof Tensor ? value.size : partsOf(value).reduce((count, part) => count + elementsOf(part), 1);

function prepare(model: Model): ComparedModel {
  const subject = new ComparedModel(model);
  seedByName(subject.model);
  forMeasuring(subject.bench);
  return subject;
}

/**
 * A session is far quicker than a run node by node. But it computes 16-bit floats as float32, which would hide their
 * overflow and much of their rounding, and it draws other random numbers on each run.
 */
const suitsSession = (model: Model) =>
  graphsOf(model)
    .flatMap(({ nodes }) => nodes)
    .every(({ op, outputs }) => !isRandom(op) && outputs.every(({ fact }) => !/^b?float16$/.test(fact.dtype ?? "")));

interface Runnable {
  run(feeds: FeedMap): readonly Value[] | Promise<readonly Value[]>;
  release(): void;
}

function open(source: Model): Runnable {
  const subject = prepare(source);
  const { model, bench } = subject;
  if (!suitsSession(model)) {
    return {
      run: (feeds) => new Evaluator(bench, { mayUseKernels: true }).run(model, inputsOf(model, feeds)),
      release: () => subject.release(),
    };
  }
  const { runnable } = compileParts(model, { engine: "wasm" });
  return { run: (feeds) => runnable.run(inputsOf(model, feeds)), release: () => runnable.release() };
}

/** How far each output of a model is from the original's, on one sample. */
export interface SampleDeviation {
  readonly sample: Sample;
  readonly outputs: readonly Deviation[];
  /** The lowest of their scores. */
  readonly score: number;
  /** Why the model could not run, where the original did. */
  readonly error?: TgcError;
}

export function checkMinCosine(minCosine: number | undefined, { samples, input }: SampleSources): void {
  if (minCosine === undefined) return;
  if (!(minCosine > 0 && minCosine <= 1)) {
    throw new InputError(`the least cosine must be above 0 and at most 1, such as 0.99, not ${minCosine}`);
  }
  // Such a list is often that of a folder in which nothing was found, and made-up inputs must not pass for it.
  if ((samples || input) && !samples?.length && !input?.length) {
    throw new InputError("the list of samples is empty; leave it out to check minCosine on made-up inputs");
  }
}

export class Baseline {
  readonly original: ComparedModel;
  /** The least recently used comes first. */
  private readonly cache = new Map<Sample, { outputs: readonly Value[]; elements: number }>();
  private cachedElements = 0;

  constructor(model: Model) {
    this.original = prepare(model);
  }

  /** Runs a model on these samples. If it fails on one, that is a fault of every output. */
  async compare(other: Model, samples: readonly Sample[], activity: string): Promise<SampleDeviation[]> {
    progress(activity);
    const runnable = quietly(() => open(other));
    try {
      const results: SampleDeviation[] = [];
      for (const sample of samples) {
        progress(activity, results.length / samples.length);
        const feeds = await sample.read();
        const expected = await this.outputsOn(sample, feeds);
        const actual = await attempt(() => quietly(() => runnable.run(feeds)));
        const outputs = expected.map((value, slot) =>
          actual instanceof TgcError
            ? Object.assign(new Deviation(), { fault: `the run fails: ${actual.message}` })
            : new Deviation().add(value, actual[slot]),
        );
        const score = outputs.reduce((low, output) => Math.min(low, output.score), 1);
        results.push({ sample, outputs, score, error: actual instanceof TgcError ? actual : undefined });
      }
      return results;
    } finally {
      runnable.release();
    }
  }

  figures(results: readonly SampleDeviation[]): OutputFidelity[] {
    const deviationsOf = (slot: number) =>
      results.map(({ sample, outputs }) => ({ name: sample.name, deviation: outputs[slot] }));
    return this.original.model.outputs.map(({ name }, slot) => summarise(name, deviationsOf(slot)));
  }

  /** Why these results do not show that every output has this cosine on every sample. Undefined if they do. */
  shortfall(results: readonly SampleDeviation[], minCosine: number): string | undefined {
    const { model } = this.original;
    for (const [slot, { name, cosine, equal, fault, worstSample = "" }] of this.figures(results).entries()) {
      const where = `on the sample ${quote(worstSample)}, the output ${quote(name)}`;
      if (fault !== undefined) return `${where} cannot be compared: ${fault}`;
      // Rounded down, so that the figure never seems to meet the threshold.
      const shown = (figure: number) => Math.floor(1e6 * figure) / 1e6;
      if (cosine !== undefined && cosine < minCosine) return `${where} has a cosine of ${shown(cosine)}`;
      if (equal !== undefined && equal < minCosine) return `${where} has a share of ${shown(equal)} equal elements`;
      if ((cosine ?? equal) === undefined && !isAlwaysEmpty(model.fact(model.outputs[slot].outlet))) {
        return `the output ${quote(name)} has no finite value on any sample, so it was not compared`;
      }
    }
    const hasSignal = results.some(({ outputs }) => outputs.some(({ signal, labels }) => signal > 0 || labels > 0));
    return hasSignal ? undefined : "every output is zero or empty on every sample, so nothing was compared";
  }

  release(): void {
    this.original.release();
  }

  private async outputsOn(sample: Sample, feeds: FeedMap): Promise<readonly Value[]> {
    let entry = this.cache.get(sample);
    if (!entry) {
      const { outputs } = await quietly(() => this.original.run(feeds));
      if (outputs instanceof TgcError) throw placed(outputs, `sample ${quote(sample.name)}`);
      entry = { outputs, elements: outputs.reduce((count, value) => count + elementsOf(value), 0) };
      this.cachedElements += entry.elements;
    }
    this.cache.delete(sample);
    this.cache.set(sample, entry);
    for (const [oldest, { elements }] of this.cache) {
      if (this.cachedElements <= MAX_CACHED_ELEMENTS) break;
      this.cache.delete(oldest);
      this.cachedElements -= elements;
    }
    return entry.outputs;
  }
}
