/** What is stored of a compiled model: enough to run it again without the compiler. */
import type { Executable } from "../../backends/cpu/executable.ts";
import type { Outline, Plan } from "../../plan/plan.ts";
import { accepts, type InputValues } from "../../plan/sizes.ts";
import type { Ports } from "../session.ts";
import { type Sample, standIns } from "./samples.ts";

/** The build defines this as a digest of tgc's sources. */
declare const SOURCE_DIGEST: string | undefined;

/** An entry serves only the tgc that made it. */
export const TGC_BUILD = typeof SOURCE_DIGEST === "string" ? SOURCE_DIGEST : "unbundled";

/** Variants kept for one model. */
export const MAX_VARIANTS = 16;

export interface StoredVariant extends Pick<Outline, "inputs" | "conditions" | "isSpeculative"> {
  /** Absent where its weights were too large to store. Its kernels are in the cache all the same. */
  readonly executable?: Executable;
  /** Inputs that have needed it. Absent for a variant that was only foreseen. */
  readonly sample?: Sample;
}

export interface Entry {
  readonly ports: Ports;
  /** The one that is most likely to be needed comes first. */
  readonly variants: readonly StoredVariant[];
  /** By the plans that `branch` and `loop` calls hold. */
  readonly bodies: ReadonlyMap<Plan, Executable>;
}

export function storedVariant(executable: Executable, sample?: Sample): StoredVariant {
  const { inputs, conditions, isSpeculative } = executable;
  return { inputs, conditions, isSpeculative, executable, sample };
}

/** A speculative variant is the quicker one, so it is preferred where it may be used. */
export function variantFor(
  variants: readonly StoredVariant[],
  inputs: InputValues,
  mayAssume: boolean,
): StoredVariant | undefined {
  const among = (isSpeculative: boolean) =>
    variants.find((variant) => Boolean(variant.isSpeculative) === isSpeculative && accepts(variant, inputs));
  return (mayAssume ? among(true) : undefined) ?? among(false);
}

export const covers = (variants: readonly StoredVariant[], sample: Sample): boolean =>
  variantFor(variants, standIns(sample), sample.mayAssume) !== undefined;

/** Thrown where no stored variant serves a run. */
export const NOT_STORED = new Error("no stored executable accepts these inputs");
