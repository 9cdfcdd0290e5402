/** The outputs of a run: the type, shape and first values of each. */
import { printable, quote } from "../errors.ts";
import { isFloat, type Scalar } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import { describeValue, type Value } from "../tensor/value.ts";
import type { Style } from "./text.ts";

const MAX_ELEMENTS = 10;
const MAX_ITEMS = 4;

const firstOf = (tensor: Tensor): Scalar[] => Array.from<Scalar>(tensor.data.slice(0, MAX_ELEMENTS));

function formatScalar(value: Scalar, { dtype }: Tensor): string {
  if (typeof value === "string") return quote(value);
  if (dtype === "bool") return String(value !== 0);
  if (Object.is(value, -0)) return "-0";
  if (!isFloat(dtype) || Number.isSafeInteger(value)) return String(value);
  const rounded = Number(Number(value).toPrecision(6));
  return rounded !== 0 && Math.abs(rounded) < 1e-4 ? rounded.toExponential() : String(rounded);
}

function valueLines(value: Value): string[] {
  const list = (texts: string[], size: number) =>
    size > 0 ? [[...texts, ...(size > texts.length ? ["…"] : [])].join(", ")] : [];
  const texts = (tensor: Tensor) => firstOf(tensor).map((scalar) => formatScalar(scalar, tensor));
  if (value instanceof Tensor) return list(texts(value), value.size);
  if (value.kind === "optional") return value.value ? valueLines(value.value) : [];
  if (value.kind === "map") {
    const entries = texts(value.values);
    return list(
      texts(value.keys).map((key, i) => `${key}: ${entries[i]}`),
      value.keys.size,
    );
  }
  const items = value.items.slice(0, MAX_ITEMS).flatMap((item) => block(describeValue(item), item));
  return value.items.length > MAX_ITEMS ? [...items, "…"] : items;
}

const block = (title: string, value: Value): string[] => [title, ...valueLines(value).map((line) => `  ${line}`)];

export function formatValues(values: ReadonlyMap<string, Value>, style: Style): string {
  return [...values]
    .flatMap(([name, value]) => block(`${style.bold(printable(name))}: ${describeValue(value)}`, value))
    .join("\n");
}

/** A number that JSON cannot hold exactly is given as text. */
function scalarData(value: Scalar, { dtype }: Tensor): number | string | boolean {
  if (dtype === "bool") return value !== 0;
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
  return Number.isFinite(value) ? value : String(value);
}

function valueData(value: Value): object {
  if (value instanceof Tensor) {
    return { dtype: value.dtype, shape: value.shape, first: firstOf(value).map((scalar) => scalarData(scalar, value)) };
  }
  const { kind } = value;
  if (kind === "optional") return { kind, value: value.value ? valueData(value.value) : null };
  if (kind === "map") return { kind, keys: valueData(value.keys), values: valueData(value.values) };
  return { kind, length: value.items.length, first: value.items.slice(0, MAX_ITEMS).map(valueData) };
}

export const valuesData = (values: ReadonlyMap<string, Value>): Map<string, object> =>
  new Map([...values].map(([name, value]) => [name, valueData(value)]));
