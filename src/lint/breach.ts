/** What a rule yields: the places at which a model breaks it. */
import { type FaultKind, quote } from "../errors.ts";
import type { Node } from "../graph/node.ts";

/** One place at which a rule is broken. */
export interface Breach {
  readonly message: string;
  readonly node?: string;
  readonly tensor?: string;
  /** A rule's breaches with one origin are one finding. */
  readonly origin?: string;
  /** Tells a baseline apart from other breaches of the rule at the same place. It holds no name that an export changes. */
  readonly detail?: string;
  /** The figure that is over a limit. A baseline accepts the breach only up to the amount that it recorded. */
  readonly amount?: number;
  /** By how much the amount may differ between two exports of one model. */
  readonly slack?: number;
  /** It says that something could not be checked. No baseline accepts that. */
  readonly isUnchecked?: boolean;
}

/** A fault that reading or analysis found. */
export interface KnownFault extends Breach {
  /** `file`: nothing could be read. `invalid`: its source gave it no kind. */
  readonly kind: FaultKind | "file" | "invalid";
  readonly isLapse?: boolean;
}

/** Whether the fault is that the model's file, or one of its data files, could not be read. */
export const isUnreadable = ({ kind }: KnownFault): boolean => kind === "file" || kind === "data-file";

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
