/** Shapes and costs as text, at the sizes that the user has given to the symbols. */
import * as D from "../../dims/index.ts";
import type { FactData, FigureData, ModelData, Size } from "../protocol.ts";

/** A count at the present sizes. */
export interface Amount {
  readonly value: number;
  readonly isLowerBound: boolean;
}

export class Sizes {
  readonly #shown = new Map<string, Size | null>();
  #complete?: Sizes;

  /** Shapes keep the symbols that are not in `set`, and costs take those at their usual values. */
  constructor(
    readonly symbols: ModelData["symbols"],
    readonly set: ReadonlyMap<string, number> = new Map(),
  ) {}

  /** The value of every symbol, as costs take it. */
  get values(): Record<string, number> {
    return Object.fromEntries(this.symbols.map(({ name, usual }) => [name, this.set.get(name) ?? usual]));
  }

  /** As in "batch = 1, seq = 16". */
  get description(): string {
    const equations = Object.entries(this.values).map(([name, value]) => `${name} = ${value}`);
    return equations.join(", ");
  }

  /** A size with the set symbols put in. It is null if it is unknown, or if the values leave it without meaning. */
  size(size: Size | null): Size | null {
    if (typeof size !== "string" || this.set.size === 0) return size;
    if (!this.#shown.has(size)) this.#shown.set(size, substitute(size, this.set));
    return this.#shown.get(size) ?? null;
  }

  /** The sizes with every symbol set. */
  get #forCosts(): Sizes {
    this.#complete ??= new Sizes(this.symbols, new Map(Object.entries(this.values)));
    return this.#complete;
  }

  /** The elements of a tensor, with each unknown size taken as 1. */
  elements({ shape = [] }: FactData): number {
    return shape.reduce<number>((product, size) => product * (Number(this.#forCosts.size(size)) || 1), 1);
  }

  total(figures: readonly (FigureData | undefined)[]): Amount {
    let value = 0;
    let isLowerBound = false;
    for (const figure of figures) {
      if (!figure) continue;
      const part = this.#forCosts.size(figure.value);
      if (typeof part === "number" && part >= 0) value += part;
      if (typeof part !== "number" || part < 0 || figure.isLowerBound) isLowerBound = true;
    }
    return { value, isLowerBound };
  }

  /** The sizes of a shape, or the values of a tensor of sizes, each as text. */
  texts(sizes: readonly (Size | null)[]): string[] {
    return sizes.map((size) => String(this.size(size) ?? "?"));
  }

  /** As in "float32[batch, 3]". */
  fact({ kind, dtype, shape, element }: FactData): string {
    if (kind === "map") return `map<${dtype ?? "?"}, ${this.fact(element ?? {})}>`;
    if (kind === "sequence" || kind === "optional") return `${kind}<${this.fact(element ?? {})}>`;
    if (!dtype && !shape) return "unknown";
    return `${dtype ?? "?"}[${shape ? this.texts(shape).join(", ") : "…"}]`;
  }
}

function substitute(text: string, values: ReadonlyMap<string, number>): Size | null {
  try {
    const dim = D.substitute(D.parse(text), ({ name }) => values.get(name));
    return typeof dim === "number" ? dim : D.format(dim);
  } catch {
    // The user's sizes can overflow, divide by 0 or break a broadcast.
    return null;
  }
}

const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** As in "1.25 MFLOP". */
export function formatAmount({ value, isLowerBound }: Amount, unit: string): string {
  if (isLowerBound && value === 0) return "unknown";
  const prefixes = ["", "k", "M", "G", "T", "P"];
  let figure = value;
  let power = 0;
  for (; figure >= 999.5 && power < prefixes.length - 1; power++) figure /= 1000;
  return `${isLowerBound ? "≥ " : ""}${THREE_DIGITS.format(figure)} ${prefixes[power]}${unit}`;
}

export const formatTime = (milliseconds: number): string =>
  milliseconds < 1 ? `${THREE_DIGITS.format(milliseconds * 1000)} µs` : `${THREE_DIGITS.format(milliseconds)} ms`;
