/**
 * Finds the steps that must stay float32. Float16 ends at 65,504, loses bits below 0.00006, and has whole numbers only
 * up to 2,048. Values that may not fit are followed forwards, and ops that need all their operands' bits backwards.
 */
import { Analysis } from "../../analysis/index.ts";
import { meaningOf } from "../../analysis/roundoff.ts";
import { Sensitivities } from "../../analysis/sensitivity.ts";
import { present } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import { isOp } from "../../graph/op.ts";
import type { Sensitivity } from "../../ops/definition.ts";
import { signatureOf } from "../../ops/registry.ts";
import { slotAt } from "../../ops/signature.ts";
import { fillValueOf } from "../../ops/source/constants.ts";
import { DTYPES, isInteger } from "../../tensor/dtype.ts";
import { readNode } from "../weights.ts";
import { type Arithmetic, arithmeticOf, isSingular, slotOf, termsOf } from "./arithmetic.ts";
import { type FloatValue, type Flow, hasSequence, type Read, reach, readersOf, type Step, writersOf } from "./flow.ts";
import { greatestOf, type Measurements } from "./measure.ts";
import { isLarge, movesValues, type Roles } from "./roles.ts";
import { GREATEST_FLOAT16, LEAST_NORMAL_FLOAT16 } from "./weights.ts";

/** Why a step stays float32. */
export type Hazard =
  | "masks and large constants"
  | "tiny constants"
  | "sizes and positions"
  | "squares, sums and exponentials"
  | "divisors, roots and logarithms"
  | "operands of discontinuous ops"
  | "totals that a loop carries"
  | "measured ranges";

/** Other inputs may give values this many times as great as the samples did. */
const HEADROOM = { real: 4, madeUp: 16 };

/** A tensor that stays below this has most of its elements among the subnormals. */
const TINY = 4 * LEAST_NORMAL_FLOAT16;

/** The inputs of the attention ops that are added to the scores. */
const MASK_INPUTS = ["attn_mask", "attention_bias"];

/** A value that may not fit, so that its writer and all its readers stay float32. */
interface Misfit {
  readonly hazard: Hazard;
  /**
   * Which results may not fit either: only those that `moves` pass on; those of any `arithmetic` up to an op that bounds
   * them; or those that are still `positions`, as no activation has scaled them.
   */
  readonly spreadsBy: "moves" | "positions" | "arithmetic";
  /** Whether real samples can show that the value fits after all. */
  readonly isMeasurable?: boolean;
}

const REACH: readonly Misfit["spreadsBy"][] = ["moves", "positions", "arithmetic"];

const MASK: Misfit = { hazard: "masks and large constants", spreadsBy: "arithmetic" };
const POSITIONS: Misfit = { hazard: "sizes and positions", spreadsBy: "positions" };
const GROWN: Misfit = { hazard: "squares, sums and exponentials", spreadsBy: "arithmetic", isMeasurable: true };

function misfitOfConstant(greatest: number): Misfit | undefined {
  if (greatest > GREATEST_FLOAT16 / HEADROOM.real) return MASK;
  return greatest > 0 && greatest < TINY ? { hazard: "tiny constants", spreadsBy: "moves" } : undefined;
}

const hasSubnormals = ({ weight }: Step) =>
  weight
    ?.tensor()
    .numbers()
    .some((x: number) => x !== 0 && Math.abs(x) < LEAST_NORMAL_FLOAT16) ?? false;

class HazardSearch {
  readonly hazards = new Map<Step, Hazard>();
  private readonly misfits = new Map<FloatValue, Misfit>();
  private readonly arithmetic: readonly Arithmetic[];
  private readonly analysis = new Analysis();
  private readonly sensitivities = new Map<Model, Sensitivities>();

  constructor(
    private readonly steps: readonly Step[],
    private readonly roles: Roles,
    private readonly measured: Measurements,
  ) {
    this.arithmetic = steps.map(arithmeticOf);
    this.followMisfits();
    this.followExactOperands();
    this.findCarriedTotals();
  }

  private keep(steps: Iterable<Step>, hazard: Hazard): void {
    for (const step of steps) if (!this.hazards.has(step)) this.hazards.set(step, hazard);
  }

  private followMisfits(): void {
    for (const value of this.maskInputs()) this.misfits.set(value, MASK);
    // A step that is added again after its visit gets another, which only the steps in a loop need.
    const pending = new Set(this.steps);
    const reachOf = (misfit: Misfit | undefined) =>
      misfit ? 2 * REACH.indexOf(misfit.spreadsBy) + (misfit.isMeasurable ? 0 : 1) : -1;
    for (const step of pending) {
      pending.delete(step);
      const inherited = this.inheritedBy(step);
      for (const value of step.writes) {
        const known = this.misfits.get(value);
        const candidates = [...inherited, ...this.madeBy(step, value), this.measuredIn(value)];
        const widest = candidates
          .filter((misfit) => !(misfit?.isMeasurable && this.isMeasuredSmall(value)))
          .reduce((best, other) => (reachOf(other) > reachOf(best) ? other : best), known);
        if (!widest || widest === known) continue;
        this.misfits.set(value, widest);
        for (const { reader } of value.reads) pending.add(reader);
      }
    }
    for (const [{ writer, reads }, { hazard }] of this.misfits) {
      const readers = reads.filter(({ takes }) => takes === "the step's type").map(({ reader }) => reader);
      this.keep([writer, ...readers], hazard);
    }
  }

