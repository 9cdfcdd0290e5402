/** Makes a quantised model meet a least cosine on every sample, by keeping some layers at the higher precision. */
import type { Model } from "../graph/model.ts";
import { quietly } from "../progress.ts";
import type { Baseline, SampleDeviation } from "../verify/fidelity/baseline.ts";
import type { Sample } from "../verify/fidelity/samples.ts";
import type { Layer } from "./form.ts";
import { chooseKept, rankByHarm } from "./search.ts";

/** The search runs on the few worst samples, and only its answer is run on all. */
const FIRST_PROBES = 4;

export interface Candidate {
  readonly model: Model;
  readonly kept: readonly Layer[];
  readonly results: readonly SampleDeviation[];
}

export interface GateSearch {
  readonly minCosine: number;
  readonly baseline: Baseline;
  readonly layers: readonly Layer[];
  readonly lossOf: (layer: Layer) => number;
  readonly write: (lowered: ReadonlySet<Layer>) => Model;
}

/** `whole` has every layer at the lower precision. It is the answer if it passes. If none does, the answer is why not. */
export async function meetGate(whole: Candidate, search: GateSearch): Promise<Candidate | string> {
  const { minCosine, baseline, layers, lossOf, write } = search;
  const firstShortfall = baseline.shortfall(whole.results, minCosine);
  if (firstShortfall === undefined) return whole;
  const samples = whole.results.map(({ sample }) => sample);
  const probes: Sample[] = [];
  let trials = 0;
  const onProbes = (lowered: ReadonlySet<Layer>) =>
    baseline.compare(
      quietly(() => write(lowered)),
      probes,
      `searching for layers to keep: trial ${++trials}`,
    );
  const scoreOf = async (lowered: ReadonlySet<Layer>) =>
    (await onProbes(lowered)).reduce((low, { score }) => Math.min(low, score), 1);
  const savesBytes = (some: readonly Layer[]) => some.some(({ savedBytes }) => savedBytes > 0);

  let candidate = whole;
  let ranked: Layer[] | undefined;
  for (let count = FIRST_PROBES; ; count *= 2) {
    const failures = candidate.results.filter(({ score }) => score < minCosine).sort((a, b) => a.score - b.score);
    // What is lacking then is evidence, and no layer can give that.
    if (failures.length === 0) return baseline.shortfall(candidate.results, minCosine) ?? candidate;
    for (const { sample } of failures.slice(0, count)) probes.push(sample);
    if (!ranked) {
      const unquantised = await onProbes(new Set());
      if (unquantised.some(({ score }) => score < minCosine)) {
        return `even with no layer quantised, ${baseline.shortfall(unquantised, minCosine)}`;
      }
      ranked = await rankByHarm(layers, lossOf, async (lowered) => 1 - (await scoreOf(lowered)), 1 - minCosine);
    }
    const more = new Set(await chooseKept(ranked, async (lowered) => (await scoreOf(lowered)) >= minCosine));
    ranked = ranked.filter((layer) => !more.has(layer));
    if (ranked.length === 0 || (savesBytes(layers) && !savesBytes(ranked))) {
      return `${firstShortfall}, and only keeping every layer would mend that`;
    }
    const lowered = new Set(ranked);
    const model = write(lowered);
    const results = await baseline.compare(model, samples, "measuring");
    candidate = { model, kept: layers.filter((layer) => !lowered.has(layer)), results };
  }
}
