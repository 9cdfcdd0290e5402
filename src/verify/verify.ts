/** Runs two models on the same inputs, and compares their outputs. */

import { InputError, quote } from "../errors.ts";
import { type Model, requireModel } from "../graph/model.ts";
import { checkOptions, type OptionTable } from "../options.ts";
import { progress } from "../progress.ts";
import { Tensor } from "../tensor/tensor.ts";
import { describeValue, type Value } from "../tensor/value.ts";
import { Gap, type Tolerance } from "./compare.ts";
import { draws } from "./draws.ts";
import type { Feeds } from "./inputs.ts";
import { interfaceDifferences } from "./interface.ts";
import { repeatableDepths } from "./randomness.ts";
import { type EngineName, Subject } from "./subject.ts";
import { Trial, type Verdict } from "./trial.ts";

export interface VerifyOptions extends Tolerance {
  /** Sets of inputs, by name. Inputs that a set lacks are made up, as all are by default. */
  readonly samples?: readonly (Feeds | Readonly<Record<string, Value>>)[];
  /** Of the made-up inputs. 0 by default. */
  readonly seed?: number;
}

export const VERIFY_OPTIONS: OptionTable<VerifyOptions> = {
  atol: "number",
  rtol: "number",
  samples: "list",
  seed: "number",
};

export interface OutputComparison {
  readonly name: string;
  /**
   * `rounding`: beyond the tolerance, but no further than rounding moves the original. `random`: it depends on a random
   * op, and has the same type and shape. `unproved`: it was empty or all NaN in every run.
   */
  readonly status: "same" | "rounding" | "random" | "unproved" | "different";
  /** How the two differ in type or shape. */
  readonly mismatch?: string;
  readonly maxError?: number;
  readonly cosine?: number;
  /** The share of rows along the last axis whose greatest element is in the same place. */
  readonly top1?: number;
}

export interface Run extends Omit<Verdict, "outputs"> {
  /** Each input's type and shape, and the value of a lone number. */
  readonly inputs: ReadonlyMap<string, string>;
}

/** The node at which an engine first differs, or at which a rule made its wrong patch. */
export interface Culprit {
  readonly node: string;
  readonly op: string;
  readonly rule?: string;
  /** The patch's number. */
  readonly number?: number;
}

export interface Verification {
  readonly same: boolean;
  /** How the inputs and outputs differ. If they do, nothing is run. */
  readonly interface: readonly string[];
  readonly outputs: readonly OutputComparison[];
  readonly runs: readonly Run[];
  readonly culprit?: Culprit;
}

/** Spare draws are used until this many runs have compared values of each output. */
const ENOUGH_RUNS = 2;

const describeFeed = (value: Value) =>
  value instanceof Tensor && value.size === 1 && value.dtype !== "string"
    ? `${value} = ${value.get()}`
    : describeValue(value);

/** What the runs have shown of one output. */
class Tally {
  readonly gap = new Gap();
  readonly statuses = new Set<string>();
  proofs = 0;

  constructor(
    readonly name: string,
    readonly isRandom: boolean,
  ) {}

  add({ gap, status }: Verdict["outputs"][number]): void {
    this.gap.add(gap);
    this.statuses.add(status);
    if (this.isRandom || gap.count > gap.nans) this.proofs++;
  }

  get summary(): OutputComparison {
    const { name, gap } = this;
    const agreement = this.proofs === 0 ? "unproved" : this.isRandom ? "random" : "same";
    return {
      name,
      status: (["different", "rounding"] as const).find((status) => this.statuses.has(status)) ?? agreement,
      ...gap.figures,
    };
  }
}

function requireProof(runs: readonly Run[], tallies: readonly Tally[]): void {
  const ran = runs.some(({ status }) => status !== "skipped");
  const isAllNaN = tallies.some(({ gap }) => gap.nans > 0) && tallies.every(({ proofs }) => proofs === 0);
  if (ran && !isAllNaN) return;
  const inputs = [...runs[0].inputs].map(([name, type]) => `${quote(name)}: ${type}`).join(", ");
  const cause = ran ? "the outputs were all NaN" : `with ${inputs || "no inputs"}, ${runs[0].reason}`;
  throw new InputError(`no run could be compared: ${cause}\n  give inputs that suit the model with --input`);
}

/** Also gives the first trial on which the two differ. The caller releases the subjects. */
export async function compareSubjects(
  original: Subject,
  other: Subject,
  { samples = [], seed = 0, atol, rtol }: VerifyOptions,
): Promise<{ verification: Verification; failed?: Trial }> {
  if (![atol ?? 0, rtol ?? 0].every((bound) => bound >= 0)) throw new InputError("a tolerance must be 0 or more");
  if (!Array.isArray(samples)) throw new InputError("samples must be a list of feeds, as in [{ x }]");
  const { model } = original;
  const depths = repeatableDepths(model);
  const tallies = model.outputs.map(({ name }, slot) => new Tally(name, depths[slot] !== "values"));
  const runs: Run[] = [];
  let failed: Trial | undefined;
  for (const sample of samples.length > 0 ? samples : [new Map()]) {
    const given: Feeds = sample instanceof Map ? sample : new Map(Object.entries(sample));
    for await (const { feeds, isSpare } of draws(original, given, seed)) {
      if (isSpare && tallies.every(({ proofs }) => proofs >= ENOUGH_RUNS)) break;
      progress(`verifying: run ${runs.length + 1}`);
      const trial = new Trial(original, feeds, { atol, rtol });
      const { outputs, ...verdict } = await trial.judge(other);
      runs.push({ ...verdict, inputs: new Map([...feeds].map(([name, value]) => [name, describeFeed(value)])) });
      for (const [slot, output] of outputs.entries()) tallies[slot].add(output);
      if (verdict.status !== "different") continue;
      failed ??= trial;
      break;
    }
  }
  if (!failed) requireProof(runs, tallies);
  const outputs = tallies.map(({ summary }) => summary);
  return { verification: { same: !failed, interface: [], outputs, runs }, failed };
}

/** Lends subjects of two models to `use`, and frees them afterwards. */
export async function withSubjects<T>(
  models: readonly [Model, Model],
  use: (original: Subject, other: Subject) => Promise<T>,
  engine?: EngineName,
): Promise<T> {
  const [original, other] = [new Subject(models[0]), new Subject(models[1], engine)];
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
  return differences.length > 0 ? { same: false, interface: differences, outputs: [], runs: [] } : undefined;
}

/** Whether `other` computes what `original` does. Throws if no run could be compared. */
export async function verify(original: Model, other: Model, options: VerifyOptions = {}): Promise<Verification> {
  checkOptions("verify", options, VERIFY_OPTIONS);
  return (
    refuseInterface(requireModel(original), requireModel(other)) ??
    withSubjects([original, other], async (a, b) => (await compareSubjects(a, b, options)).verification)
  );
}