  /** The inputs of the model that are added to attention scores. A sample without padding has only zeros there. */
  private maskInputs(): FloatValue[] {
    const takesMask = (read: Read) => {
      const op = read.reader.site?.node.op;
      const slot = op && slotAt(signatureOf(op)?.inputs ?? [], slotOf(read) ?? -1);
      return op !== undefined && (isOp(op, "Softmax") || MASK_INPUTS.includes(slot?.name ?? ""));
    };
    const scores = this.steps.flatMap(({ reads }) => reads.filter(takesMask).map(({ value }) => value.writer));
    const passesOn = (step: Step) => movesValues(step) || this.arithmetic[step.index] === "addition";
    const terms = reach(scores, (step) => (passesOn(step) ? writersOf(step) : []));
    return [...terms].flatMap(({ kind, writes }) => (kind === "port" ? writes : []));
  }

  private measuredIn(value: FloatValue): Misfit | undefined {
    const greatest = this.measured.ranges.get(value) ?? 0;
    if (value.writer.weight) return misfitOfConstant(greatest);
    const limit = GREATEST_FLOAT16 / (this.measured.isMadeUp ? HEADROOM.madeUp : HEADROOM.real);
    const fits = greatest <= limit && (greatest === 0 || greatest >= TINY);
    return fits ? undefined : { hazard: "measured ranges", spreadsBy: "moves" };
  }

  /** Whether real samples show that a value fits, even if it grows as the square of the model's input. */
  private isMeasuredSmall(value: FloatValue): boolean {
    const greatest = this.measured.isMadeUp ? undefined : this.measured.ranges.get(value);
    return greatest !== undefined && greatest <= GREATEST_FLOAT16 / HEADROOM.real ** 2;
  }

  /** How a result may fail to fit, though the step's operands do. */
  private madeBy(step: Step, value: FloatValue): (Misfit | undefined)[] {
    if (step.kind !== "node" || !step.site) return [];
    const { graph, node } = step.site;
    if (isOp(node.op, "Range")) return [POSITIONS];
    if (isOp(node.op, "Cast")) {
      const { dtype = "int64", values } = graph.fact(node.input());
      const isZerosAndOnes = !values && (this.measured.ranges.get(value) ?? Number.POSITIVE_INFINITY) <= 1;
      return isInteger(dtype) && DTYPES[dtype].bits > 8 && !isZerosAndOnes ? [POSITIONS] : [];
    }
    const op = isOp(node.op, "ConstantOfShape") ? readNode(step.site) : undefined;
    if (op) return [misfitOfConstant(greatestOf(fillValueOf(op)))];
    const attributes = [...node.op.attributes.values()];
    if (attributes.some(({ kind, value }) => kind === "float" && Math.abs(value) > GREATEST_FLOAT16)) {
      // The bound of a Clip is not among its results, but the value of a Pad is.
      return [meaningOf(node)?.picks ? { ...MASK, spreadsBy: "moves" } : MASK];
    }
    switch (this.arithmetic[step.index]) {
      case "exponential":
        return [GROWN, { hazard: GROWN.hazard, spreadsBy: "moves" }];
      case "reciprocal":
        return [{ hazard: "divisors, roots and logarithms", spreadsBy: "moves" }];
      case "sum":
        return [{ ...GROWN, isMeasurable: termsOf(step) < Number.POSITIVE_INFINITY }];
      case "square":
        return step.reads.some(({ value }) => this.arithmetic[value.writer.index] === "periodic") ? [] : [GROWN];
      default:
        return [];
    }
  }

  private inheritedBy(step: Step): Misfit[] {
    const operands = step.reads.filter(({ takes }) => takes === "the step's type");
    // The boxes of a RoiAlign, say, decide where it reads, and not how great its results are.
    const stated = step.site && meaningOf(step.site.node)?.sensitivity;
    const isData = (read: Read) => !Array.isArray(stated) || stated[slotOf(read) ?? 0] !== undefined;
    const misfits = operands.filter(isData).flatMap(({ value }) => this.misfits.get(value) ?? []);
    if (misfits.length === 0 || movesValues(step)) return misfits;
    if (this.endsMisfits(step)) return [];
    const isPosition = ({ value }: Read) => this.misfits.has(value) || this.roles.isConstant(value.writer);
    const keepsPositions = this.arithmetic[step.index] === "addition" || operands.every(isPosition);
    return misfits.filter(
      ({ spreadsBy }) => spreadsBy === "arithmetic" || (spreadsBy === "positions" && keepsPositions),
    );
  }

