/** `verify` with a least cosine in place of tolerances, for a model that is meant to be less precise. */
import { type Model, requireModel } from "../../graph/model.ts";
import { checkOptions } from "../../options.ts";
import { interfaceDifferences } from "../interface.ts";
import { Baseline, checkMinCosine } from "./baseline.ts";
import type { OutputFidelity } from "./figures.ts";
import { SAMPLE_SOURCES, SampleSet, type SampleSources } from "./samples.ts";

export interface ThresholdOptions extends SampleSources {
  /** Asks only for this cosine, of every output on every sample. */
  readonly minCosine: number;
}

export interface ThresholdCheck {
  /** Whether the threshold is met. */
  readonly same: boolean;
  readonly minCosine: number;
  readonly samples: { readonly measured: number; readonly kind: "given" | "made-up" };
  readonly outputs: readonly OutputFidelity[];
  /** Why the threshold is not met. */
  readonly failure?: string;
  readonly notes: readonly string[];
}

export async function checkThreshold(
  original: Model,
  other: Model,
  options: ThresholdOptions,
): Promise<ThresholdCheck> {
  checkOptions("verify with minCosine", options, { ...SAMPLE_SOURCES, minCosine: "number" });
  const { minCosine } = options;
  checkMinCosine(minCosine, options);
  const differences = interfaceDifferences(requireModel(original), requireModel(other));
  if (differences.length > 0) {
    const failure = `the second model does not take and give the same: ${differences.join("; ")}`;
    return { same: false, minCosine, samples: { measured: 0, kind: "given" }, outputs: [], failure, notes: [] };
  }
  const baseline = new Baseline(original);
  try {
    const samples = await SampleSet.open(baseline.original, options);
    const results = await baseline.compare(other, samples.all, "verifying");
    const failure = baseline.shortfall(results, minCosine);
    return {
      same: failure === undefined,
      minCosine,
      samples: { measured: results.length, kind: samples.isMadeUp ? "made-up" : "given" },
      outputs: baseline.figures(results),
      failure,
      notes: [...samples.notes],
    };
  } finally {
    baseline.release();
  }
}
