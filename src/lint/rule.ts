import type { Breach } from "./breach.ts";
import type { Policy } from "./policy.ts";
import type { Subject } from "./subject.ts";

export const SEVERITIES = ["error", "warning", "note"] as const;
export type Severity = (typeof SEVERITIES)[number];

export interface Setting {
  readonly policy: Policy;
  /** The model that callers use today. */
  readonly against?: Subject;
}

export interface LintRule {
  readonly id: string;
  readonly severity: Severity;
  readonly description: string;
  readonly fix: string;
  /** What has to be sound before the rule can be checked: the model's `files`, its graph's `structure`, or `all` of it. */
  readonly needs?: "files" | "structure" | "all";
  /** The id of a rule whose severity in the config this one takes, unless the config names this one too. */
  readonly follows?: string;
  /** Whether a policy or an old model asks for this check. If so, a model on which it cannot be made does not pass. */
  isAskedFor?(setting: Setting): boolean;
  /**
   * How `--fix` repairs a breach. `tidy` saves the model in order, with its inferred shapes, and without what is unused
   * or repeated. `optimize` also runs every exact rule of the optimiser.
   */
  readonly repair?: "tidy" | "optimize";
  check(subject: Subject, setting: Setting): Iterable<Breach>;
}

export interface Finding {
  readonly file: string;
  readonly rule: string;
  readonly severity: Severity;
  readonly message: string;
  readonly fix: string;
  readonly node: string | null;
  readonly tensor: string | null;
}
