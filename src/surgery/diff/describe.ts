/** Weights and attributes as short text. */
import { isFloat, type Scalar } from "../../tensor/dtype.ts";
import { Weight } from "../../tensor/weight.ts";
import { type ChangedAttribute, isAlike } from "../../verify/differences.ts";
import type { Change } from "./result.ts";

/** A longer list is not spelt out. */
const MAX_LISTED = 8;

/** The fewest digits that give this float32. */
function shortestFloat(value: number): string {
  if (Object.is(value, -0)) return "-0";
  for (let digits = 1; digits < 10 && Number.isFinite(value); digits++) {
    const rounded = Number(value.toPrecision(digits));
    if (Math.fround(rounded) === value) return String(rounded);
  }
  return String(value);
}

/** Such as "float32[64, 3]", or "int64[2] = [1, -1]". */
export function describeWeight(weight: Weight): string {
  const { dtype, shape, size } = weight;
  const type = `${dtype}[${shape.join(", ")}]`;
  if (size === 0 || size > MAX_LISTED || dtype.startsWith("complex")) return type;
  const values = Array.from<Scalar, string>(weight.tensor().data, (value) => {
    if (typeof value === "string") return JSON.stringify(value);
    return isFloat(dtype) && dtype !== "float64" ? shortestFloat(Number(value)) : String(value);
  });
  return `${type} = ${shape.length === 0 ? values[0] : `[${values.join(", ")}]`}`;
}

/** Of a value as `comparable` gives it. */
export function describeAttribute(value: unknown): string | undefined {
  if (value === undefined) return undefined;
  if (value instanceof Weight) return describeWeight(value);
  if (typeof value === "bigint" || Number.isSafeInteger(value)) return Object.is(value, -0) ? "-0" : String(value);
  if (typeof value === "number") return shortestFloat(value);
  if (!Array.isArray(value)) return JSON.stringify(value);
  const rest = value.length > MAX_LISTED ? [`… ${value.length} in all`] : [];
  return `[${[...value.slice(0, MAX_LISTED).map(describeAttribute), ...rest].join(", ")}]`;
}

/** Of two long lists of one length, such as the thresholds of trees, it gives the first item that differs. */
export function attributeChange({ name, before, after }: ChangedAttribute): Change {
  if (!(Array.isArray(before) && Array.isArray(after) && before.length === after.length && after.length > MAX_LISTED)) {
    return { what: `attribute ${name}`, before: describeAttribute(before), after: describeAttribute(after) };
  }
  const places = [...before.keys()].filter((at) => !isAlike(before[at], after[at]));
  const [first] = places;
  const others = places.length > 1 ? `, the first of ${places.length} items that differ` : "";
  return attributeChange({ name: `${name}[${first}]${others}`, before: before[first], after: after[first] });
}
