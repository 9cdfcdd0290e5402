/** What a kernel requires of the elements that it reads, and the error for a run that breaks that. */
import type { Dim } from "../dims/index.ts";
import { InputError } from "../errors.ts";
import { indexOutOfRange } from "../tensor/indices.ts";
import type { View } from "./buffers.ts";
import { complaintOf } from "./guards.ts";
import type { Origin } from "./plan.ts";
import type { Allowed } from "./selection-calls.ts";

/** A check on integer data. The kernel fails unless each index lies in [-size, size), or each length in [0, size]. */
export interface RangeCheck {
  readonly kind: "index" | "length";
  readonly values: View;
  readonly size: Dim;
}

/** The kernel fails at a value that is not allowed, as a `check` call describes. */
export interface ValueCheck {
  readonly kind: Allowed;
  readonly values: View;
  readonly size: Dim;
  readonly complaint: string;
}

export type DataCheck = RangeCheck | ValueCheck;

function complaintAbout(check: DataCheck, value: number | bigint, size: number): string {
  if ("complaint" in check) return complaintOf(check, `${value}`, `${size}`);
  return check.kind === "index"
    ? indexOutOfRange(value, size)
    : `a sequence's length is ${value}, but must be from 0 to ${size}`;
}

/** The error for a value that a check does not allow. `size` is that of the check in this run. */
export const refusalOf = (node: Origin, check: DataCheck, value: number | bigint, size: number): InputError =>
  new InputError(`${node.described}: ${complaintAbout(check, value, size)}`, { kind: "index" });
