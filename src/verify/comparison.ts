/** The runs on which two models are compared, and what they add up to. */
import { InputError, quote } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import { opName } from "../graph/op.ts";
import { progress } from "../progress.ts";
import { Tensor } from "../tensor/tensor.ts";
import { describeValue, type Value } from "../tensor/value.ts";
import { Gap, type Tolerance } from "./compare.ts";
import type { Draw } from "./draws.ts";
import { Evidence, type Unproved } from "./evidence.ts";
import type { SizeCheck } from "./large-sizes.ts";
import { randomOutputs } from "./randomness.ts";
import { isAlwaysEmpty } from "./reach.ts";
import type { OutputComparison, Run, Verification } from "./result.ts";
import type { ComparedModel } from "./subject.ts";
import { type RepeatableCheck, Trial, type Verdict } from "./trial.ts";

const describeFeed = (value: Value) =>
  value instanceof Tensor && value.size === 1 && value.dtype !== "string"
    ? `${value} = ${value.get()}`
    : describeValue(value);

const hasValues = (gap: Gap) => gap.count > gap.nans;

/** What the runs have shown of one output. */
class OutputTally {
  readonly gap = new Gap();
  readonly statuses = new Set<string>();
  /** The runs that compared all of it that can be compared. */
  proofs = 0;

  constructor(
    readonly name: string,
    readonly isRandom: boolean,
    readonly needsValues: boolean,
  ) {}

  add({ gap, status }: Verdict["outputs"][number], isProof: boolean): void {
    this.gap.add(gap);
    this.statuses.add(status);
    if (isProof && (!this.needsValues || hasValues(gap))) this.proofs++;
  }

  get summary(): OutputComparison {
    const { name, gap } = this;
    const worst = (["different", "rounding"] as const).find((status) => this.statuses.has(status));
    const agreement = this.proofs === 0 ? "unproved" : this.isRandom ? "random" : "same";
    return { name, status: worst ?? agreement, ...gap.figures };
  }
}

export class Comparison {
  readonly evidence: Evidence;
  /** The first check on which the two differ. */
  failed?: RepeatableCheck;
  private readonly runs: Run[] = [];
  private readonly tallies: readonly OutputTally[];

  constructor(
    readonly original: ComparedModel,
    readonly other: ComparedModel,
    readonly tolerance: Tolerance,
  ) {
    const { matching, depths } = original.pairWith(other);
    const { model } = original;
    const random = randomOutputs(original.outline);
    this.evidence = new Evidence(original, other, matching);
    this.tallies = model.outputs.map(({ name, outlet }, slot) => {
      const needsValues = depths[slot] === "values" && !isAlwaysEmpty(model.fact(outlet));
      return new OutputTally(name, random[slot], needsValues);
    });
  }

  /** The fewest runs that have compared the values of any one output. */
  get proofs(): number {
    return this.tallies.reduce((fewest, { proofs }) => Math.min(fewest, proofs), Number.POSITIVE_INFINITY);
  }

  async run({ feeds, purpose, unequalAxes }: Draw): Promise<Verdict["status"]> {
    progress(`verifying: run ${this.runs.length + 1}`);
    const trial = new Trial(this.original, feeds, this.tolerance);
    const { doubts, watchers } = this.evidence;
    const { outputs, ...verdict } = await trial.judge(this.other, doubts.length > 0 ? watchers : []);
    const compared = [...outputs.keys()].filter((slot) => hasValues(outputs[slot].gap));
    const areEqual = outputs.every(({ gap }) => gap.maxError === 0);
    this.evidence.finishRun(compared, areEqual);
    if (verdict.status === "skipped" && (purpose === "probe" || purpose === "aimed")) return verdict.status;
    const inputs = new Map([...feeds].map(([name, value]) => [name, describeFeed(value)]));
    this.runs.push({ ...verdict, inputs, unequalAxes });
    for (const [slot, output] of outputs.entries()) this.tallies[slot].add(output, purpose !== "probe");
    if (verdict.status === "different") this.failed ??= trial;
    return verdict.status;
  }

  /** Only a check that finds a difference is listed among the runs, as the others compared no values. */
  async checkSizes(check: SizeCheck): Promise<void> {
    const { outputs, ...verdict } = await check.judge(this.other);
    if (verdict.status !== "different") return;
    this.runs.push({ ...verdict, inputs: new Map([...check.inputs].map(([name, fact]) => [name, Fact.format(fact)])) });
    this.failed ??= check;
  }

  /** Throws if no run could be compared. */
  get verification(): Verification {
    const { runs, failed } = this;
    if (!failed) this.requireProof();
    const unproved = failed ? [] : [...this.evidence.unproved, ...(this.other.engine ? this.unseenOutputs() : [])];
    const status = failed ? "different" : unproved.length > 0 ? "unproved" : "same";
    const outputs = this.tallies.map(({ summary }) => summary);
    return { same: status === "same", status, interface: [], outputs, runs, unproved };
  }

  /** Two engines may differ at any node, so each output has to have been seen with values. */
  private unseenOutputs(): Unproved[] {
    const { model } = this.original;
    return this.tallies.flatMap(({ name, proofs }, slot) => {
      const node = model.node(model.outputs[slot].outlet.node);
      const sample = `one on which the output ${quote(name)} is neither empty nor all NaN`;
      return proofs > 0 ? [] : [{ node: node.label, op: opName(node.op), change: "another engine runs it", sample }];
    });
  }

  private requireProof(): void {
    const { runs, tallies } = this;
    const ran = runs.some(({ status }) => status !== "skipped");
    const isAllNaN = tallies.some(({ gap }) => gap.nans > 0) && tallies.every(({ proofs }) => proofs === 0);
    if (ran && !isAllNaN) return;
    const inputs = [...runs[0].inputs].map(([name, type]) => `${quote(name)}: ${type}`).join(", ");
    const cause = ran ? "the outputs were all NaN" : `with ${inputs || "no inputs"}, ${runs[0].reason}`;
    throw new InputError(`no run could be compared: ${cause}\n  give inputs that suit the model with --input`);
  }
}
