/** Builds an entry ahead of time. It loads no code and no weight, so it can be for another CPU. */
import { CpuBackend } from "../../backends/cpu/backend.ts";
import type { Executable } from "../../backends/cpu/executable.ts";
import { TgcError } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import type { Variants } from "../../lower/variants.ts";
import { callsOf, type Outline, type Plan } from "../../plan/plan.ts";
import { planned } from "../compile.ts";
import type { Ports } from "../session.ts";
import { type Entry, MAX_VARIANTS, storedVariant } from "./entry.ts";
import { emptyCacheSample, type Sample, standIns } from "./samples.ts";
import type { StoredTarget } from "./targets.ts";

/** The plans that `branch` and `loop` calls hold, at any depth. */
export const bodyPlansOf = (outline: Outline): Plan[] =>
  callsOf(outline)
    .flatMap((call) => ("bodies" in call ? call.bodies : []))
    .flatMap((body) => (body ? [body.plan, ...bodyPlansOf(body.plan)] : []));

function plansFor(
  ports: Ports,
  variants: Variants,
  samples: readonly Sample[],
  foresees: boolean,
): Map<Plan, Sample | undefined> {
  const plans = new Map<Plan, Sample | undefined>();
  const add = (plan: Plan, sample?: Sample) => {
    if (!plans.has(plan) && plans.size < MAX_VARIANTS) plans.set(plan, sample);
  };
  const addFor = (sample: Sample) => add(variants.planFor(standIns(sample), sample.mayAssume), sample);
  for (const sample of samples) addFor(sample);
  if (!foresees) return plans;
  for (const plan of variants.foreseenPlans(true, MAX_VARIANTS / 2)) add(plan);
  const speculative = [...plans].flatMap(([{ isSpeculative }, sample]) => (isSpeculative ? [sample] : []));
  for (const sample of speculative) {
    if (sample) addFor({ ...sample, mayAssume: false });
    else for (const plan of variants.foreseenPlans(false, MAX_VARIANTS / 2)) add(plan);
  }
  const firstStep = emptyCacheSample(ports);
  try {
    if (firstStep) addFor(firstStep);
  } catch (error) {
    // The model cannot run on such feeds, so no variant is needed for them.
    if (!(error instanceof TgcError)) throw error;
  }
  return plans;
}

/**
 * An entry for each target, with the variants of the samples and, if it `foresees`, those that the model's declarations
 * call for. The targets may differ only in their threads, as they share their plans.
 */
export function buildEntries(
  model: Model,
  targets: readonly StoredTarget[],
  samples: readonly Sample[],
  foresees: boolean,
): Entry[] {
  const backends: CpuBackend[] = [];
  try {
    for (const target of targets) backends.push(new CpuBackend(target.createDevice()));
    const { ports, variants } = planned(model, backends[0].capabilities);
    const plans = [...plansFor(ports, variants, samples, foresees)];
    return backends.map((backend) => ({
      ports,
      variants: plans.map(([plan, sample]) => storedVariant(backend.build(plan), sample)),
      bodies: new Map<Plan, Executable>(
        plans.flatMap(([plan]) => bodyPlansOf(plan)).map((body) => [body, backend.build(body)]),
      ),
    }));
  } finally {
    for (const backend of backends) backend.release();
  }
}
