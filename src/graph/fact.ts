import * as D from "../dims/index.ts";
import { type DType, isInteger, type Scalar } from "../tensor/dtype.ts";
import { mapElements, Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { Weight } from "../tensor/weight.ts";

export type ValueKind = "tensor" | "sequence" | "optional" | "map";

/**
 * What is known of a value, on every input on which the model runs. An absent field is unknown. A size that is not
 * known is a fresh symbol, so a known rank always comes with a full shape.
 */
export interface Fact {
  readonly kind?: ValueKind;
  /** A tensor's element type, or a map's key type. */
  readonly dtype?: DType;
  readonly shape?: readonly D.Dim[];
  /** The contents, when no input changes them. */
  readonly constant?: Weight;
  /** The row-major contents of a small tensor that holds integers computed from sizes. */
  readonly values?: readonly D.Dim[];
  /**
   * The same for a small tensor of floats. Unlike the other fields, each holds only under its preconditions. `equals`
   * ignores them, so a fact that is derived from this one must leave them out.
   */
  readonly ratios?: Ratios;
  /**
   * What holds for every item of a sequence, the value of an optional, or the values of a map. A size that differs from
   * item to item is a "value" symbol.
   */
  readonly element?: Fact;
  /** Each item of a sequence of known length. An optional that is known to be empty or full has none or one. */
  readonly items?: readonly Fact[];
}

/** The inequality `left` ≤ `right`. */
export type Precondition = readonly [left: D.Dim, right: D.Dim];

/** A float that is computed from sizes, as the fraction `top / bottom`. */
export interface Ratio {
  readonly top: D.Dim;
  /** Above 0. */
  readonly bottom: D.Dim;
  /** The float is only the nearest to the fraction. It still lies on the same side of every integer. */
  readonly rounded?: boolean;
  /** What must hold of the sizes for the fraction to describe the float. */
  readonly preconditions: readonly Precondition[];
}

export type Ratios = readonly (Ratio | undefined)[];

/** The most elements whose contents are followed as dims. */
export const MAX_VALUES = 64;

const unknown: Fact = Object.freeze({});

const tensor = (dtype?: DType, shape?: readonly (D.Dim | string)[]): Fact => ({
  kind: "tensor",
  dtype,
  shape: shape?.map((dim) => (typeof dim === "string" ? D.symbol(dim) : dim)),
});

const constant = (weight: Weight): Fact => ({
  kind: "tensor",
  dtype: weight.dtype,
  shape: weight.shape,
  constant: weight,
});

function of(value: Value): Fact {
  if (value instanceof Tensor) return constant(Weight.of(value));
  if (value.kind === "map") return { kind: "map", dtype: value.keys.dtype, element: tensor(value.values.dtype, []) };
  if (value.kind === "optional") {
    const items = value.value ? [of(value.value)] : [];
    return { kind: "optional", items, element: items[0] };
  }
  return { kind: "sequence", element: value.dtype && tensor(value.dtype), items: value.items.map(of) };
}

/** The contents as dims, of a constant too. Undefined where they are unknown, many, or beyond the safe integers. */
function valuesOf(fact: Fact): readonly D.Dim[] | undefined {
  const { constant, values } = fact;
  if (!constant) return values;
  if (constant.size > MAX_VALUES || !(isInteger(constant.dtype) || constant.dtype === "bool")) return undefined;
  const numbers = mapElements<Scalar, number>(constant.tensor().data, Number);
  return numbers.every(Number.isSafeInteger) ? numbers : undefined;
}

export const withoutRatios = ({ ratios: _, ...fact }: Fact): Fact => fact;

/** Passes each dim through `change`, which is told whether it is a size or a value. The result has no ratios. */
function mapDims(fact: Fact, change: (dim: D.Dim, role: "size" | "value") => D.Dim): Fact {
  const { shape, values, element, items } = fact;
  if (fact.constant) return fact;
  return {
    ...withoutRatios(fact),
    shape: shape?.map((dim) => change(dim, "size")),
    values: values?.map((dim) => change(dim, "value")),
    element: element && mapDims(element, change),
    items: items?.map((item) => mapDims(item, change)),
  };
}

function symbolsOf(fact: Fact): D.DimSymbol[] {
  const inner = [...(fact.element ? [fact.element] : []), ...(fact.items ?? [])];
  return [...(fact.shape ?? []), ...(fact.values ?? [])].flatMap(D.symbolsOf).concat(inner.flatMap(symbolsOf));
}

/** Whether a dim says nothing that a reader could use: analysis did not work it out. */
export const isOpen = (dim: D.Dim): boolean =>
  D.symbolsOf(dim).some(({ kind }) => kind === "unknown" || kind === "value");

/** Whether a dim holds an integer read from data, which may be negative and so is no size. */
export const dependsOnData = (dim: D.Dim): boolean => D.symbolsOf(dim).some(({ kind }) => kind === "value");

/** Whether the type and the whole shape are known. A size that depends on data counts as known. */
function isComplete(fact: Fact): boolean {
  if (fact.kind === "tensor") return fact.dtype !== undefined && fact.shape !== undefined && !fact.shape.some(isOpen);
  return fact.items ? fact.items.every(isComplete) : fact.element !== undefined && isComplete(fact.element);
}

const bothOrNeither = <T>(a: T | undefined, b: T | undefined, same: (a: T, b: T) => boolean) =>
  a === undefined || b === undefined ? a === b : same(a, b);

/** Whether two facts say the same. Constants are compared only in that both are known. */
function equals(a: Fact, b: Fact): boolean {
  return (
    a.kind === b.kind &&
    a.dtype === b.dtype &&
    !a.constant === !b.constant &&
    bothOrNeither(a.shape, b.shape, D.sameDims) &&
    bothOrNeither(a.values, b.values, D.sameDims) &&
    bothOrNeither(a.element, b.element, equals) &&
    bothOrNeither(a.items, b.items, (x, y) => x.length === y.length && x.every((item, i) => equals(item, y[i])))
  );
}

/** Whether no value could fit both types and shapes. */
function conflicts(a: Fact, b: Fact): boolean {
  if ((a.kind && b.kind && a.kind !== b.kind) || (a.dtype && b.dtype && a.dtype !== b.dtype)) return true;
  const x = a.shape;
  const y = b.shape;
  return !!x && !!y && (x.length !== y.length || x.some((dim, axis) => D.knownDifferent(dim, y[axis])));
}

/** `formatDim` is given each size that is known. */
export function formatFact(fact: Fact, formatDim: (dim: D.Dim) => string): string {
  const element = () => formatFact(fact.element ?? unknown, formatDim);
  if (fact.kind === undefined && !fact.dtype && !fact.shape) return "?";
  if (fact.kind === "map") return `map(${fact.dtype ?? "?"}, ${element()})`;
  if (fact.kind === "sequence" || fact.kind === "optional") return `${fact.kind}(${element()})`;
  const dims = fact.shape?.map((dim) => (isOpen(dim) ? "?" : formatDim(dim))).join(", ");
  return `${fact.dtype ?? "?"}[${dims ?? "…"}]`;
}

const format = (fact: Fact): string => formatFact(fact, D.format);

export const Fact = {
  unknown,
  /** `Fact.tensor("float32", ["batch", 3])`: a string is a symbol's name. */
  tensor,
  constant,
  /** All that there is to know of a value at hand. */
  of,
  valuesOf,
  mapDims,
  symbolsOf,
  isComplete,
  equals,
  conflicts,
  format,
};

/** A relation between two sizes. */
export interface Condition {
  /** `broadcasts`: the two are equal, or one of them is 1. */
  readonly relation: "equal" | "atMost" | "broadcasts";
  readonly left: D.Dim;
  readonly right: D.Dim;
}

/** The same for two conditions exactly when they are written alike. */
export const conditionKey = ({ relation, left, right }: Condition): string =>
  `${relation} ${D.keyOf(left)} | ${D.keyOf(right)}`;

/** Something that must hold between sizes for a node to run, and that analysis could not decide. */
export interface Requirement extends Condition {
  /** What is wrong when it does not hold, given both sides as text. */
  readonly complaint: Complaint;
  /** The node itself would run without it, but the facts of its outputs would be false. */
  readonly isAssumed?: boolean;
}

export type Complaint = (left: string, right: string) => string;