  /** Whether the results are of an ordinary size, though an operand is not. */
  private endsMisfits(step: Step): boolean {
    const arithmetic = this.arithmetic[step.index];
    const misfitAt = (slot: number) => {
      const read = step.reads.find((read) => slotOf(read) === slot);
      return read && this.misfits.get(read.value);
    };
    if (["root", "logarithm", "reciprocal", "bounded", "periodic"].includes(arithmetic)) return true;
    // A quotient of two such values normalises the first.
    if (arithmetic === "quotient") return misfitAt(1)?.spreadsBy === "arithmetic";
    const { op } = present(step.site).node;
    if (isOp(op, "Clip")) return !misfitAt(0);
    return isOp(op, "Attention") || this.roles.isLearned(step);
  }

  private sensitivityTo(read: Read): Sensitivity {
    const { site, kind } = read.reader;
    if (kind !== "node" || !site) return "smooth";
    const slot = slotOf(read);
    if (slot === undefined) return "discontinuous";
    const arithmetic = this.arithmetic[read.reader.index];
    if (isSingular(read, arithmetic)) return "singular";
    // An error of a thousandth in a large angle is a large part of a turn.
    if (arithmetic === "periodic") return "discontinuous";
    // A formula has its scalar constants written into it, so it says nothing of them.
    if (read.value.fact.constant?.size === 1 && meaningOf(site.node)?.formula) return "smooth";
    if (hasSequence(read.reader) && read.takes === "the step's type") return "smooth";
    // An op that states nothing counts as discontinuous, but a mixture of experts, say, is not so in its weights.
    const isUnstated = meaningOf(site.node)?.sensitivity === undefined;
    if (isUnstated && isLarge(read.value.writer) && this.roles.isLearned(read.reader)) return "smooth";
    const known = this.sensitivities.get(site.graph) ?? new Sensitivities(site.graph, this.analysis);
    this.sensitivities.set(site.graph, known);
    return known.at(site.node, slot);
  }

  /** Whether rounding this step's operands moves its results by only a few of their own last bits, even near 0. */
  private givesMagnitudes(step: Step): boolean {
    const kind = step.site && meaningOf(step.site.node)?.arithmetic;
    return kind === "norm" || kind === "approximate" || ["square", "exponential"].includes(this.arithmetic[step.index]);
  }

  /** Keeps each sensitive op, and what computes its operand since the last learned layer. */
  private followExactOperands(): void {
    const singular: Step[] = [];
    const discontinuous: Step[] = [];
    for (const read of this.steps.flatMap(({ reads }) => reads)) {
      const { reader, value, takes } = read;
      const sensitivity = this.sensitivityTo(read);
      if (sensitivity !== "singular" && sensitivity !== "discontinuous") continue;
      const isSingular = sensitivity === "singular";
      if (isSingular && value.writer.weight && !hasSubnormals(value.writer)) continue;
      (isSingular ? singular : discontinuous).push(value.writer);
      const hazard = isSingular ? "divisors, roots and logarithms" : "operands of discontinuous ops";
      if (takes === "the step's type") this.keep([reader], hazard);
    }
    const isCheap = (step: Step) => !this.roles.isLearned(step);
    const behind = (step: Step) => {
      const reads = step.reads.filter((read) => this.sensitivityTo(read) !== "none");
      return reads.map(({ value }) => value.writer).filter(isCheap);
    };
    const untilMagnitudes = (step: Step) => (this.givesMagnitudes(step) ? [] : behind(step));
    this.keep(reach(singular.filter(isCheap), untilMagnitudes), "divisors, roots and logarithms");
    this.keep(reach(discontinuous.filter(isCheap), behind), "operands of discontinuous ops");
  }

  /** A state that arithmetic updates, with no product in between, gathers an error on each turn: 2,048 + 1 is 2,048. */
  private findCarriedTotals(): void {
    const states = this.steps.filter(({ kind }) => kind === "state");
    const pastProducts = (next: (step: Step) => Step[]) => (step: Step) =>
      next(step).filter((other) => !this.roles.isProduct(other));
    const after = reach(states, pastProducts(readersOf));
    const cycles = new Set([...reach(states, pastProducts(writersOf))].filter((step) => after.has(step)));
    const updates = [...cycles].filter((step) => !movesValues(step));
    for (const next of [readersOf, writersOf]) {
      const within = reach(updates, (step) => next(step).filter((other) => cycles.has(other)));
      this.keep(within, "totals that a loop carries");
    }
  }
}

export const findHazards = ({ steps }: Flow, roles: Roles, measured: Measurements): ReadonlyMap<Step, Hazard> =>
  new HazardSearch(steps, roles, measured).hazards;
