import { quote } from "../errors.ts";
import type { Node } from "../graph/node.ts";
import type { Policy } from "./policy.ts";
import type { Subject } from "./subject.ts";

export const SEVERITIES = ["error", "warning", "note"] as const;
export type Severity = (typeof SEVERITIES)[number];

/** One place at which a rule is broken. */
export interface Breach {
  readonly message: string;
  readonly node?: string;
  readonly tensor?: string;
  /** A rule's breaches with one origin are one finding. */
  readonly origin?: string;
}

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
  /** The rule would only repeat a fault, so it waits until the graph's `structure` is sound, or `all` of it. */
  readonly needs?: "structure" | "all";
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

export const atNode = (node: Node, complaint: string, origin?: string): Breach => ({
  message: `${node}: ${complaint}`,
  node: node.label,
  origin,
});

/** `role` is what the tensor is to the reader: an input, say, or a weight. */
export const atTensor = (role: string, tensor: string, complaint: string, origin?: string): Breach => ({
  message: `${role} ${quote(tensor)} ${complaint}`,
  tensor,
  origin,
});
