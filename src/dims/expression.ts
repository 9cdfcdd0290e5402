/** The canonical form of a dim: a polynomial with integer coefficients over atoms. A constant is a plain number. */
import { MAX_EXPRESSION_LENGTH, MAX_TERMS } from "../limits.ts";
import { format } from "./format.ts";

export type Dim = number | SymbolicDim;

export type Dims = readonly Dim[];

/**
 * `input` is a size of a model input, `data` a size that depends on data, and `unknown` one that the analysis could not
 * work out. All three lie in [0, MAX_SIZE]. `value` is any integer that depends on data. `operand` is such an integer
 * that a plan reads during the run, so that sizes may be computed from it.
 */
export type SymbolKind = "input" | "data" | "unknown" | "value" | "operand";

export interface DimSymbol {
  readonly key: string;
  readonly name: string;
  readonly kind: SymbolKind;
}

/** `floorDiv` and `mod` have two arguments and round as Python does. The others have two or more. */
export type DimOperation = "floorDiv" | "mod" | "min" | "max" | "broadcast";

/** The least and the greatest value. Each end is a safe integer or infinite. */
export type Interval = readonly [number, number];

interface AtomBase {
  readonly key: string;
  readonly interval: Interval;
}

export interface SymbolAtom extends AtomBase {
  readonly kind: "symbol";
  readonly symbol: DimSymbol;
}

export interface OperationAtom extends AtomBase {
  readonly kind: DimOperation;
  readonly args: readonly Dim[];
}

export type Atom = SymbolAtom | OperationAtom;

/** coefficient * atoms[0] * atoms[1] * …, where a power is a repeated atom and a constant has no atoms. */
export interface Term {
  readonly coefficient: number;
  readonly atoms: readonly Atom[];
}

/** A result that no dim can hold: it is beyond the safe integers, too long, or a division by a constant 0. */
export class DimOverflow extends Error {
  override name = "DimOverflow";
}

export const MAX_SIZE = 2 ** 31 - 1;

/** A dim that is not constant. Made only by the functions of this folder, which keep it canonical. */
export class SymbolicDim {
  /** The same for two expressions exactly when their terms are. */
  readonly key: string;

  constructor(readonly terms: readonly Term[]) {
    this.key = terms.length === 1 ? termKey(terms[0]) : terms.map(termKey).join("+");
    if (terms.length > MAX_TERMS || this.key.length > MAX_EXPRESSION_LENGTH) {
      throw new DimOverflow(`a symbolic size has over ${MAX_TERMS} terms or ${MAX_EXPRESSION_LENGTH} characters`);
    }
  }

  toString(): string {
    return format(this);
  }
}

function termKey({ coefficient, atoms }: Term): string {
  const product = atoms.length === 1 ? atoms[0].key : atoms.map((atom) => atom.key).join("*");
  if (product === "") return String(coefficient);
  return coefficient === 1 ? product : `${coefficient}*${product}`;
}

export const keyOf = (d: Dim): string => (typeof d === "number" ? String(d) : d.key);

/** Equality of canonical forms. False does not mean that the values differ; `knownDifferent` does. */
export const equals = (a: Dim, b: Dim): boolean =>
  a === b || (typeof a !== "number" && typeof b !== "number" && a.key === b.key);

export const sameDims = (as: readonly Dim[], bs: readonly Dim[]): boolean =>
  as === bs || (as.length === bs.length && as.every((a, i) => equals(a, bs[i])));

export const isStatic = (dims: readonly Dim[]): dims is readonly number[] => dims.every((d) => typeof d === "number");

/** The terms whose sum is `e`, highest degree first and the constant last. */
export const structureOf = (e: SymbolicDim): readonly Term[] => e.terms;

export function termsOf(d: Dim): readonly Term[] {
  if (typeof d !== "number") return d.terms;
  return d === 0 ? [] : [{ coefficient: d, atoms: [] }];
}

export const ofAtom = (atom: Atom): SymbolicDim => new SymbolicDim([{ coefficient: 1, atoms: [atom] }]);

export function asAtom(d: Dim): Atom | undefined {
  if (typeof d === "number" || d.terms.length > 1) return undefined;
  const { coefficient, atoms } = d.terms[0];
  return coefficient === 1 && atoms.length === 1 ? atoms[0] : undefined;
}

/** An operation as it stands. The caller has simplified it. */
export const operation = (kind: DimOperation, args: readonly Dim[], interval: Interval): SymbolicDim =>
  ofAtom({ kind, args, interval, key: `${kind}(${args.map(keyOf).join(",")})` });

/** A size of a model input. Equal names are the same symbol. */
export function symbol(name: string): SymbolicDim {
  // The keys of fresh symbols are NUL and digits, so a name that starts with NUL gets a second one.
  const key = name.startsWith("\0") ? `\0${name}` : name;
  return ofAtom({
    kind: "symbol",
    symbol: { key, name, kind: "input" },
    key: /^[A-Za-z_]\w*$/.test(name) ? name : JSON.stringify(name),
    interval: [0, MAX_SIZE],
  });
}

let freshCount = 0;

/** A symbol like no other. */
export function fresh(kind: Exclude<SymbolKind, "input">): SymbolicDim {
  const id = ++freshCount;
  return ofAtom({
    kind: "symbol",
    symbol: { key: `\0${id}`, name: `?${id}`, kind },
    // Padded, so that the order of keys is the order of creation.
    key: `~${id.toString(36).padStart(8, "0")}`,
    interval: kind === "value" || kind === "operand" ? [-Infinity, Infinity] : [0, MAX_SIZE],
  });
}

export function asSymbol(d: Dim): DimSymbol | undefined {
  const atom = asAtom(d);
  return atom?.kind === "symbol" ? atom.symbol : undefined;
}

const NO_SYMBOLS: readonly DimSymbol[] = [];
const symbolCache = new WeakMap<SymbolicDim, readonly DimSymbol[]>();

/** Each symbol of `d`, once. */
export function symbolsOf(d: Dim): readonly DimSymbol[] {
  if (typeof d === "number") return NO_SYMBOLS;
  let symbols = symbolCache.get(d);
  if (!symbols) {
    const uses = d.terms
      .flatMap((term) => term.atoms)
      .flatMap((atom) => (atom.kind === "symbol" ? atom.symbol : atom.args.flatMap(symbolsOf)));
    symbols = [...new Map(uses.map((use) => [use.key, use])).values()];
    symbolCache.set(d, symbols);
  }
  return symbols;
}
