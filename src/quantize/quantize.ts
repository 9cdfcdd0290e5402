/** The driver: it optimises a model, lets a form lower its precision, and measures what is lost. */
import { countWeights } from "../../passes/census.ts";
import { refreshDeclarations } from "../../passes/declarations.ts";
import { optimizeInPlace } from "../../passes/optimize.ts";
import { analyseForRewriting } from "../analysis/index.ts";
import { InputError, quote, UnsupportedError } from "../errors.ts";
import { type Model, requireModel } from "../graph/model.ts";
import { opName } from "../graph/op.ts";
import { checkOptions, type OptionTable, pickOptions } from "../options.ts";
import { progress } from "../progress.ts";
import { listNames } from "../suggest.ts";
import { range } from "../tensor/shape.ts";
import { Baseline, checkMinCosine, type SampleDeviation } from "../verify/fidelity/baseline.ts";
import type { Deviation, OutputFidelity } from "../verify/fidelity/figures.ts";
import { SAMPLE_SOURCES, type Sample, SampleSet, type SampleSources } from "../verify/fidelity/samples.ts";
import { SampleCalibration } from "./calibration.ts";
import { checkSamples } from "./check-samples.ts";
import { Choice, type LayerChoice } from "./choice.ts";
import type { Form, Layer } from "./form.ts";
import { FORM_OPTIONS, type FormName, type FormOptions, formFor } from "./forms.ts";
import { type Candidate, meetGate } from "./gate.ts";
import { holdWeights } from "./hold-weights.ts";
import { measureLosses } from "./losses.ts";
import { nothingToQuantise, reachOpset, refuseNaNWeights, refuseQuantised } from "./prepare.ts";

export interface QuantizeOptions extends FormOptions, LayerChoice, SampleSources {
  readonly to: FormName;
  /** Keeps layers at the higher precision until every output has this cosine on every sample. */
  readonly minCosine?: number;
  /** Lets a form that needs samples calibrate on made-up inputs. */
  readonly random?: boolean;
}

const QUANTIZE_OPTIONS: OptionTable<QuantizeOptions> = {
  ...FORM_OPTIONS,
  ...SAMPLE_SOURCES,
  to: "string",
  skip: "list",
  only: "list",
  minCosine: "number",
  random: "boolean",
};

export interface LayerReport {
  readonly node: string;
  readonly op: string;
  /** Of signal to error at the layer's own output, on exact inputs. Absent if the layer was not reached. */
  readonly decibels?: number;
  /** Whether it stays at the higher precision, to meet `minCosine`. */
  readonly kept: boolean;
}

export interface QuantizeReport {
  readonly to: FormName;
  readonly weightBytes: { readonly before: number; readonly after: number };
  /** Of the standard domain. */
  readonly opset: { readonly before?: number; readonly after?: number };
  /** How many samples the form calibrated on, and how many the figures come from, and what those are. */
  readonly samples: {
    readonly calibrated: number;
    readonly measured: number;
    readonly kind: "held-out" | "calibration" | "made-up";
  };
  readonly outputs: readonly OutputFidelity[];
  /** Those that lose the most come first. */
  readonly layers: readonly LayerReport[];
  readonly minCosine?: number;
  /** Why `minCosine` cannot be met. The figures are then those of the model with every layer quantised. */
  readonly failure?: string;
  readonly notes: readonly string[];
}

export interface Quantized<Result = Model> {
  readonly model: Result;
  readonly report: QuantizeReport;
}

/** One sample in five is held out from calibration, up to this many. */
const HELD_OUT_SHARE = 5;
const MAX_HELD_OUT = 64;

/** The samples on which each layer's own loss is measured. */
const LOSS_SAMPLES = 2;

/** Some of the samples, spread evenly, as a folder is often sorted by class or by time. */
const spread = (samples: readonly Sample[], count: number): Sample[] =>
  count >= samples.length
    ? [...samples]
    : range(count).map((index) => samples[Math.floor(((index + 0.5) * samples.length) / count)]);

const refusalToMakeUp = (to: FormName) => (missing: readonly string[]) =>
  new InputError(
    `${to} sets its ranges from real inputs, and none is given for ${listNames(missing)}\n` +
      "  give samples with --input, use --to int8-dynamic, which needs none, or accept made-up inputs with --random",
  );

/** The ratio of a layer's error to its signal, at most 1. */
const lossOf = (deviation: Deviation | undefined) =>
  deviation?.fault === undefined ? Math.min(10 ** (-(deviation?.decibels ?? Infinity) / 10), 1) : 1;

function layerReports(layers: readonly Layer[], losses: ReadonlyMap<Layer, Deviation>, kept: readonly Layer[]) {
  const keptLayers = new Set(kept);
  const reports = layers.map((layer): LayerReport => {
    const loss = losses.get(layer);
    const decibels = loss?.fault === undefined ? loss?.decibels : Number.NEGATIVE_INFINITY;
    return { node: layer.node.label, op: opName(layer.node.op), decibels, kept: keptLayers.has(layer) };
  });
  const rank = ({ decibels = Number.POSITIVE_INFINITY }: LayerReport) => Math.max(-1e9, Math.min(decibels, 1e9));
  return reports.sort((a, b) => rank(a) - rank(b));
}

