/** What a verification reports. */
import type { Unproved } from "./evidence.ts";
import type { Verdict } from "./trial.ts";

export interface OutputComparison {
  readonly name: string;
  /**
   * `rounding`: beyond the tolerance, but no further than rounding moves the original. `random`: it depends on a random
   * op, and agrees as far as it could be compared. `unproved`: it was empty or all NaN in every run.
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
  /** The name that the file gives to some axes which had different sizes in this run. */
  readonly unequalAxes?: string;
}

/** A tensor, and the node that gives it. */
export interface TensorPlace {
  readonly node: string;
  readonly op: string;
  readonly tensor: string;
}

/** The node at which a model or an engine first differs, or at which a rule made its wrong patch. */
export interface Culprit extends Pick<OutputComparison, "mismatch" | "maxError" | "cosine"> {
  readonly node: string;
  readonly op: string;
  /** The node's result that differs, which the figures are of. */
  readonly tensor?: string;
  /** What stands for that tensor in the second model. */
  readonly counterpart?: TensorPlace;
  readonly rule?: string;
  /** The patch's number. */
  readonly number?: number;
}

export interface Verification {
  /** Whether `status` is `same`. */
  readonly same: boolean;
  readonly status: "same" | "different" | "unproved";
  /** How the inputs and outputs differ. If they do, nothing is run. */
  readonly interface: readonly string[];
  readonly outputs: readonly OutputComparison[];
  readonly runs: readonly Run[];
  readonly unproved: readonly Unproved[];
  /** The number of the optimiser's patches that no run reached, and that passed a check of their own. */
  readonly checkedAlone?: number;
  readonly culprit?: Culprit;
}
