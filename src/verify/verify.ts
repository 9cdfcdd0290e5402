/** Runs two models on the same inputs, and compares their outputs. */

import { tieAxes } from "../analysis/index.ts";
import { InputError } from "../errors.ts";
import { type Model, requireModel } from "../graph/model.ts";
import { checkOptions, type OptionTable } from "../options.ts";
import type { Value } from "../tensor/value.ts";
import type { Tolerance } from "./compare.ts";
import { Comparison } from "./comparison.ts";
import { checkThreshold, type ThresholdCheck, type ThresholdOptions } from "./fidelity/threshold.ts";
import type { FeedMap } from "./inputs.ts";
import { interfaceDifferences } from "./interface.ts";
import type { Verification } from "./result.ts";
import { InputSearch } from "./search.ts";
import { ComparedModel, type EngineName } from "./subject.ts";

export type { Verification };

export interface VerifyOptions extends Tolerance {
  /** Sets of inputs, by name. Inputs that a set lacks are made up, as all are by default. */
  readonly samples?: readonly (FeedMap | Readonly<Record<string, Value>>)[];
  /** Of the made-up inputs. 0 by default. */
  readonly seed?: number;
  /** Axes of the inputs with one name always have one size, so made-up inputs never give them two. */
  readonly tieAxes?: boolean;
}

export const VERIFY_OPTIONS: OptionTable<VerifyOptions> = {
  atol: "number",
  rtol: "number",
  samples: "list",
  seed: "number",
  tieAxes: "boolean",
};

/** The caller releases the subjects. */
export async function compareSubjects(
  original: ComparedModel,
  other: ComparedModel,
  { samples = [], seed = 0, atol, rtol, ...options }: VerifyOptions,
  steersToDoubts = true,
): Promise<Comparison> {
  if (![atol ?? 0, rtol ?? 0].every((bound) => bound >= 0)) throw new InputError("a tolerance must be 0 or more");
  if (options.tieAxes) tieAxes(original.model);
  const comparison = new Comparison(original, other, { atol, rtol });
  const given = samples.map((sample): FeedMap => (sample instanceof Map ? sample : new Map(Object.entries(sample))));
  await new InputSearch(comparison, seed).run(given.length > 0 ? given : [new Map()], steersToDoubts);
  return comparison;
}

/** Lends subjects of two models to `use`, and frees them afterwards. */
export async function withSubjects<T>(
  models: readonly [Model, Model],
  use: (original: ComparedModel, other: ComparedModel) => Promise<T>,
  engine?: EngineName,
): Promise<T> {
  const original = new ComparedModel(models[0]);
  const other = new ComparedModel(models[1], engine);
  try {
    return await use(original, other);
  } finally {
    original.release();
    other.release();
  }
}

/** The verdict on two models that do not take and give the same. */
export function refuseInterface(original: Model, other: Model): Verification | undefined {
  const differences = interfaceDifferences(original, other);
  if (differences.length === 0) return undefined;
  return { same: false, status: "different", interface: differences, outputs: [], runs: [], unproved: [] };
}

/** Whether `other` computes what `original` does, or with `minCosine` nearly. Throws if no run could be compared. */
export function verify(original: Model, other: Model, options: ThresholdOptions): Promise<ThresholdCheck>;
export function verify(original: Model, other: Model, options?: VerifyOptions): Promise<Verification>;
export async function verify(
  original: Model,
  other: Model,
  options: ThresholdOptions | (VerifyOptions & { minCosine?: undefined }) = {},
): Promise<Verification | ThresholdCheck> {
  if (options?.minCosine !== undefined) return checkThreshold(original, other, options);
  checkOptions("verify", options, { ...VERIFY_OPTIONS, minCosine: "number" });
  return (
    refuseInterface(requireModel(original), requireModel(other)) ??
    withSubjects([original, other], async (a, b) => (await compareSubjects(a, b, options)).verification)
  );
}
