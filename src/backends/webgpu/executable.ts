/** The WebGPU backend's form of a plan: dispatches of WGSL kernels, between the plan's host calls. */
import type { Dim } from "../../dims/index.ts";
import type { Accesses } from "../../plan/accesses.ts";
import type { PlanBuffer } from "../../plan/buffers.ts";
import type { DataCheck } from "../../plan/data-checks.ts";
import type { DeviceCall, Origin, Outline } from "../../plan/plan.ts";

import type { Sizes } from "../../plan/sizes.ts";
import type { Tensor } from "../../tensor/tensor.ts";

/** One call of a kernel. */
export interface Dispatch extends DeviceCall, Accesses<PlanBuffer> {
  readonly kind: "dispatch";
  /** For the profile. */
  readonly name: string;
  /** A WGSL module. Dispatches with equal code share one pipeline. */
  readonly code: string;
  /** The buffers that it binds, in order. */
  readonly bound: readonly PlanBuffer[];
  /** Whether it binds the status too, and so can fail the run. */
  readonly hasChecks: boolean;
  readonly args: readonly Dim[];
  /** It may be 0 at some sizes. */
  readonly workgroups: Dim;
  /** Arithmetic operations, for the profile. */
  readonly flops: Dim;
  /** The loop that it enters. */
  readonly loop?: RecordedLoop;
}

/** The body of a loop follows the dispatch that enters it, and the host records it once for each turn that may run. */
export interface RecordedLoop {
  readonly maxTurns: Dim;
  /** The number of dispatches in the body. */
  readonly length: number;
  /** The first so many of them are needed only on the first turn. */
  readonly invariants: number;
  /** One word, which is 0 once the loop has ended. The body's kernels then return at once. */
  readonly gate: PlanBuffer;
}

export interface NodeCheck {
  readonly node: Origin;
  readonly check: DataCheck;
}

/** For each buffer that the host fills, what it holds at a run's sizes. */
export type Tables = Map<PlanBuffer, (sizes: Sizes) => Tensor>;

export interface Executable extends Outline<Dispatch> {
  readonly tables: Tables;
  /** By the numbers that the kernels report. */
  readonly checks: readonly NodeCheck[];
}

export const dispatchAccesses = (dispatch: Dispatch): Accesses<PlanBuffer> => dispatch;
