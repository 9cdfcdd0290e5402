/**
 * Sizes as functions of the length of the whole signal. For long signals such a size is linear but for a part that
 * repeats, so one period tells all that there is to know of it.
 */
import { holdsAt } from "../../analysis/allowed-sizes.ts";
import * as D from "../../dims/index.ts";
import { gcd, lcm } from "../../dims/integers.ts";
import { UnsupportedError } from "../../errors.ts";
import { type Condition, conditionKey, type Requirement } from "../../graph/fact.ts";
import { range } from "../../tensor/shape.ts";

/** Longer than any axis, so no clamp to a size in the model can still bind. */
const LONG = 2 ** 32;

export const MAX_PERIOD = 2 ** 20;

/** From here on, float32 no longer holds every size. */
const EXACT_SIZES = 2 ** 24 - 1;

/** The chunk would have to be `factor` times as long for some tensor to get a whole number of frames from it. */
export class ChunkMisfit extends Error {
  /** The node that has the tensor. */
  node = "";

  constructor(readonly factor: number) {
    super(`the chunk must be ${factor} times as long`);
  }
}

/** Says why the present node cannot be streamed. The walk over the graph adds the node's name. */
export function refuse(reason: string): never {
  throw new UnsupportedError(reason);
}

/** The frames that a chunk holds of a tensor, given as a fraction. */
export function wholeFrames(top: number, bottom: number): number {
  if (top % bottom !== 0) throw new ChunkMisfit(bottom / gcd(top, bottom));
  return top / bottom;
}

/** NaN where the model does not run at that length. */
export const sizeAt = (dim: D.Dim, length: number): number => D.evaluate(dim, { get: () => length });

export const allowsLength = (condition: Condition, length: number): boolean =>
  holdsAt(condition, { get: () => length });

/** How much a size grows over one of its periods. */
function growthOver(dim: D.Dim, period: number): number {
  for (let length = LONG; length < LONG + period; length++) {
    const growth = sizeAt(dim, length + period) - sizeAt(dim, length);
    if (!Number.isNaN(growth)) return growth;
  }
  return refuse(`the size ${D.format(dim)} has no value for a long signal`);
}

function periodOfAtom(atom: D.Atom): number {
  if (atom.kind === "symbol") return 1;
  const period = atom.args.map(periodOf).reduce(lcm);
  const [dividend, divisor] = atom.args;
  const divides = (atom.kind === "floorDiv" || atom.kind === "mod") && typeof divisor === "number";
  return divides ? (period * Math.abs(divisor)) / gcd(growthOver(dividend, period), divisor) : period;
}

/** A number of frames after which a size's rounding repeats. */
function periodOf(dim: D.Dim): number {
  if (typeof dim === "number") return 1;
  const atoms = D.structureOf(dim).flatMap((term) => term.atoms);
  const period = atoms.map(periodOfAtom).reduce(lcm, 1);
  return period <= MAX_PERIOD ? period : refuse(`the strides up to it multiply to more than ${MAX_PERIOD}`);
}

/** Passes over NaN. */
const greatestOf = (values: readonly number[]) =>
  values.reduce((most, value) => (Number.isNaN(value) ? most : Math.max(most, value)), Number.NEGATIVE_INFINITY);

export class Timeline {
  /** What the length of the signal must meet for the streamed model to give what the original does. */
  readonly conditions = new Map<string, Condition>();
  /** The length must be a multiple of this for even the first frames to be the original's. */
  multiple = 1;
  /** The length of the whole signal. */
  readonly length: D.Dim;
  /** A long signal of whole chunks. */
  private readonly long: number;

  constructor(
    readonly symbol: string,
    readonly chunk: number,
  ) {
    this.length = D.symbol(symbol);
    this.long = chunk * Math.ceil(LONG / chunk);
  }

  /** Whether a size is a function of the signal's length, and of nothing else. */
  decides(dim: D.Dim): boolean {
    const symbols = D.symbolsOf(dim);
    return symbols.length === 1 && this.isSymbol(symbols[0]);
  }

  mentions(dim: D.Dim): boolean {
    return D.symbolsOf(dim).some((symbol) => this.isSymbol(symbol));
  }

  grows(dim: D.Dim): boolean {
    return this.decides(dim) ? growthOver(dim, periodOf(dim)) > 0 : this.mentions(dim);
  }

