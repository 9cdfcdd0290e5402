/** Holds models against an original, on one set of inputs. */
import { TgcError } from "../errors.ts";
import type { Value } from "../tensor/value.ts";
import { compareValues, type Depth, type Gap, type Tolerance } from "./compare.ts";
import type { Feeds } from "./inputs.ts";
import { NoisyInterpreter } from "./noise.ts";
import { repeatableDepths } from "./randomness.ts";
import { attempt, type EngineName, type Subject } from "./subject.ts";

export interface Verdict {
  readonly status: "same" | "different" | "skipped";
  readonly engine: EngineName;
  /** Why the run was skipped, or the error of a model that failed where the original ran. */
  readonly reason?: string;
  /** For each output, if both ran. `rounding` is beyond the tolerance, but within what rounding does to the original. */
  readonly outputs: readonly { readonly gap: Gap; readonly status: "same" | "rounding" | "different" }[];
}

const NOISY_RUNS = 6;

/** How many times the effect of noise an error may be. */
const MARGIN = 2;

const isUnbounded = ({ mismatch, maxError }: Gap) => mismatch !== undefined || !Number.isFinite(maxError);

const isWithin = (gap: Gap, noise: Gap) =>
  !isUnbounded(gap) &&
  !isUnbounded(noise) &&
  gap.maxError <= MARGIN * noise.maxError &&
  gap.totalError <= MARGIN * noise.totalError;

export class Trial {
  private readonly depths: readonly Depth[];
  private readonly expected = new Map<EngineName, Value[] | TgcError>();
  private readonly noise: (Gap[] | undefined)[] = [];

  constructor(
    private readonly original: Subject,
    readonly feeds: Feeds,
    private readonly tolerance: Tolerance,
  ) {
    this.depths = repeatableDepths(original.model);
  }

  /** A difference on the fast engine may be its own fault, so the reference settles it. */
  async judge(other: Subject): Promise<Verdict> {
    if (!other.engine && this.original.engineFor(this.feeds) === "wasm") {
      const verdict = await this.judgeOn("wasm", other);
      if (verdict.status !== "different") return verdict;
    }
    return this.judgeOn("reference", other);
  }

  private async judgeOn(asked: EngineName, other: Subject): Promise<Verdict> {
    const engine = other.engine ?? asked;
    const expected = this.expected.get(asked) ?? (await this.original.run(asked, this.feeds));
    this.expected.set(asked, expected);
    if (expected instanceof TgcError) return { status: "skipped", engine, reason: expected.message, outputs: [] };
    const actual = await other.run(asked, this.feeds);
    if (actual instanceof TgcError) return { status: "different", engine, reason: actual.message, outputs: [] };

    const gaps = this.gapsTo(expected, actual);
    let open = [...gaps.keys()].filter((slot) => !gaps[slot].agrees);
    const { atol, rtol } = this.tolerance;
    const allowsNoise = asked === "reference" && atol === undefined && rtol === undefined;
    const unstable = new Set<number>();
    for (let run = 0; allowsNoise && open.length > 0 && run < NOISY_RUNS; run++) {
      const noise = await this.noiseOf(run, expected);
      if (!noise) continue;
      open = open.filter((slot) => !isWithin(gaps[slot], noise[slot]));
      for (const slot of open) if (isUnbounded(noise[slot])) unstable.add(slot);
    }
    if (open.length > 0 && open.every((slot) => unstable.has(slot))) {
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

  private gapsTo(expected: readonly Value[], actual: readonly Value[]): Gap[] {
    return expected.map((value, slot) => compareValues(value, actual[slot], this.tolerance, this.depths[slot]));
  }

  private async noiseOf(run: number, expected: readonly Value[]): Promise<Gap[] | undefined> {
    if (run < this.noise.length) return this.noise[run];
    const { model } = this.original;
    const inputs = model.inputs.map(({ name }) => this.feeds.get(name));
    const results = await attempt(() => new NoisyInterpreter(model, run).run(model, inputs));
    this.noise[run] = results instanceof TgcError ? undefined : this.gapsTo(expected, results);
    return this.noise[run];
  }
}