/** An optimised copy in an opset that the form can write, with the test of which nodes the user has chosen. */
function prepare(source: Model, form: Form<FormOptions>, options: QuantizeOptions) {
  const model = source.clone();
  const choice = new Choice(model, options);
  const notes = [...optimizeInPlace(model, { passes: choice.passes, keepQuantization: true }).notes];
  refuseQuantised(model);
  reachOpset(model, form.opsetFor(model, pickOptions(options, FORM_OPTIONS)));
  choice.settle();
  holdWeights(model);
  return { model: model.analyse(), isChosen: choice.isChosen, notes };
}

/** A model that loses much is still the user's to judge, but one that stops on a sample is not written. */
function requireRuns(results: readonly SampleDeviation[]): void {
  for (const { sample, error } of results) {
    if (!error) continue;
    throw new UnsupportedError(
      `the quantised model fails on the sample ${quote(sample.name)}, on which the original runs: ${error.message}\n` +
        "  keep the layers before that node as they are, with --min-cosine or --skip",
      { cause: error },
    );
  }
}

async function quantizeAgainst(
  baseline: Baseline,
  source: Model,
  form: Form<FormOptions>,
  options: QuantizeOptions,
): Promise<Quantized<Model | undefined>> {
  const { to, minCosine, random, skip = [], only = [] } = options;
  const { model, isChosen, notes } = prepare(source, form, options);
  const refusal = form.needsSamples && !random ? refusalToMakeUp(to) : undefined;
  const samples = await SampleSet.open(baseline.original, options, refusal);
  await checkSamples(baseline.original, samples.all);
  // Finding inputs that suit the model may have compiled kernels, which calibration does not use.
  baseline.release();

  const heldOutCount = Math.min(Math.floor(samples.all.length / HELD_OUT_SHARE), MAX_HELD_OUT);
  const heldOut = new Set(samples.hasGivenInputs ? spread(samples.all, heldOutCount) : []);
  const calibration = new SampleCalibration(
    samples.all.filter((sample) => !heldOut.has(sample)),
    samples.isMadeUp,
    samples.hasGivenInputs,
  );
  const quantiser = await form.measure(model, isChosen, calibration, pickOptions(options, FORM_OPTIONS));
  const { layers } = quantiser;
  notes.push(...quantiser.notes);
  if (layers.length === 0) throw nothingToQuantise(model, to, skip.length + only.length > 0, notes);

  const write = (lowered: ReadonlySet<Layer>) => {
    const written = quantiser.write(lowered).compact();
    holdWeights(written);
    return written.analyse();
  };
  const isCalibrated = calibration.passes > 0;
  const measured = isCalibrated && heldOut.size > 0 ? [...heldOut] : samples.all;
  const quantised = write(new Set(layers));
  const losses = await measureLosses(model.analyse(), layers, quantised, write, spread(measured, LOSS_SAMPLES));
  // A threshold is for all the samples, so that `verify` agrees when it is given the same ones.
  const results = await baseline.compare(quantised, minCosine === undefined ? measured : samples.all, "measuring");
  const whole: Candidate = { model: quantised, kept: [], results };
  const outcome =
    minCosine === undefined
      ? whole
      : await meetGate(whole, { minCosine, baseline, layers, write, lossOf: (layer) => lossOf(losses.get(layer)) });
  const failure = typeof outcome === "string" ? outcome : undefined;
  const final = typeof outcome === "string" ? whole : outcome;
  if (minCosine === undefined) requireRuns(final.results);
  analyseForRewriting(final.model);
  refreshDeclarations(final.model);
  final.model.analyse();

  const opset = { before: source.opsets.get(""), after: final.model.opsets.get("") };
  if (opset.after !== opset.before) notes.push(`the opset is raised from ${opset.before ?? "none"} to ${opset.after}`);
  const isMeasured = new Set(measured);
  const kind = samples.isMadeUp ? "made-up" : isCalibrated && heldOut.size === 0 ? "calibration" : "held-out";
  const report: QuantizeReport = {
    to,
    weightBytes: { before: countWeights(source).bytes, after: countWeights(final.model).bytes },
    opset,
    samples: { calibrated: isCalibrated ? calibration.sampleCount : 0, measured: measured.length, kind },
    outputs: baseline.figures(final.results.filter(({ sample }) => isMeasured.has(sample))),
    layers: layerReports(layers, losses, final.kept),
    minCosine,
    failure,
    notes: [...samples.notes, ...notes],
  };
  return { model: failure === undefined ? final.model : undefined, report };
}

/**
 * A smaller model that computes nearly the same, and a report on how nearly. The argument stays as it was. If `minCosine`
 * cannot be met, there is no model, and the report says why.
 */
export function quantize(source: Model, options: QuantizeOptions & { minCosine?: undefined }): Promise<Quantized>;
export function quantize(source: Model, options: QuantizeOptions): Promise<Quantized<Model | undefined>>;
export async function quantize(source: Model, options: QuantizeOptions): Promise<Quantized<Model | undefined>> {
  checkOptions("quantize", options, QUANTIZE_OPTIONS);
  checkMinCosine(options.minCosine, options);
  const form = formFor(options.to, options);
  if (options.random && !form.needsSamples) {
    throw new InputError(`--random has no effect on ${options.to}, which needs no samples`);
  }
  progress("checking the weights");
  refuseNaNWeights(requireModel(source));
  const baseline = new Baseline(source);
  try {
    return await quantizeAgainst(baseline, source, form, options);
  } finally {
    baseline.release();
  }
}