  /** How much a size grows with each chunk. */
  framesOf(dim: D.Dim): number {
    const period = periodOf(dim);
    return wholeFrames(growthOver(dim, period) * this.chunk, period);
  }

  /** The value that a size has for every signal of whole chunks. Other lengths must give it the same. */
  fixed(dim: D.Dim): number {
    if (typeof dim === "number") return dim;
    const period = this.decides(dim) ? periodOf(dim) : undefined;
    if (period === undefined || growthOver(dim, period) !== 0) {
      refuse(`it uses the size ${D.format(dim)}, which is not known until the signal has ended`);
    }
    const values = range(period).map((rest) => sizeAt(dim, this.long + rest));
    const step = gcd(period, this.chunk);
    if (values.some((value, rest) => rest % step === 0 && value !== values[0])) {
      if (period > step) throw new ChunkMisfit(period / step);
      refuse(`it does not run on a signal of whole chunks`);
    }
    if (values.some((value) => value !== values[0] && !Number.isNaN(value))) this.multiple = lcm(this.multiple, step);
    this.require({ relation: "equal", left: dim, right: values[0] });
    return values[0];
  }

  /** The most that a size comes to, which must not grow with the signal. */
  greatest(dim: D.Dim): number {
    if (typeof dim === "number") return dim;
    if (!this.decides(dim) || this.grows(dim)) refuse(`it reaches ${D.format(dim)} frames past the end of its input`);
    return this.greatestOver(dim, periodOf(dim), (length) => sizeAt(dim, length), dim);
  }

  /**
   * The least delay at which a tensor of this length has given no frame beyond its end, whenever the signal ends. It is
   * above 0 where the model drops frames at the end.
   */
  overrun(length: D.Dim, frames: number): number {
    const { chunk } = this;
    const period = periodOf(length);
    // Of all the lengths with one place in the period, the worst is the one that is nearest above a whole chunk.
    const step = gcd(period, chunk);
    const excessAt = (total: number) => {
      const given = Math.floor(total / chunk) * frames + (((total % chunk) - (total % step)) * frames) / chunk;
      return given - sizeAt(length, total);
    };
    const excess = D.sub(D.mul(D.floorDiv(this.length, chunk), frames), length);
    return this.greatestOver(length, period, excessAt, excess);
  }

  /** Takes over what a node of the original needs of the signal's length. */
  adopt(requirement: Requirement): void {
    const { relation, left, right, isAssumed, complaint } = requirement;
    const sides = [left, right];
    if (!sides.every((side) => typeof side === "number" || this.decides(side))) return;
    // A stream counts in integers, so it outlasts the floats in which the original may compute its sizes.
    if (isAssumed && relation === "atMost" && typeof right === "number" && right >= EXACT_SIZES) return;
    const period = lcm(periodOf(left), periodOf(right));
    if (!range(period).some((rest) => allowsLength(requirement, this.long + rest))) {
      refuse(`it does not take a signal of any length: ${complaint(D.format(left), D.format(right))}`);
    }
    this.require({ relation, left, right });
  }

  require(condition: Condition): void {
    const { relation, left, right } = condition;
    const isSure = relation === "atMost" ? D.knownAtMost(left, right) : D.equals(left, right);
    if (!isSure) this.conditions.set(conditionKey(condition), condition);
  }

  private isSymbol({ kind, name }: D.DimSymbol): boolean {
    return kind === "input" && name === this.symbol;
  }

  /**
   * The greatest of `valueAt` over the shortest signals and over long ones. Clamps in `dim` could put a greater value in
   * between, so then it also becomes a condition that `bounded` keeps to the result.
   */
  private greatestOver(dim: D.Dim, period: number, valueAt: (length: number) => number, bounded: D.Dim): number {
    const start = this.long - (this.long % period);
    const rests = range(period).filter((rest) => !Number.isNaN(sizeAt(dim, start + rest)));
    const far = greatestOf(rests.map((rest) => valueAt(start + rest)));
    if (!hasClamp(dim)) return far;
    const most = Math.max(far, greatestOf(rests.map(valueAt)));
    this.require({ relation: "atMost", left: bounded, right: most });
    return most;
  }
}

const hasClamp = (dim: D.Dim): boolean =>
  typeof dim !== "number" &&
  D.structureOf(dim).some(({ atoms }) =>
    atoms.some(
      (atom) => atom.kind !== "symbol" && (atom.kind === "min" || atom.kind === "max" || atom.args.some(hasClamp)),
    ),
  );
