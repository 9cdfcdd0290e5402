/** Arity, attributes and type constraints of each operator at each version. */
import type { AttributeKind } from "../graph/op.ts";
import { DTYPES, isDType } from "../tensor/dtype.ts";
import table from "./signatures.json" with { type: "json" };

export type AttributeDefault = number | string | readonly number[] | readonly string[];

/**
 * One version of an operator, as the table and the definitions of other domains write it:
 * `[1, "X:T W:T B:T?", "Y:T", { group: ["int", 1], pads: "ints", to: "int!" }, { T: "float16 float32" }]`.
 * `?` marks an optional slot, `*` a variadic one, and `!` a required attribute. A number stands for a shared type set.
 */
export type SignatureRow = readonly [
  since: number,
  inputs: string,
  outputs: string,
  attributes: Readonly<Record<string, string | readonly [kind: string, fallback: AttributeDefault]>>,
  types: Readonly<Record<string, string | number>>,
];

export interface Slot {
  readonly name: string;
  /** Slots with one variable have one type. */
  readonly variable: string;
  /** Such as "float32", "seq(float32)", "optional(seq(int64))" or "map(int64,float32)". */
  readonly types: ReadonlySet<string>;
  /** The type, where just one is allowed. */
  readonly onlyType?: string;
  /** Whether every allowed type is a tensor's. */
  readonly isTensor: boolean;
  readonly optional: boolean;
  readonly variadic: boolean;
}

export interface AttributeSpec {
  readonly kind: AttributeKind;
  readonly required: boolean;
  readonly fallback?: AttributeDefault;
}

export interface Signature {
  readonly since: number;
  readonly inputs: readonly Slot[];
  /** In lower case. */
  readonly inputNames: readonly string[];
  readonly outputs: readonly Slot[];
  readonly attributes: ReadonlyMap<string, AttributeSpec>;
  readonly requiredAttributes: readonly string[];
}

const standard = new Map(Object.entries(table.operators as unknown as Record<string, readonly SignatureRow[]>));

/** The rows of a standard operator, oldest first, by its `opName`. */
export const standardRows = (name: string): readonly SignatureRow[] | undefined => standard.get(name);

export const standardNames = (): Iterable<string> => standard.keys();

const parsed = new Map<SignatureRow, Signature>();

export function parseSignature(row: SignatureRow): Signature {
  const known = parsed.get(row);
  if (known) return known;
  const [since, inputs, outputs, attributes, types] = row;
  const slots = (list: string) =>
    Array.from(list.matchAll(/(\S+?):([^\s?*]+)([?*]?)/g), ([, name, variable, mark]): Slot => {
      const set = types[variable] ?? variable;
      const names = (typeof set === "number" ? table.typeSets[set] : set).split(" ");
      const [onlyType, isTensor] = [names.length === 1 ? names[0] : undefined, names.every(isDType)];
      return {
        name,
        variable,
        types: new Set(names),
        onlyType,
        isTensor,
        optional: mark === "?",
        variadic: mark === "*",
      };
    });
  const specs = Object.entries(attributes).map(([name, spec]): [string, AttributeSpec] => {
    const [kind, fallback] = typeof spec === "string" ? [spec] : spec;
    return [name, { kind: kind.replace("!", "") as AttributeKind, required: kind.endsWith("!"), fallback }];
  });
  const inputSlots = slots(inputs);
  const signature = {
    since,
    inputs: inputSlots,
    inputNames: inputSlots.map(({ name }) => name.toLowerCase()),
    outputs: slots(outputs),
    attributes: new Map(specs),
    requiredAttributes: specs.filter(([, { required }]) => required).map(([name]) => name),
  };
  parsed.set(row, signature);
  return signature;
}

/** The slot at a position, where a variadic last slot takes all that follow. */
export function slotAt(slots: readonly Slot[], position: number): Slot | undefined {
  if (position < slots.length) return slots[position];
  const last = slots.at(-1);
  return last?.variadic ? last : undefined;
}

/** The position of the input of that name, or -1. Case is ignored, as TopK's `k` became `K`. */
export const inputNamed = (signature: Signature, name: string): number =>
  signature.inputNames.indexOf(name.toLowerCase());

/** The names that ONNX gives to an int attribute which holds the number of an element type. */
export const TYPE_ATTRIBUTES: readonly string[] = [
  "to",
  "dtype",
  "output_dtype",
  "output_datatype",
  "stash_type",
  "precision",
  "softmax_precision",
];

/** The number of the element type that an attribute's value names, if the attribute is one that holds a type. */
export function codeOfNamedType(name: string, kind: AttributeKind | undefined, value: unknown): number | undefined {
  const namesType = kind === "int" && TYPE_ATTRIBUTES.includes(name) && typeof value === "string" && isDType(value);
  return namesType ? DTYPES[value].code : undefined;
}
