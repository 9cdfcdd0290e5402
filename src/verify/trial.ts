/** Holds models against an original, on one set of inputs. */
import { TgcError } from "../errors.ts";
import type { Value } from "../tensor/value.ts";
import { type ComparisonDepth, compareValues, type Gap, type Tolerance } from "./compare.ts";
import type { RunSettings } from "./evaluator.ts";
import type { FeedMap } from "./inputs.ts";
import { Allowance, Noise } from "./noise.ts";
import type { ComparedModel, EngineName, Outcome } from "./subject.ts";

export interface Verdict {
  readonly status: "same" | "different" | "skipped";
  readonly engine: EngineName;
  /** Why the run was skipped, or the error of a model that failed where the original ran. */
  readonly reason?: string;
  /** The inputs were too large to make, so only the sizes were computed, and `reason` tells how they differ. */
  readonly sizesOnly?: boolean;
  /** For each output, if both ran. `rounding` is beyond the tolerance, but within what rounding does to the original. */
  readonly outputs: readonly { readonly gap: Gap; readonly status: "same" | "rounding" | "different" }[];
}

/** One test of other models against an original, which can be repeated to find the patch at fault. */
export interface RepeatableCheck {
  judge(other: ComparedModel): Promise<Verdict>;
}

/** Those who watch the runs of the original and of the other model. */
export type Watchers = readonly [original?: RunSettings["watch"], other?: RunSettings["watch"]];

/** A gap that the first runs nearly explain gets more, as the noise on any one element may be small by chance. */
const NOISY_RUNS = 6;
const MOST_NOISY_RUNS = 16;
const NEAR_MISS = 8;

/** The most work, about two seconds' worth, that the reference spends to confirm a difference seen on kernels. */
const CONFIRMING_WORK = 1e9;

export class Trial implements RepeatableCheck {
  /** The original's outcomes, with kernels and without. */
  private readonly expected = new Map<boolean, Outcome>();
  private readonly allowances: readonly Allowance[];
  private noisyRuns = 0;
  private depths: readonly ComparisonDepth[] = [];

  constructor(
    private readonly original: ComparedModel,
    readonly feeds: FeedMap,
    private readonly tolerance: Tolerance,
  ) {
    this.allowances = original.model.outputs.map(() => new Allowance());
  }

  /** A difference on kernels may be their own fault, so the reference settles it where that can be afforded. */
  async judge(other: ComparedModel, watchers: Watchers = []): Promise<Verdict> {
    this.depths = this.original.pairWith(other).depths;
    // tgc's own engines share their kernels with those that would stand in for the reference.
    if (other.engine && other.engine !== "onnxruntime") return this.judgeWith(false, other, watchers);
    const verdict = await this.judgeWith(true, other, watchers);
    const isAffordable = (this.expected.get(true) as Outcome).referenceWork <= CONFIRMING_WORK;
    const isInDoubt = verdict.status === "different" && verdict.engine !== "reference";
    return isInDoubt && isAffordable ? this.judgeWith(false, other, []) : verdict;
  }

  private async outcomeOf(mayUseKernels: boolean, watch?: RunSettings["watch"]): Promise<Outcome> {
    const outcome = this.expected.get(mayUseKernels) ?? (await this.original.run(this.feeds, { mayUseKernels, watch }));
    this.expected.set(mayUseKernels, outcome);
    return outcome;
  }

  private async judgeWith(mayUseKernels: boolean, other: ComparedModel, watchers: Watchers): Promise<Verdict> {
    const first = await this.outcomeOf(mayUseKernels, watchers[0]);
    if (first.outputs instanceof TgcError) {
      return { status: "skipped", engine: other.engine ?? first.engine, reason: first.outputs.message, outputs: [] };
    }
    const second = await other.run(this.feeds, { mayUseKernels, watch: watchers[1] });
    const engine = second.engine === "reference" ? first.engine : second.engine;
    if (second.outputs instanceof TgcError) {
      return { status: "different", engine, reason: second.outputs.message, outputs: [] };
    }
    const gaps = this.gapsBetween(first.outputs, second.outputs);
    const open = await this.unexplained(gaps, other.engine !== undefined);
    if (open.length > 0 && open.every((slot) => this.allowances[slot].isUnstable(gaps[slot]))) {
      const reason = "on these inputs, rounding alone changes the shape of an output, or which values are finite";
      return { status: "skipped", engine, reason, outputs: [] };
    }
    return {
      status: open.length > 0 ? "different" : "same",
      engine,
      outputs: gaps.map((gap, slot) => ({
        gap,
        status: gap.agrees ? "same" : open.includes(slot) ? "different" : "rounding",
      })),
    };
  }

  /** The outputs whose gaps are beyond the tolerance, and beyond the original's own noise. */
  private async unexplained(gaps: readonly Gap[], isForEngine: boolean): Promise<number[]> {
    const { allowances } = this;
    const { atol, rtol } = this.tolerance;
    let open = [...gaps.keys()].filter((slot) => !gaps[slot].agrees);
    if (atol !== undefined || rtol !== undefined) return open;
    for (;;) {
      open = open.filter((slot) => !allowances[slot].explains(gaps[slot]));
      const isNear = open.every((slot) => allowances[slot].excess(gaps[slot]) < NEAR_MISS);
      if (open.length === 0 || this.noisyRuns >= (isNear ? MOST_NOISY_RUNS : NOISY_RUNS)) return open;
      await this.addNoisyRun(new Noise(this.noisyRuns++, isForEngine));
    }
  }

  private async addNoisyRun(noise: Noise): Promise<void> {
    const clean = await this.outcomeOf(true);
    const noisy = await this.original.run(this.feeds, { mayUseKernels: true, noise });
    if (clean.outputs instanceof TgcError || noisy.outputs instanceof TgcError) return;
    for (const [slot, gap] of this.gapsBetween(clean.outputs, noisy.outputs).entries()) this.allowances[slot].add(gap);
  }

  private gapsBetween(expected: readonly Value[], actual: readonly Value[]): Gap[] {
    return expected.map((value, slot) => compareValues(value, actual[slot], this.tolerance, this.depths[slot]));
  }
}
