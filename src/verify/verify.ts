/** Runs two models on the same inputs, and compares their outputs. */

import { tieAxes } from "../analysis/index.ts";
import { InputError } from "../errors.ts";
import { type Model, requireModel } from "../graph/model.ts";
import { checkOptions, type OptionTable } from "../options.ts";
import type { Value } from "../tensor/value.ts";
import type { Tolerance } from "./compare.ts";
import { Comparison } from "./comparison.ts";
import { requireEngine } from "./engine.ts";
import { checkThreshold, type ThresholdCheck, type ThresholdOptions } from "./fidelity/threshold.ts";
import type { FeedMap } from "./inputs.ts";
import { interfaceDifferences } from "./interface.ts";
import { firstParting } from "./parting.ts";
import type { Verification } from "./result.ts";
import { InputSearch } from "./search.ts";
import { type ComparedModel, type EngineName, withSubjects } from "./subject.ts";
import { Trial } from "./trial.ts";

export type { Verification };

export interface VerifyOptions extends Tolerance {
  /** Sets of inputs, by name. Inputs that a set lacks are made up, as all are by default. */
  readonly samples?: readonly (FeedMap | Readonly<Record<string, Value>>)[];
  /** Of the made-up inputs. 0 by default. */
  readonly seed?: number;
  /** Axes of the inputs with one name always have one size, so made-up inputs never give them two. */
  readonly tieAxes?: boolean;
}

interface TwoModelOptions extends VerifyOptions {
  /** Runs the second model on this engine, as a user would. By default both run node by node. */
  readonly engine?: EngineName;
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

/** The verdict on two models that do not take and give the same. */
export function refuseInterface(original: Model, other: Model): Verification | undefined {
  const differences = interfaceDifferences(original, other);
  if (differences.length === 0) return undefined;
  return { same: false, status: "different", interface: differences, outputs: [], runs: [], unproved: [] };
}

/** Whether `other` computes what `original` does, or with `minCosine` nearly. Throws if no run could be compared. */
export function verify(original: Model, other: Model, options: ThresholdOptions): Promise<ThresholdCheck>;
export function verify(original: Model, other: Model, options?: TwoModelOptions): Promise<Verification>;
export async function verify(
  original: Model,
  other: Model,
  options: ThresholdOptions | (TwoModelOptions & { minCosine?: undefined }) = {},
): Promise<Verification | ThresholdCheck> {
  if (options?.minCosine !== undefined) return checkThreshold(original, other, options);
  checkOptions("verify", options, { ...VERIFY_OPTIONS, engine: "string", minCosine: "number" });
  const refusal = refuseInterface(requireModel(original), requireModel(other));
  if (refusal) return refusal;
  const { engine } = options;
  if (engine !== undefined) await requireEngine({ engine });
  const judge = async (a: ComparedModel, b: ComparedModel) => {
    const { verification, failed, tolerance } = await compareSubjects(a, b, options);
    const hasOtherValues = failed instanceof Trial && verification.outputs.some(({ status }) => status === "different");
    if (!hasOtherValues) return verification;
    b.release();
    return { ...verification, culprit: await firstParting(a, b, failed.feeds, tolerance) };
  };
  return withSubjects([original, other], judge, engine);
}
